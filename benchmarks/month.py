"""Memory usage of an agent and of a real Redis under job churn, on a simulated clock.

python -m benchmarks.month
"""

import asyncio
import math
import sys
from itertools import count

import psutil

from controller.simulation.simulator import DEFAULT_START_TIME, Simulator
from controller.state import client
from controller.state.records import encode_record
from controller.state.workers import JOB_RETENTION_SECONDS, delete_expired_jobs
from deploy.local import Redis
from deploy.local.process import exit_cleanly
from schemas.config.job_model import JobModel
from schemas.config.redis import RedisConfig
from schemas.config.settings import Settings
from schemas.units import DAY, MIB, MINUTE
from streams.agent.reconciler import JobReconciler
from streams.kafka.client import KafkaClient
from streams.kafka.embedded_broker import run_embedded_broker
from streams.runtime.context import Runtime

INTERVAL_SECONDS = 4 * MINUTE
JOB_LIFETIME_SECONDS = 2 * DAY
# The retained state of ended jobs grows until the first of them expires.
STEADY_STATE_DAY = round((JOB_RETENTION_SECONDS + JOB_LIFETIME_SECONDS) / DAY) + 1
DAY_COUNT = STEADY_STATE_DAY + 30
MAX_GROWTH_RATIO = 0.03


class SimulatedClockStore(client.StateStore):
    """The Lua scripts read the time from a key, because Redis's clock cannot be set."""

    def __init__(self, settings: RedisConfig) -> None:
        super().__init__(settings)
        scripts = client._SCRIPTS.replace("redis.call('TIME')", "{call('GET', 'clock'), 0}")
        self._script = self._client.register_script(scripts)

    async def get_used_memory(self) -> int:
        return int((await self._client.info("memory"))["used_memory"])


def create_simulator(name: str, start_time: float) -> Simulator:
    """The job is provisioned for its peak, so that the simulator's backlog uses no memory."""
    vertices = [
        {"name": "read", "capacity": 9000, "partitions": 24, "parallelism": 4},
        {"name": "count", "capacity": 3000, "inputs": "read", "parallelism": 16},
    ]
    model = JobModel.model_validate({"name": name, "operators": vertices})
    return Simulator(
        model,
        lambda elapsed_seconds: 12_000 - 9000 * math.cos(math.tau * elapsed_seconds / DAY),
        step_seconds=60,
        start_time=start_time,
    )


async def simulate_days(runtime: Runtime, store: SimulatedClockStore) -> dict[int, tuple[int, int]]:
    """Run one permanent job and start one more each day, all in monitor mode."""
    reconciler, memory_by_day = JobReconciler(runtime), {}
    simulators = [create_simulator("permanent", DEFAULT_START_TIME)]
    await reconciler.assign_partitions({0})
    times = count(DEFAULT_START_TIME + INTERVAL_SECONDS, INTERVAL_SECONDS)
    for day in range(1, DAY_COUNT + 1):
        simulators[1:] = [
            simulator
            for simulator in simulators[1:]
            if simulator.elapsed_seconds < JOB_LIFETIME_SECONDS
        ]
        simulators.append(create_simulator(f"job-{day}", DEFAULT_START_TIME + (day - 1) * DAY))
        for _ in range(round(DAY / INTERVAL_SECONDS)):
            await store.execute_command("SET", "clock", int(next(times)))
            await reconciler.run_periodic_tasks()
            for simulator in simulators:
                simulator.advance(INTERVAL_SECONDS)
                snapshot = simulator.take_snapshot()
                await reconciler.process_snapshot(snapshot, encode_record(snapshot), 0)
        await delete_expired_jobs(store)
        # An actuator would have published these events.
        await store.execute_command("DEL", "outbox")
        for simulator in simulators:
            simulator.result.minutes.clear()  # Exclude the simulator's own log.
        memory_by_day[day] = psutil.Process().memory_info().rss, await store.get_used_memory()
        if day in (1, 10, 20) or (day >= STEADY_STATE_DAY and (day - STEADY_STATE_DAY) % 10 == 0):
            job_count = await store.execute_command("ZCARD", "seen")
            print(
                f"| {day} | {job_count} |",
                *(f"{byte_count / MIB:.1f} MiB |" for byte_count in memory_by_day[day]),
            )
    return memory_by_day


async def main(redis_url: str, broker: str) -> bool:
    connections = {"redis": {"url": redis_url}, "kafka": {"bootstrap_servers": broker}}
    settings = Settings.model_validate(connections | {"interval": f"{INTERVAL_SECONDS:g}s"})
    assert settings.redis and settings.kafka
    store = SimulatedClockStore(settings.redis)
    runtime = Runtime(settings, store, KafkaClient(settings.kafka))
    print("| Day | Jobs in Redis | Agent | Redis |\n|---|---|---|---|")
    try:
        memory_by_day = await simulate_days(runtime, store)
    finally:
        await runtime.aclose()
    growth_ratio = max(
        final_bytes / initial_bytes - 1
        for initial_bytes, final_bytes in zip(
            memory_by_day[STEADY_STATE_DAY], memory_by_day[DAY_COUNT], strict=True
        )
    )
    print(f"\nGrowth over the last 30 days: {growth_ratio:+.1%} (limit {MAX_GROWTH_RATIO:.0%}).")
    return growth_ratio <= MAX_GROWTH_RATIO


if __name__ == "__main__":
    with exit_cleanly(), Redis({"appendonly": "no"}) as server, run_embedded_broker() as address:
        is_goal_met = asyncio.run(main(server.url, address))
    sys.exit(not is_goal_met)
