"""Converts a scale factor to a parallelism, as Apache's autoscaler does."""

import math

from controller.simulation.baselines.apache_options import ApacheOptions
from schemas.fields import MAX_PARALLELISM
from schemas.messages.snapshot import VertexMetrics


def compute_parallelism(vertex: VertexMetrics, scale_factor: float, options: ApacheOptions) -> int:
    """Multiply by `scale_factor`, apply the bounds, and align with the key groups or partitions."""
    current_parallelism, max_parallelism = (
        vertex.parallelism,
        vertex.max_parallelism or MAX_PARALLELISM,
    )
    lower_bound = min(current_parallelism, options.min_parallelism)
    upper_bound = min(max_parallelism, max(current_parallelism, options.max_parallelism))
    target_parallelism = min(
        max(math.ceil(scale_factor * current_parallelism), lower_bound), upper_bound
    )
    is_keyed = any(edge.ship == "HASH" for edge in vertex.inputs)
    partition_count = vertex.partitions or (max_parallelism if is_keyed else 0)
    if (
        target_parallelism == current_parallelism
        or not partition_count
        or options.alignment == "OFF"
    ):
        return target_parallelism

    # The deprecated option applies only if the newer one is not set.
    legacy_mode = None if options.alignment else options.legacy_alignment
    is_divisor_required = options.alignment == "EVENLY_SPREAD" or legacy_mode == "evenly_spread"
    upper_bound = min(upper_bound, partition_count)
    partitions_per_subtask = partition_count // target_parallelism
    search_end = (
        upper_bound
        if target_parallelism > current_parallelism
        else min(current_parallelism, upper_bound)
    )
    for candidate in range(target_parallelism, search_end + 1):
        is_load_lower = partition_count // candidate < partitions_per_subtask
        if partition_count % candidate == 0 or (is_load_lower and not is_divisor_required):
            return candidate
    if not legacy_mode:
        return min(target_parallelism, upper_bound)

    # The largest parallelism that gives each subtask more partitions than `target_parallelism`.
    fallback_parallelism = partition_count // (partitions_per_subtask + 1)
    if fallback_parallelism and partition_count % fallback_parallelism:
        fallback_parallelism += 1
    fallback_parallelism = max(lower_bound, fallback_parallelism)
    is_same_direction = (fallback_parallelism - current_parallelism) * (
        target_parallelism - current_parallelism
    ) > 0
    return (
        fallback_parallelism
        if is_same_direction or fallback_parallelism == upper_bound < current_parallelism
        else current_parallelism
    )
