"""The process size and Flink options that increase one memory pool and decrease no other."""

import math
from bisect import bisect_right
from contextlib import suppress
from typing import NamedTuple

from controller.policy.model.flink_memory import (
    FlinkOptions,
    InvalidMemoryConfigError,
    compute_memory_layout,
    find_min_process_size,
    format_flink_size,
    get_pool_max,
    recompute_fixed_sizes,
)
from controller.policy.parameters.flink_options import TASK_MANAGER_MEMORY_PREFIX
from schemas.messages.snapshot import OomKind
from schemas.units import MIB

HEAP_GROWTH_FACTOR = 1.5
# The other pools are small and each increase costs a restart, so they double.
MIN_POOL_INCREMENT_BYTES = 256 * MIB
# Under a limit, the increment is rounded down to a multiple of this.
POOL_INCREMENT_UNIT_BYTES = 32 * MIB


class MemoryPool(NamedTuple):
    """A TaskManager memory pool that, unlike the heap, does not scale with the process size."""

    layout_field: str
    option: str


class MemoryConfig(NamedTuple):
    process_size: int
    options: dict[str, str]
    """The options to set together with `process_size`."""


POOLS_BY_OOM_KIND: dict[OomKind | None, MemoryPool] = {
    "metaspace": MemoryPool("metaspace", f"{TASK_MANAGER_MEMORY_PREFIX}jvm-metaspace.size"),
    "direct": MemoryPool("off_heap", f"{TASK_MANAGER_MEMORY_PREFIX}task.off-heap.size"),
    "network": MemoryPool("network", f"{TASK_MANAGER_MEMORY_PREFIX}network.min"),
    "container": MemoryPool("overhead", f"{TASK_MANAGER_MEMORY_PREFIX}jvm-overhead.min"),
}
OOM_DESCRIPTIONS: dict[OomKind, str] = {
    "heap": "ran out of heap memory",
    "metaspace": "ran out of metaspace",
    "direct": "ran out of direct memory",
    "network": "ran out of network buffers",
    "container": "had a container killed for exceeding its memory limit",
    "native_thread": "was unable to create a native thread",
}
NATIVE_THREAD_FIX = (
    "look for a thread leak, raise the TaskManager's process limit (`ulimit -u`, or the pod's "
    "PID limit), or lower `taskmanager.numberOfTaskSlots`"
)


def get_next_process_size(process_size: int) -> int:
    """Return the process size to use after `process_size`, if the heap is too small."""
    return math.ceil(process_size * HEAP_GROWTH_FACTOR / MIB) * MIB


def increase_heap(
    prefix: str, current_size: int, new_size: int, options: FlinkOptions
) -> MemoryConfig:
    """Return the configuration that resizes a process from `current_size` to `new_size` bytes."""
    changed_options: dict[str, str] = {}
    if prefix == TASK_MANAGER_MEMORY_PREFIX:
        # The new layout may be valid although the reported one is not.
        with suppress(InvalidMemoryConfigError):
            changed_options = _pin_remainders(current_size, options)
    return MemoryConfig(
        new_size,
        changed_options | recompute_fixed_sizes(prefix, new_size, {**options, **changed_options}),
    )


def increase_pool(pool: MemoryPool, current_size: int, options: FlinkOptions) -> MemoryConfig:
    """Return the TaskManager configuration in which `pool` has at least doubled."""
    return add_to_pool(pool, _get_increment(pool, current_size, options), current_size, options)


def increase_pool_within_limit(
    pool: MemoryPool, current_size: int, options: FlinkOptions, max_size: float
) -> MemoryConfig | None:
    """Like `increase_pool`, with the increment reduced to fit a process of `max_size` bytes."""
    unit_bytes = POOL_INCREMENT_UNIT_BYTES
    increments = range(unit_bytes, _get_increment(pool, current_size, options), unit_bytes)
    fitting_count = bisect_right(
        increments,
        max_size,
        key=lambda increment_bytes: (
            add_to_pool(pool, increment_bytes, current_size, options).process_size
        ),
    )
    return (
        add_to_pool(pool, increments[fitting_count - 1], current_size, options)
        if fitting_count
        else None
    )


def _get_increment(pool: MemoryPool, current_size: int, options: FlinkOptions) -> int:
    layout = compute_memory_layout(TASK_MANAGER_MEMORY_PREFIX, current_size, options)
    # Tasks and the framework share one direct memory limit.
    shared_bytes = layout.framework_off_heap if pool.layout_field == "off_heap" else 0
    return max(int(getattr(layout, pool.layout_field)) + shared_bytes, MIN_POOL_INCREMENT_BYTES)


def add_to_pool(
    pool: MemoryPool, increment_bytes: int, current_size: int, options: FlinkOptions
) -> MemoryConfig:
    layout = compute_memory_layout(TASK_MANAGER_MEMORY_PREFIX, current_size, options)
    pool_size = math.ceil((getattr(layout, pool.layout_field) + increment_bytes) / MIB) * MIB
    changed_options = _pin_remainders(current_size, options) | {
        pool.option: format_flink_size(pool_size)
    }
    if pool.option.endswith(".min"):
        name = pool.option.removeprefix(TASK_MANAGER_MEMORY_PREFIX).removesuffix(".min")
        if pool_size > get_pool_max(name, options):
            changed_options[f"{TASK_MANAGER_MEMORY_PREFIX}{name}.max"] = format_flink_size(
                pool_size
            )
    merged_options = {**options, **changed_options}
    process_size = find_min_process_size(merged_options, layout.heap)
    return MemoryConfig(
        process_size,
        changed_options
        | recompute_fixed_sizes(TASK_MANAGER_MEMORY_PREFIX, process_size, merged_options),
    )


def _pin_remainders(current_size: int, options: FlinkOptions) -> dict[str, str]:
    """With a fixed heap or Flink size, network and overhead may exceed their fractions."""
    current_layout = compute_memory_layout(TASK_MANAGER_MEMORY_PREFIX, current_size, options)
    recomputed_options = {
        **options,
        **recompute_fixed_sizes(TASK_MANAGER_MEMORY_PREFIX, current_size, options),
    }
    derived_layout = compute_memory_layout(
        TASK_MANAGER_MEMORY_PREFIX, current_size, recomputed_options
    )
    return {
        pool.option: format_flink_size(pool_size)
        for pool in POOLS_BY_OOM_KIND.values()
        if (pool_size := getattr(current_layout, pool.layout_field))
        > getattr(derived_layout, pool.layout_field)
    }
