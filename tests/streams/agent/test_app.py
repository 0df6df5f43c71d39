import asyncio
from contextlib import asynccontextmanager, suppress
from datetime import timedelta

from controller.state.announcements import list_jobs_with_announcements, save_announcement
from controller.state.connection import StoreError
from controller.state.records import encode_record
from deploy.local import Redis
from schemas.messages.announcement import Announcement
from streams.agent import app
from tests.support.fixtures import open_runtime, read_topic
from tests.support.service import build_shared_settings
from tests.support.wait import wait_until_async

JOBS = [f"job-{index}" for index in range(8)]


@asynccontextmanager
async def start_agent(settings):
    """Run the agent role in this process, and yield its runtime."""
    async with open_runtime(settings) as runtime:
        await runtime.kafka_client.ensure_topics()
        task = asyncio.create_task(app.run_agent(runtime))
        try:
            yield runtime
        finally:
            task.cancel()
            await asyncio.wait([task])


async def wait_for_partition_count(runtime, expected_count):
    async def has_expected_count():
        return len(runtime.supervisor.get_liveness("agent").partitions or ()) == expected_count

    await wait_until_async(has_expected_count)


async def test_announcements_survive_rebalance_and_shutdown_during_redis_outage(kafka, monkeypatch):
    stores_with_failure = set()

    async def save_and_record_failure(store, announcement):
        try:
            await save_announcement(store, announcement)
        except StoreError:
            stores_with_failure.add(store)
            raise

    async def are_both_agents_retrying():
        return len(stores_with_failure) == 2

    async def are_all_stored():
        with suppress(StoreError):  # The pool may still hold connections to the old process.
            return sorted(await list_jobs_with_announcements(survivor.store)) == JOBS

    monkeypatch.setattr(app, "save_announcement", save_and_record_failure)
    with Redis() as redis:
        settings = build_shared_settings(kafka, redis, partitions=2)
        async with start_agent(settings) as survivor:
            async with start_agent(settings) as leaver:
                await wait_for_partition_count(leaver, 1)
                await wait_for_partition_count(survivor, 1)
                await asyncio.to_thread(redis.stop)
                start = survivor.store.get_datetime() + timedelta(hours=1)
                end = start + timedelta(hours=1)
                for job in JOBS:
                    announcement = Announcement(version=1, job=job, start=start, end=end, factor=3)
                    message = encode_record(announcement)
                    await survivor.kafka_client.publish_message("announcements", job, message)
                await wait_until_async(are_both_agents_retrying)

            await wait_for_partition_count(survivor, 2)
            await asyncio.to_thread(redis.start)

            assert read_topic(kafka, survivor.kafka_client.get_name("dead-letters")) == []
            await wait_until_async(are_all_stored)
