"""Flink's memory model: how it divides a process's memory, and which configurations it accepts.

Sizes are in bytes. `prefix` is the option prefix of the TaskManager or of the JobManager.
"""

from bisect import bisect_left
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from controller.policy.parameters.flink_options import (
    JOB_MANAGER_MEMORY_PREFIX,
    TASK_MANAGER_MEMORY_PREFIX,
)
from schemas.cost import ResourceSpec
from schemas.errors import InputError
from schemas.units import GIB, MIB, format_bytes, parse_bytes

FlinkOptions = Mapping[str, str]

_UNLIMITED_BYTES = 2**63
# Flink starts with a smaller heap, but no task can run in it.
_MIN_HEAP_BYTES = 32 * MIB
_DEFAULT_OPTIONS = {
    f"{TASK_MANAGER_MEMORY_PREFIX}managed.fraction": "0.4",
    f"{TASK_MANAGER_MEMORY_PREFIX}network.fraction": "0.1",
    f"{TASK_MANAGER_MEMORY_PREFIX}network.min": "64m",
}


class InvalidMemoryConfigError(InputError):
    """Flink would not start a process with this memory configuration."""


class MemoryLayout(NamedTuple):
    """A JobManager has only heap, off-heap, metaspace and overhead."""

    heap: int
    """For a TaskManager, the task heap."""
    off_heap: int
    metaspace: int
    overhead: int
    framework_heap: int = 0
    framework_off_heap: int = 0
    managed: int = 0
    network: int = 0

    @property
    def total_heap(self) -> int:
        return self.heap + self.framework_heap

    @property
    def total_flink(self) -> int:
        return sum(self) - self.metaspace - self.overhead


class _ProcessOptions(NamedTuple):
    """Reads the memory options of one process by their names without `prefix`."""

    prefix: str
    options: FlinkOptions

    def has_option(self, name: str) -> bool:
        return self.prefix + name in self.options

    def get_bytes(self, name: str, default: int = 0) -> int:
        if not self.has_option(name):
            return default
        text = self.options[self.prefix + name].strip()
        try:
            return int(text) if text.isdecimal() else parse_bytes(text)
        except ValueError as error:
            raise InvalidMemoryConfigError(f"{self.prefix}{name}: {error}") from None

    def get_fraction(self, name: str, default: float) -> float:
        with suppress(ValueError):
            if 0 <= (fraction := float(self.options.get(self.prefix + name, default))) < 1:
                return float(np.float32(fraction))  # Flink stores it as a 32-bit float.
        raise InvalidMemoryConfigError(f"{self.prefix}{name} must be at least 0 and below 1")

    def get_pool_bounds(self, pool_name: str) -> tuple[int, int]:
        default_min_bytes, default_max_bytes = (
            (64 * MIB, _UNLIMITED_BYTES) if pool_name == "network" else (192 * MIB, GIB)
        )
        min_bytes = self.get_bytes(f"{pool_name}.min", default_min_bytes)
        max_bytes = self.get_bytes(f"{pool_name}.max", default_max_bytes)
        if min_bytes > max_bytes:
            raise InvalidMemoryConfigError(
                f"{self.prefix}{pool_name}.min ({format_bytes(min_bytes)}) exceeds "
                f"{self.prefix}{pool_name}.max ({format_bytes(max_bytes)}); lower it"
            )
        return min_bytes, max_bytes

    def compute_pool_size(
        self, pool_name: str, base_size: int, *, is_pool_excluded: bool = False
    ) -> int:
        """Apply the pool's fraction and bounds. If `is_pool_excluded`, `base_size` is the rest."""
        fraction = self.get_fraction(f"{pool_name}.fraction", 0.1)
        min_bytes, max_bytes = self.get_pool_bounds(pool_name)
        size_bytes = int(base_size * fraction / (1 - fraction if is_pool_excluded else 1))
        return max(min_bytes, min(size_bytes, max_bytes))

    def validate_remainder(self, pool_name: str, size_bytes: int) -> int:
        min_bytes, max_bytes = self.get_pool_bounds(pool_name)
        if not min_bytes <= size_bytes <= max_bytes:
            raise InvalidMemoryConfigError(
                f"the fixed-size components leave {format_bytes(size_bytes)} for "
                f"{self.prefix}{pool_name}, which is outside its min and max; change the process "
                "size or those components"
            )
        return size_bytes


def compute_memory_layout(prefix: str, process_size: int, options: FlinkOptions) -> MemoryLayout:
    config = _ProcessOptions(prefix, options)
    metaspace_bytes = config.get_bytes("jvm-metaspace.size", 256 * MIB)
    default_overhead_bytes = config.compute_pool_size("jvm-overhead", process_size)
    total_flink_bytes = config.get_bytes(
        "flink.size", process_size - metaspace_bytes - default_overhead_bytes
    )
    if prefix == TASK_MANAGER_MEMORY_PREFIX:
        layout = _compute_task_manager_layout(config, total_flink_bytes)
    else:
        layout = _compute_job_manager_layout(config, total_flink_bytes)
    if layout.heap < _MIN_HEAP_BYTES:
        raise InvalidMemoryConfigError(
            f"Flink cannot start with {prefix}process.size at {format_bytes(process_size)}, "
            "because the other memory components leave no heap; increase it"
        )
    overhead_bytes = config.validate_remainder(
        "jvm-overhead", process_size - layout.total_flink - metaspace_bytes
    )
    return layout._replace(metaspace=metaspace_bytes, overhead=overhead_bytes)


def _compute_job_manager_layout(config: _ProcessOptions, total_flink_bytes: int) -> MemoryLayout:
    off_heap_bytes = config.get_bytes("off-heap.size", 128 * MIB)
    heap_bytes = config.get_bytes("heap.size", total_flink_bytes - off_heap_bytes)
    if config.has_option("flink.size") and heap_bytes + off_heap_bytes != total_flink_bytes:
        if heap_bytes > total_flink_bytes or config.has_option("off-heap.size"):
            raise InvalidMemoryConfigError(
                f"heap ({format_bytes(heap_bytes)}) and off-heap "
                f"({format_bytes(off_heap_bytes)}) do not sum "
                f"to {JOB_MANAGER_MEMORY_PREFIX}flink.size ({format_bytes(total_flink_bytes)}); "
                "correct it"
            )
        off_heap_bytes = total_flink_bytes - heap_bytes
    return MemoryLayout(heap_bytes, off_heap_bytes, metaspace=0, overhead=0)


def _compute_task_manager_layout(config: _ProcessOptions, total_flink_bytes: int) -> MemoryLayout:
    layout = MemoryLayout(
        heap=config.get_bytes("task.heap.size"),
        off_heap=config.get_bytes("task.off-heap.size"),
        metaspace=0,
        overhead=0,
        framework_heap=config.get_bytes("framework.heap.size", 128 * MIB),
        framework_off_heap=config.get_bytes("framework.off-heap.size", 128 * MIB),
        managed=config.get_bytes(
            "managed.size",
            int(max(total_flink_bytes, 0) * config.get_fraction("managed.fraction", 0.4)),
        ),
    )
    if not config.has_option("task.heap.size"):
        network_bytes = config.compute_pool_size("network", total_flink_bytes)
        return layout._replace(
            network=network_bytes, heap=total_flink_bytes - layout.total_flink - network_bytes
        )
    if config.has_option("managed.size") and not config.has_option("flink.size"):
        network_bytes = config.compute_pool_size(
            "network", layout.total_flink, is_pool_excluded=True
        )
    else:
        network_bytes = config.validate_remainder("network", total_flink_bytes - layout.total_flink)
    return layout._replace(network=network_bytes)


def recompute_fixed_sizes(prefix: str, process_size: int, options: FlinkOptions) -> dict[str, str]:
    """Return the heap and total Flink size for `process_size`, if `options` sets either."""
    heap_key = prefix + ("task.heap.size" if prefix == TASK_MANAGER_MEMORY_PREFIX else "heap.size")
    flink_key = f"{prefix}flink.size"
    other_options = {
        key: value for key, value in options.items() if key not in (heap_key, flink_key)
    }
    layout = compute_memory_layout(prefix, process_size, other_options)
    # From a heap size alone, Flink derives the rest bottom-up, which may not match `process_size`.
    sizes_by_option = {heap_key: layout.heap} if heap_key in options else {}
    sizes_by_option |= (
        {flink_key: layout.total_flink} if sizes_by_option or flink_key in options else {}
    )
    return {key: format_flink_size(size_bytes) for key, size_bytes in sizes_by_option.items()}


def get_pool_max(pool_name: str, options: FlinkOptions) -> int:
    """Return the upper bound of a TaskManager's `network` or `jvm-overhead` pool."""
    return _ProcessOptions(TASK_MANAGER_MEMORY_PREFIX, options).get_pool_bounds(pool_name)[1]


def find_min_process_size(options: FlinkOptions, min_task_heap: int) -> int:
    """Return the smallest TaskManager size, in whole MiB, that provides `min_task_heap`."""
    prefix = TASK_MANAGER_MEMORY_PREFIX

    def is_sufficient(mebibytes: int) -> bool:
        process_size = mebibytes * MIB
        try:
            new_options = {**options, **recompute_fixed_sizes(prefix, process_size, options)}
            return compute_memory_layout(prefix, process_size, new_options).heap >= min_task_heap
        except InvalidMemoryConfigError:
            return False

    return bisect_left(range(2**30), True, key=is_sufficient) * MIB


def pin_non_heap_pools(layout: MemoryLayout) -> dict[str, str]:
    """These pools are fractions of the total, and would decrease with it whatever their usage."""
    sizes_by_option = {
        "managed.size": layout.managed,
        "network.min": layout.network,
        "jvm-overhead.min": layout.overhead,
    }
    return {
        TASK_MANAGER_MEMORY_PREFIX + name: format_flink_size(size_bytes)
        for name, size_bytes in sizes_by_option.items()
    }


def get_restoring_options(
    changed_options: FlinkOptions, options: FlinkOptions, spec: ResourceSpec
) -> dict[str, str]:
    """Return the values that undo `changed_options`. An option cannot be unset, only defaulted."""
    previous_options = _DEFAULT_OPTIONS | dict(options)
    for prefix, process_size in (
        (TASK_MANAGER_MEMORY_PREFIX, spec.task_manager_memory),
        (JOB_MANAGER_MEMORY_PREFIX, spec.job_manager_memory),
    ):
        if (key := f"{prefix}flink.size") in changed_options:
            with suppress(InvalidMemoryConfigError):
                layout = compute_memory_layout(prefix, process_size, options)
                previous_options.setdefault(key, format_flink_size(layout.total_flink))
    return {key: previous_options[key] for key in changed_options if key in previous_options}


def format_flink_size(size_bytes: int) -> str:
    return f"{size_bytes // MIB}m" if size_bytes % MIB == 0 else f"{size_bytes}b"
