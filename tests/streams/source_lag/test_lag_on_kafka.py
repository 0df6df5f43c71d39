import asyncio
import time

import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions

from deploy.local import wait_until
from streams.source_lag import cluster, monitor
from streams.source_lag.client import SourceKafkaClient


@pytest.fixture
def admin(kafka):
    return AdminClient({"bootstrap.servers": kafka.bootstrap_servers})


def approximate_milliseconds(seconds):
    return pytest.approx(1000 * seconds, abs=10_000)


async def test_delay_is_age_of_oldest_unread_record(admin, source):
    source.produce(0, 100, age_seconds=900)
    source.produce(0, 50, age_seconds=300)
    source.produce(1, 500, age_seconds=60)
    source.positions = {0: 100, 1: 20}

    lag = await source.measure_lag()

    assert (lag.end_offset_sum, lag.partition_count, lag.pending_records) == (650, 2, 530)
    assert lag.delay_ms == approximate_milliseconds(300)
    assert [
        (partition.topic, partition.partition, partition.pending_records)
        for partition in lag.partitions
    ] == [
        (source.topic, 0, 50),
        (source.topic, 1, 480),
    ]
    groups = admin.list_consumer_groups().result().valid
    assert not [group for group in groups if "source-lag" in group.group_id]


@pytest.mark.parametrize("timestamp_age_seconds", [3600, -1800])
async def test_producer_clock_is_ignored_when_arrival_was_observed(source, timestamp_age_seconds):
    await source.measure_lag()
    start_time = time.time()
    source.produce(0, 100, timestamp_age_seconds)
    source.positions = {0: 10}
    await source.measure_lag()
    await asyncio.sleep(1.5)

    lag = await source.measure_lag()

    assert lag.pending_records == 90
    assert 1000 <= lag.delay_ms <= 1000 * (time.time() - start_time + 1)


async def test_timestamp_skew_is_subtracted_from_preexisting_backlog(source):
    source.produce(0, 100, age_seconds=3600 + 120)
    source.positions = {0: 10}
    assert (await source.measure_lag()).delay_ms == approximate_milliseconds(3600 + 120)

    source.produce(0, 10, age_seconds=3600)
    assert (await source.measure_lag()).delay_ms == approximate_milliseconds(120)


async def test_markers_and_aborted_or_open_transactions_are_excluded_from_lag(kafka, source):
    producer = Producer(
        {"bootstrap.servers": kafka.bootstrap_servers, "transactional.id": source.topic}
    )
    producer.init_transactions(60)
    for end_transaction in (producer.commit_transaction, producer.abort_transaction, lambda: None):
        producer.begin_transaction()
        source.produce(0, 200, age_seconds=600, producer=producer)
        end_transaction()
    source.positions = {0: 200}

    lag = await source.measure_lag()
    assert (lag.end_offset_sum, lag.pending_records, lag.delay_ms) == (602, 0, 0)

    producer.commit_transaction()
    async with asyncio.timeout(30):
        while not lag.pending_records:  # The broker writes the marker asynchronously.
            lag = await source.measure_lag()
    assert lag.delay_ms < 15_000  # The records became readable at the commit.


async def test_deleted_records_are_excluded_from_backlog(admin, source):
    source.produce(0, 100, age_seconds=900)
    source.produce(0, 30, age_seconds=200)
    for future in admin.delete_records([TopicPartition(source.topic, 0, 100)]).values():
        future.result()
    source.positions = {0: 5}

    lag = await source.measure_lag()

    assert (lag.pending_records, lag.delay_ms) == (30, approximate_milliseconds(200))


@pytest.mark.parametrize(("records_read", "expected"), [(600, 1400), (50, None)])
async def test_unread_partition_starts_at_earliest_offset_only_if_other_partitions_did(
    source, records_read, expected
):
    source.produce(0, 1000, age_seconds=100)
    source.produce(1, 1000, age_seconds=200)
    source.positions = {0: 600}
    source.gauges["records_read"] = records_read

    lag = await source.measure_lag()

    assert (lag.end_offset_sum, lag.pending_records) == (2000, expected)
    assert lag.delay_ms == (approximate_milliseconds(200) if expected else None)


async def test_idle_source_has_no_lag_in_unread_partition_without_arrivals(source):
    source.produce(0, 1000, age_seconds=5000)
    source.gauges["idle_ratio"] = 0.9
    assert (await source.measure_lag()).pending_records is None
    assert (await source.measure_lag()).delay_ms == 0

    source.gauges["idle_ratio"] = 0
    source.produce(0, 7)
    await source.measure_lag()  # Interpolates the end offset at the time of the position.
    assert (await source.measure_lag()).pending_records == 7


@pytest.mark.parametrize(("restored_id", "expected"), [(6, 600), (5, 1600), (None, None)])
async def test_positions_after_restart_come_from_restored_checkpoint(source, restored_id, expected):
    source.produce(0, 1000)
    source.produce(1, 1000)
    for triggered_id, position in ((4, 200), (5, 700)):
        source.checkpoint_ids, source.positions = (triggered_id, None), {0: position, 1: position}
        await source.measure_lag()

    source.restart(restored_id)

    for _ in range(2):
        lag = await source.measure_lag()
        assert (lag.end_offset_sum, lag.pending_records) == (2000, expected)


async def test_stale_positions_yield_only_end_offsets(source):
    source.produce(0, 100)
    source.positions = {0: 100}
    assert (await source.measure_lag()).pending_records == 0

    source.gauges["age_seconds"] = 45
    lag = await source.measure_lag()
    assert (lag.end_offset_sum, lag.pending_records, lag.delay_ms) == (100, None, None)


async def test_added_partition_is_included_before_source_discovers_it(
    kafka, admin, source, monkeypatch
):
    monkeypatch.setattr(cluster, "_METADATA_MAX_AGE_SECONDS", 0)
    assert (await source.measure_lag()).partition_count == 2
    admin.create_partitions([NewPartitions(source.topic, 3)])[source.topic].result()
    wait_until(lambda: len(admin.list_topics().topics[source.topic].partitions) == 3, "partition 2")
    source.produce(2, 40, producer=Producer({"bootstrap.servers": kafka.bootstrap_servers}))

    lag = await source.measure_lag()

    assert (lag.partition_count, lag.pending_records) == (3, 40)


async def test_topic_is_rejected_when_position_exceeds_end_offset(source):
    source.produce(0, 10)
    source.positions = {0: 5000}

    assert await source.measure_lag() is None
    assert "do not match" in source.get_error()


async def test_topic_is_rejected_when_idle_source_has_large_offset_gap(source):
    source.produce(0, 5000, age_seconds=600)
    source.gauges["idle_ratio"], source.pending_records = 0.9, 0
    for position in (10, 20, 30):
        source.positions = {0: position}
        assert await source.measure_lag() is None

    source.gauges["idle_ratio"], source.positions = 0, {0: 40}
    assert await source.measure_lag() is None


async def test_multiple_matching_entries_require_scoping(kafka, create_source):
    source_config = {"bootstrap_servers": kafka.bootstrap_servers}
    ambiguous_source = await create_source(kafka, source_configs=[source_config, source_config])
    assert await ambiguous_source.measure_lag() is None
    assert "several `source_kafka` entries" in ambiguous_source.get_error()

    scopes = [{"jobs": "ord*"}, {"jobs": "payments"}, {"clusters": "staging"}]
    scoped_source = await create_source(
        kafka, source_configs=[source_config | scope for scope in scopes]
    )
    assert (await scoped_source.measure_lag()).pending_records == 0


async def test_missing_topic_is_not_created(admin, source):
    source.topic += "-missing"

    assert await source.measure_lag() is None
    assert "lists no topic" in source.get_error()
    assert source.topic not in admin.list_topics().topics


async def test_probes_are_limited_per_round_and_not_repeated(kafka, create_source, monkeypatch):
    probe_counts, probe_records = [], SourceKafkaClient.probe_records

    def count_probes(client, offsets):
        probe_counts.append(len(offsets))
        return probe_records(client, offsets)

    monkeypatch.setattr(SourceKafkaClient, "probe_records", count_probes)
    monkeypatch.setattr(monitor, "MAX_PROBES_PER_ROUND", 4)
    source = await create_source(kafka, partition_count=6)
    for index in range(6):
        source.produce(index, 10, age_seconds=100 * index)
    source.positions = dict.fromkeys(range(6), 1)

    lag = await source.measure_lag()
    assert (lag.pending_records, lag.delay_ms) == (54, None)
    assert (await source.measure_lag()).delay_ms == approximate_milliseconds(500)
    await source.measure_lag()
    assert probe_counts == [4, 2]
