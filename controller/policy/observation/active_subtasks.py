"""Detects vertices whose records reach only some subtasks, due to fixed buckets or few keys."""

from operator import sub

from controller.policy.model.estimates import ActiveSubtasks
from controller.policy.model.graph import Vertex
from controller.policy.model.window import SlidingWindow
from controller.policy.parameters.observation import (
    ACTIVE_SUBTASKS_EXPIRY_SECONDS,
    MAX_ACTIVE_SUBTASKS,
    MAX_ARRIVAL_GROWTH_FACTOR,
    MIN_RECORDS_PER_SUBTASK,
)


def update_active_subtasks(
    previous_subtasks: ActiveSubtasks | None,
    vertex: Vertex,
    window: SlidingWindow,
    running_since: float,
    arrival_rate: float,
) -> ActiveSubtasks | None:
    first_sample, last_sample, parallelism = (
        window.samples[0],
        window.samples[-1],
        vertex.parallelism,
    )
    if previous_subtasks and previous_subtasks.parallelism != parallelism:
        is_current = (
            last_sample.time - previous_subtasks.observed_at < ACTIVE_SUBTASKS_EXPIRY_SECONDS
        )
        if (
            previous_subtasks.is_confirmed
            and is_current
            and parallelism < previous_subtasks.parallelism
        ):
            has_grown = arrival_rate > previous_subtasks.arrival_rate * MAX_ARRIVAL_GROWTH_FACTOR
            return None if has_grown else previous_subtasks
        previous_subtasks = None
    record_counts = list(map(sub, last_sample.records_in, first_sample.records_in, strict=True))
    if len(record_counts) != parallelism or (previous_subtasks is None and all(record_counts)):
        return None
    if (total_record_count := sum(record_counts)) < MIN_RECORDS_PER_SUBTASK * parallelism:
        return previous_subtasks
    shares = dict(previous_subtasks.shares) if previous_subtasks else {}
    for index, record_count in enumerate(record_counts):
        if record_count:
            shares[index] = max(record_count / total_record_count, shares.get(index, 0))
    # Which partitions would share a source reader at another parallelism is unknown.
    max_active_count = min(parallelism - 1, MAX_ACTIVE_SUBTASKS if vertex.inputs else 1)
    if len(shares) > max_active_count:
        return None
    if previous_subtasks and len(shares) == len(previous_subtasks.shares):
        since = previous_subtasks.since
    else:
        is_unchanged_since_start = sum(map(bool, last_sample.records_in)) == len(shares)
        since = running_since if is_unchanged_since_start else first_sample.time
    return ActiveSubtasks(parallelism, shares, since, last_sample.time, arrival_rate)


def get_max_share(
    active_subtasks: ActiveSubtasks, key_group_count: int | None, parallelism: int
) -> float:
    """Return the busiest subtask's worst-case share, at a `parallelism` up to the measured one."""
    shares = active_subtasks.shares
    if key_group_count is None:
        # Buckets are assigned to subtasks round-robin.
        return min(1.0, -(-len(shares) // parallelism) * max(shares.values()))
    merged_shares: dict[int, float] = {}
    for index, share in shares.items():
        # A subtask owns a contiguous range of key groups.
        first_key_group = -(-index * key_group_count // active_subtasks.parallelism)
        last_key_group = -(-(index + 1) * key_group_count // active_subtasks.parallelism) - 1
        first_owner = first_key_group * parallelism // key_group_count
        last_owner = last_key_group * parallelism // key_group_count
        for owner in range(first_owner, last_owner + 1):
            merged_shares[owner] = merged_shares.get(owner, 0) + share
    return min(1.0, max(merged_shares.values()))
