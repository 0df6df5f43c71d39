"""Compares the memory model with the calculation that Flink's start scripts run."""

import re
import subprocess

import pytest

from controller.policy.model.flink_memory import (
    InvalidMemoryConfigError,
    compute_memory_layout,
    pin_non_heap_pools,
    recompute_fixed_sizes,
)
from controller.policy.parameters.flink_options import (
    JOB_MANAGER_MEMORY_PREFIX,
    TASK_MANAGER_MEMORY_PREFIX,
)
from controller.policy.sizing.memory_pools import POOLS_BY_OOM_KIND, increase_pool
from deploy.local.distributions import install_flink
from schemas.units import GIB, MIB, parse_bytes

OPTION_BY_FIELD = {
    TASK_MANAGER_MEMORY_PREFIX: {
        "heap": "task.heap.size",
        "off_heap": "task.off-heap.size",
        "managed": "managed.size",
        "network": "network.min",
        "overhead": "jvm-overhead.min",
    },
    JOB_MANAGER_MEMORY_PREFIX: {
        "heap": "heap.size",
        "off_heap": "off-heap.size",
        "overhead": "jvm-overhead.min",
    },
}


def add_prefix(prefix, options):
    return {prefix + key: value for key, value in options.items()}


def compute_expected_layout(directory, prefix, process_size, options):
    """Return the component sizes that Flink computes, or None if it rejects the options."""
    flink_home = install_flink()
    config = options | {f"{prefix}process.size": f"{process_size}b"}
    lines = (f"{key}: {value}\n" for key, value in config.items())
    (directory / "config.yaml").write_text("".join(lines))
    result = subprocess.run(
        [
            *(
                "java",
                "-XX:TieredStopAtLevel=1",
                "-cp",
                f"{flink_home}/bin/bash-java-utils.jar:{flink_home}/lib/*",
            ),
            "org.apache.flink.runtime.util.bash.BashJavaUtils",
            f"GET_{'TM' if prefix == TASK_MANAGER_MEMORY_PREFIX else 'JM'}_RESOURCE_PARAMS",
            *("--configDir", directory),
        ],
        capture_output=True,
        text=True,
        timeout=120,
    )
    if result.returncode:
        assert "IllegalConfigurationException" in result.stderr + result.stdout
        return None
    flink_options = dict(re.findall(r"-D (\S+)=(\S+)", result.stdout))
    return {
        field: parse_bytes(flink_options[prefix + key])
        for field, key in OPTION_BY_FIELD[prefix].items()
    }


def compute_actual_layout(prefix, process_size, options):
    try:
        layout = compute_memory_layout(prefix, process_size, options)
    except InvalidMemoryConfigError:
        return None
    return {field: getattr(layout, field) for field in OPTION_BY_FIELD[prefix]}


def mark_slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("prefix", "size_text", "options"),
    [
        (TASK_MANAGER_MEMORY_PREFIX, "1639m", {}),
        mark_slow(TASK_MANAGER_MEMORY_PREFIX, "4g", {}),
        mark_slow(TASK_MANAGER_MEMORY_PREFIX, "16g", {}),
        mark_slow(TASK_MANAGER_MEMORY_PREFIX, "900m", {}),
        mark_slow(TASK_MANAGER_MEMORY_PREFIX, "4g", {"managed.size": "3g"}),
        mark_slow(
            TASK_MANAGER_MEMORY_PREFIX, "6g", {"managed.fraction": "0.7", "network.max": "256m"}
        ),
        mark_slow(
            TASK_MANAGER_MEMORY_PREFIX,
            "6g",
            {"jvm-overhead.fraction": "0.3", "jvm-overhead.max": "4g"},
        ),
        mark_slow(
            TASK_MANAGER_MEMORY_PREFIX, "4g", {"task.heap.size": "1g", "task.off-heap.size": "100m"}
        ),
        mark_slow(
            TASK_MANAGER_MEMORY_PREFIX, "4g", {"task.heap.size": "2g", "managed.size": "512m"}
        ),
        mark_slow(
            TASK_MANAGER_MEMORY_PREFIX, "6g", {"task.heap.size": "2g", "managed.size": "512m"}
        ),
        mark_slow(TASK_MANAGER_MEMORY_PREFIX, "4g", {"flink.size": "3g"}),
        mark_slow(TASK_MANAGER_MEMORY_PREFIX, "6g", {"flink.size": "3g"}),
        mark_slow(JOB_MANAGER_MEMORY_PREFIX, "1600m", {}),
        mark_slow(JOB_MANAGER_MEMORY_PREFIX, "512m", {}),
        mark_slow(JOB_MANAGER_MEMORY_PREFIX, "2g", {"heap.size": "1g"}),
        mark_slow(JOB_MANAGER_MEMORY_PREFIX, "3g", {"heap.size": "1g"}),
    ],
)
def test_layout_matches_flink(tmp_path, prefix, size_text, options):
    process_size, options = parse_bytes(size_text), add_prefix(prefix, options)
    assert compute_actual_layout(prefix, process_size, options) == compute_expected_layout(
        tmp_path, prefix, process_size, options
    )


@pytest.mark.parametrize(
    ("prefix", "process_size", "options"),
    [
        (
            TASK_MANAGER_MEMORY_PREFIX,
            6 * GIB,
            add_prefix(TASK_MANAGER_MEMORY_PREFIX, {"task.heap.size": "2g", "managed.size": "1g"}),
        ),
        mark_slow(
            TASK_MANAGER_MEMORY_PREFIX,
            6 * GIB,
            add_prefix(TASK_MANAGER_MEMORY_PREFIX, {"flink.size": "3g"}),
        ),
        mark_slow(
            TASK_MANAGER_MEMORY_PREFIX,
            6 * GIB,
            add_prefix(TASK_MANAGER_MEMORY_PREFIX, {"task.heap.size": "1g"}),
        ),
        mark_slow(
            TASK_MANAGER_MEMORY_PREFIX,
            3072 * MIB,
            pin_non_heap_pools(compute_memory_layout(TASK_MANAGER_MEMORY_PREFIX, 4 * GIB, {})),
        ),
        mark_slow(
            JOB_MANAGER_MEMORY_PREFIX,
            3 * GIB,
            add_prefix(JOB_MANAGER_MEMORY_PREFIX, {"heap.size": "1g"}),
        ),
    ],
)
def test_flink_accepts_recomputed_options(tmp_path, prefix, process_size, options):
    options = options | recompute_fixed_sizes(prefix, process_size, options)
    assert (
        compute_expected_layout(tmp_path, prefix, process_size, options)
        == compute_actual_layout(prefix, process_size, options)
        is not None
    )


@pytest.mark.slow
@pytest.mark.parametrize("oom_kind", POOLS_BY_OOM_KIND)
@pytest.mark.parametrize("options", [{}, {"task.heap.size": "512m", "jvm-overhead.max": "512m"}])
def test_flink_accepts_increased_pool(tmp_path, oom_kind, options):
    options = add_prefix(TASK_MANAGER_MEMORY_PREFIX, options)
    process_size, changed_options = increase_pool(POOLS_BY_OOM_KIND[oom_kind], 4 * GIB, options)
    arguments = (TASK_MANAGER_MEMORY_PREFIX, process_size, options | changed_options)
    assert (
        compute_expected_layout(tmp_path, *arguments)
        == compute_actual_layout(*arguments)
        is not None
    )


@pytest.mark.parametrize(
    ("process_size", "expected_mib"), [(1200 * MIB, 192), (5 * GIB, 512), (20 * GIB, 1024)]
)
def test_overhead_is_10_percent_within_its_min_and_max(process_size, expected_mib):
    assert (
        compute_memory_layout(TASK_MANAGER_MEMORY_PREFIX, process_size, {}).overhead // MIB
        == expected_mib
    )
