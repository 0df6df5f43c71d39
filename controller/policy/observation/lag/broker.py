"""Derives a source's arrival rate from the end offsets of its topics."""

import math

from controller.policy.model.lag import EndOffsets
from controller.policy.parameters.observation import (
    MAX_SAMPLE_GAP_SECONDS,
    MIN_RECENT_SECONDS,
    RECORDS_PER_OFFSET_DECAY_SECONDS,
    WINDOW_SECONDS,
)
from schemas.messages.snapshot import BrokerLag


def update_end_offsets(
    previous_offsets: EndOffsets | None, lag: BrokerLag, caught_up_rate: float | None
) -> EndOffsets | None:
    """`caught_up_rate` is the source's throughput, given only if it equals the arrival rate."""
    if lag.end_offset_sum is None:
        return None
    time, offset_sum = lag.time.timestamp(), lag.end_offset_sum
    sample = time, offset_sum
    if previous_offsets is None or previous_offsets.partition_count != lag.partition_count:
        return EndOffsets(lag.partition_count, (sample,))
    samples, (previous_time, previous_offset_sum) = (
        previous_offsets.samples,
        previous_offsets.samples[-1],
    )
    if time == previous_time:
        return previous_offsets
    records_read, offsets_read = previous_offsets.records_read, previous_offsets.offsets_read
    if not 0 < time - previous_time <= MAX_SAMPLE_GAP_SECONDS or offset_sum < previous_offset_sum:
        return EndOffsets(lag.partition_count, (sample,), records_read, offsets_read)
    if caught_up_rate is not None:
        decay_factor = math.exp((previous_time - time) / RECORDS_PER_OFFSET_DECAY_SECONDS)
        records_read = records_read * decay_factor + caught_up_rate * (time - previous_time)
        offsets_read = offsets_read * decay_factor + offset_sum - previous_offset_sum
    while len(samples) > 1 and time - samples[1][0] >= WINDOW_SECONDS - 1:
        samples = samples[1:]
    return EndOffsets(lag.partition_count, (*samples, sample), records_read, offsets_read)


def get_arrival_rates(offsets: EndOffsets) -> tuple[float, float] | None:
    """Return the mean over the window, and over its latest MIN_RECENT_SECONDS or more."""
    *earlier_samples, (end_time, end_sum) = offsets.samples
    rates = [
        (end_sum - start_sum) / (end_time - start_time) * offsets.records_per_offset
        for start_time, start_sum in earlier_samples
        if end_time - start_time >= MIN_RECENT_SECONDS
    ]
    return (rates[0], rates[-1]) if rates else None
