"""Findings about CPU, memory pools and the TaskManager shape."""

import re

import pytest

from controller.policy.diagnosis.diagnose import collect_findings, find_limiting_resource
from controller.policy.model.flink_memory import compute_memory_layout
from controller.policy.parameters.flink_options import TASK_MANAGER_MEMORY_PREFIX
from controller.policy.sizing.network_memory import get_required_network_bytes
from schemas.units import GIB, MINUTE, parse_bytes
from tests.support.resource_harness import ResourceHarness

PROCESS_SIZE_OPTION = f"{TASK_MANAGER_MEMORY_PREFIX}process.size"


def get_findings(harness, seconds=2 * MINUTE):
    harness.run_for(seconds)
    return {finding.code: finding for finding in collect_findings(harness.context)}


def parse_options(fix):
    return dict(re.findall(r"`([\w.-]+): (\S+)`", fix))


def compute_fixed_layout(harness, fix):
    """Return a TaskManager's memory pools after the changes that `fix` lists."""
    topology = harness.state.topology
    match = re.search(rf"`{PROCESS_SIZE_OPTION}` to (\d+m)", fix)
    process_size = parse_bytes(match[1]) if match else topology.resource_spec.task_manager_memory
    options = topology.options | parse_options(fix)
    return compute_memory_layout(TASK_MANAGER_MEMORY_PREFIX, process_size, options)


def test_cpu_is_the_bottleneck_at_low_busy_time():
    harness = ResourceHarness()
    harness.cpu_cores, harness.subtask_capacity["count"] = 0.9, 1670

    findings = get_findings(harness)

    assert find_limiting_resource(findings.values()) == "cpu"
    assert findings["cpu_bound"].severity == "warning"
    assert "uses 90% of its 1-core limit" in findings["cpu_bound"].evidence
    assert "busy 30% of the time" in findings["cpu_bound"].evidence
    assert "same cores gain nothing. Add TaskManagers" in findings["cpu_bound"].fix


def test_cpu_limit_overrides_the_configured_cores():
    harness = ResourceHarness(cpu=32)
    harness.cpu_cores, harness.task_manager_fields["cpu_limit"] = 1.9, 2

    assert "95% of its 2-core limit" in get_findings(harness)["cpu_bound"].evidence


def test_cpu_time_of_other_jobs_is_not_attributed_to_the_job():
    harness = ResourceHarness(slots=8, shared=True)
    harness.cpu_cores, harness.task_manager_fields["free_slots"] = 0.95, 1

    findings = get_findings(harness)

    assert "other jobs" in findings["cpu_bound"].evidence
    assert "shape" not in findings


@pytest.mark.parametrize("vertex_id", ["count", "write"])
@pytest.mark.parametrize(
    ("cpu_cores", "is_io_blamed"), [(0.1, True), (0.7, False), (0.95, False)], ids=str
)
def test_saturated_vertex_is_blamed_on_io_only_if_cpu_is_idle(vertex_id, cpu_cores, is_io_blamed):
    harness = ResourceHarness(slots=8)
    harness.restart(age_seconds=600, **{vertex_id: 8})
    harness.cpu_cores, harness.subtask_capacity[vertex_id] = cpu_cores, 125

    findings = get_findings(harness)

    assert any("I/O" in finding.evidence for finding in findings.values()) == is_io_blamed
    is_cpu_saturated = cpu_cores > 0.9
    assert ("cpu_bound" in findings) == is_cpu_saturated
    assert findings.keys().isdisjoint({"bottleneck", "slow_sink"}) == is_cpu_saturated


def test_cpu_time_of_garbage_collection_makes_memory_the_bottleneck():
    harness = ResourceHarness()
    harness.cpu_cores, harness.gc_ratio = 0.95, 0.5

    findings = get_findings(harness)

    assert find_limiting_resource(findings.values()) == "memory"
    assert "cpu_bound" not in findings


def test_garbage_collection_of_the_job_manager_is_no_bottleneck():
    harness = ResourceHarness()
    harness.job_manager_gc_ratio = 0.5

    findings = get_findings(harness)

    assert "gc" in findings and find_limiting_resource(findings.values()) is None


@pytest.mark.parametrize(
    ("heap_ratio", "rate", "is_reported"), [(0.6, 200, True), (0.2, 200, False), (0.6, 1300, False)]
)
def test_heap_state_is_reported_if_it_alone_prevents_a_scale_down(heap_ratio, rate, is_reported):
    harness = ResourceHarness(slots=1)
    harness.heap_ratio, harness.rate = heap_ratio, rate

    assert ("heap_state" in get_findings(harness)) == is_reported


def test_small_cache_fix_restores_the_managed_memory_at_which_the_job_was_fast():
    harness = ResourceHarness(slots=2, count=4)
    harness.task_manager_fields["managed_memory_used"], harness.rate = 1, 600
    assert "small_cache" not in get_findings(harness, 10 * MINUTE)
    total_bytes = 2 * harness.state.topology.memory_layout.managed

    harness.restart(count=2)
    harness.subtask_capacity["count"] = 310
    finding = get_findings(harness, 10 * MINUTE)["small_cache"]

    assert "1.6 times as long" in finding.evidence
    assert finding.limiting_resource == "memory"
    layout = compute_fixed_layout(harness, finding.fix)
    assert layout.managed >= total_bytes
    assert layout.heap >= harness.state.topology.memory_layout.heap


def test_network_memory_fix_provides_the_buffers_for_the_required_parallelism():
    harness = ResourceHarness(slots=16, count=16, max_cpu=1000, max_memory="4000GiB")
    harness.snapshot_fields["options"] = {
        f"{TASK_MANAGER_MEMORY_PREFIX}network.{bound}": "2304k" for bound in ("min", "max")
    }
    assert "network_memory" not in get_findings(harness)

    harness.subtask_capacity["count"] = 63
    finding = get_findings(harness, 10 * MINUTE)["network_memory"]

    assert finding.limiting_resource == "memory"
    parallelism = {"read": 1, "count": 23, "write": 1}
    required_bytes = get_required_network_bytes(harness.state.topology, parallelism, 16)
    assert compute_fixed_layout(harness, finding.fix).network >= required_bytes


@pytest.mark.parametrize("options", [{}, {f"{TASK_MANAGER_MEMORY_PREFIX}managed.size": "1g"}])
def test_unused_managed_memory_fix_moves_it_to_the_heap(options):
    harness = ResourceHarness()
    harness.task_manager_fields["managed_memory_used"] = 0
    harness.snapshot_fields["options"] = options

    layout = compute_fixed_layout(harness, get_findings(harness)["unused_managed_memory"].fix)

    assert layout.heap - harness.state.topology.memory_layout.heap > 0.75 * GIB


@pytest.mark.parametrize(
    ("used_ratio", "options"),
    [
        (0.25, {}),
        (None, {}),
        (0, {"state.backend.rocksdb.memory.managed": "false"}),
        (0, {f"{TASK_MANAGER_MEMORY_PREFIX}managed.fraction": "0.05"}),
    ],
)
def test_managed_memory_that_may_be_used_or_is_small_is_not_reported(used_ratio, options):
    harness = ResourceHarness()
    harness.task_manager_fields["managed_memory_used"] = used_ratio
    harness.snapshot_fields["options"] = options

    assert "unused_managed_memory" not in get_findings(harness)


def test_shape_finding_has_the_exact_options_and_the_saving():
    harness = ResourceHarness(cpu=4, memory="16GiB")
    harness.heap_ratio = 0.05

    finding = get_findings(harness)["shape"]

    shape = finding.shape
    assert shape.resources.task_manager.cpu < 4 and shape.cu < shape.current_cu
    assert float(shape.options["kubernetes.taskmanager.cpu.amount"]) == (
        shape.resources.task_manager.cpu
    )
    assert parse_bytes(shape.options[PROCESS_SIZE_OPTION]) == shape.resources.task_manager.memory
    assert parse_options(finding.fix) == shape.options
    assert f"{1 - shape.cu / shape.current_cu:.0%} less" in finding.summary
    assert shape.observed_seconds == 110 and "other times of day" in finding.evidence


def test_shape_is_not_recommended_if_the_policy_disables_it():
    harness = ResourceHarness(cpu=4, memory="16GiB", shape=False)
    harness.heap_ratio = 0.05

    assert "shape" not in get_findings(harness)
