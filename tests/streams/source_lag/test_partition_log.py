import pytest

from streams.source_lag.client import Probe, Watermarks
from streams.source_lag.partition_log import MAX_SAMPLES, PartitionLog


def build_log(end_offsets, interval_seconds=10):
    first_watermarks, *later_watermarks = (Watermarks(0, offset, offset) for offset in end_offsets)
    log = PartitionLog(0, first_watermarks, is_read_committed=True)
    for index, watermarks in enumerate(later_watermarks, 1):
        log.add_sample(index * interval_seconds, watermarks)
    return log


def test_downsampling_one_day_of_bursts_bounds_relative_error():
    sample_count = 8640
    end_offsets = [1000 * (index // 7) + index for index in range(sample_count)]
    log, now = build_log(end_offsets), 10 * (sample_count - 1)

    assert len(log._samples) <= MAX_SAMPLES
    for index in range(0, sample_count - 1, 13):
        delay_seconds = now - log.get_arrival_time(end_offsets[index])
        assert delay_seconds == pytest.approx(now - 10 * index, abs=15, rel=0.2)


def test_timestamp_is_used_only_within_its_arrival_interval():
    log = build_log([0, 100], interval_seconds=300)

    assert log.get_arrival_time(0, timestamp=280) == 280
    assert log.get_arrival_time(50, timestamp=-3600) == pytest.approx(150, abs=2)


def test_future_timestamp_falls_back_to_arrival_rate():
    probe = Probe(400, timestamp=3600)

    assert build_log([1000]).estimate_early_arrival_time(400, probe) is None
    assert build_log([1000, 1100]).estimate_early_arrival_time(400, probe) == -60


def test_recreated_topic_discards_samples():
    log = build_log([500, 600, 20])

    assert (log.first_sample.offset, log.arrival_rate) == (20, None)
