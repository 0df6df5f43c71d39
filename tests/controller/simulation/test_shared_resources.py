import pytest
from pytest import approx

from controller.simulation.job import Job
from controller.simulation.resources.sizing import size_job
from controller.simulation.simulator import Simulator
from schemas.config.job_model import JobModel
from schemas.messages.allocation import JobAllocation
from schemas.units import GIB, MIB

# Flink's heap in a TaskManager of 4 GiB with default options.
HEAP_BYTES = 1587 * MIB


def build_job_model(work_fields=(), source_fields=(), slots=1, cpu=1, **job_fields):
    source = {"name": "read", "capacity": 1e6, "parallelism": 1, "cpu_per_record": "1ns"}
    work = {
        "name": "work",
        "capacity": 1000,
        "parallelism": 4,
        "inputs": {"from": "read", "ship": "rebalance"},
        "cpu_per_record": "1ms",
    }
    resources = {"slots_per_task_manager": slots, "task_manager": {"cpu": cpu, "memory": "4GiB"}}
    return JobModel.model_validate(
        {
            "operators": [source | dict(source_fields), work | dict(work_fields)],
            "resources": resources,
            "warm_up": 0,
            **job_fields,
        }
    )


def simulate_for(seconds, model, rate):
    simulator = Simulator(model, rate if callable(rate) else lambda _: rate)
    simulator.advance(seconds)
    return simulator


def measure_throughput(model):
    return sum(simulate_for(600, model, 1e5).take_snapshot().operators[0].records_in) / 600


def build_allocation(parallelism, options=None, **resources):
    return JobAllocation(
        parallelism={"read": 1, "work": parallelism}, resources=resources, options=options or {}
    )


def test_model_without_resource_usage_has_no_jvm_metrics_and_ignores_resizes():
    model = JobModel.model_validate({"operators": [{"name": "read", "capacity": 100}]})
    simulator = simulate_for(10, model, 10)
    resources = {"slots_per_task_manager": 4}
    simulator.request_allocation(JobAllocation(parallelism={"read": 2}, resources=resources))
    simulator.advance(100)
    snapshot = simulator.take_snapshot()
    assert (snapshot.task_managers, snapshot.control.resize) == (None, False)
    assert (snapshot.parallelism, simulator.cu) == ({"read": 2}, 3)


def test_more_subtasks_on_the_same_cores_add_no_throughput():
    for parallelism in (4, 8):
        model = build_job_model({"parallelism": parallelism}, slots=8, cpu=2)
        assert measure_throughput(model) == approx(1970, rel=0.01)


def test_threads_limit_throughput_if_cpu_is_idle():
    model = build_job_model({"cpu_per_record": "50us"}, slots=4)
    assert measure_throughput(model) == approx(4000, rel=0.01)


def test_cpu_saturation_shows_as_busy_time_and_backpressure():
    snapshot = simulate_for(600, build_job_model(slots=4), 5000).take_snapshot()
    read_metrics, work_metrics = snapshot.operators
    assert snapshot.task_managers[0].cpu_ms == approx(600_000)
    assert work_metrics.busy_ms == approx([600_000] * 4)
    assert read_metrics.backpressured_ms == approx([600_000], rel=0.01)


def test_busy_time_stays_low_just_below_the_cpu_limit():
    snapshot = simulate_for(600, build_job_model(slots=4), 870).take_snapshot()
    assert snapshot.task_managers[0].cpu_ms == approx(0.9 * 600_000, rel=0.01)
    assert 0.2175 < snapshot.operators[1].busy_ms[0] / 600_000 < 0.3


def test_narrow_vertex_saturates_one_task_manager_while_the_others_are_idle():
    model = build_job_model(
        {"parallelism": 8, "cpu_per_record": "1ns"},
        {"capacity": 1000, "parallelism": 2, "cpu_per_record": "1ms"},
        slots=2,
    )
    task_managers = simulate_for(600, model, 1500).take_snapshot().task_managers
    assert [jvm.cpu_ms / 600_000 for jvm in task_managers] == approx([1, 0.03, 0.03, 0.03], 0.01)


def test_cpu_limit_throttles_only_the_sources_on_that_task_manager():
    source = {"capacity": 1e4, "parallelism": 1}
    vertices = [
        source | {"name": "a", "cpu_per_record": "1ms"},
        source | {"name": "b", "cpu_per_record": "10us", "slot_sharing_group": "other"},
    ]
    simulator = simulate_for(100, JobModel.model_validate({"operators": vertices}), 4000)
    pending_counts = [vertex.pending_records for vertex in simulator.take_snapshot().operators]
    assert pending_counts == approx([103_000, 0], rel=0.01)


def test_time_counters_sum_to_uptime():
    model = build_job_model({"outside_cap": [{"after": "10m", "rate": 300}]}, slots=4, noise=0.2)
    simulator = simulate_for(900, model, lambda seconds: 1500 if seconds % 200 < 50 else 400)
    for vertex in simulator.take_snapshot().operators:
        for counters in zip(vertex.busy_ms, vertex.backpressured_ms, vertex.idle_ms, strict=True):
            assert sum(counters) == approx(900_000)


def test_memory_used_includes_garbage_above_the_live_heap():
    simulator = simulate_for(0, build_job_model({"heap": {"state": "2GiB"}}), 2000)
    used_bytes = []
    for _ in range(200):
        simulator.advance(10)
        snapshot = simulator.take_snapshot()
        used_bytes.append(snapshot.task_managers[1].memory_used * HEAP_BYTES)
    assert snapshot.task_managers[1].heap_bytes == approx(HEAP_BYTES, abs=MIB)
    assert (
        579 * MIB < min(used_bytes) < 700 * MIB < 1300 * MIB < max(used_bytes) < 0.95 * HEAP_BYTES
    )
    assert snapshot.checkpoint_health.state_bytes == GIB


def test_gc_takes_throughput_from_a_nearly_full_heap():
    model = build_job_model({"heap": {"state": "5500MiB"}})
    assert measure_throughput(model) < 0.7 * measure_throughput(build_job_model())
    snapshot = simulate_for(600, model, 1e5).take_snapshot()
    assert snapshot.task_managers[0].gc_ms > 0.3 * 600_000
    assert snapshot.oom_count == 0


def test_scale_down_below_heap_state_fails_until_reverted():
    simulator = simulate_for(60, build_job_model({"heap": {"state": "4GiB"}}), 100)
    simulator.rescale({"work": 2})
    simulator.advance(100)
    snapshot = simulator.take_snapshot()
    assert (snapshot.status, snapshot.oom_kind) == ("RESTARTING", "heap")
    assert snapshot.oom_count == snapshot.failures == 3
    simulator.rescale({"work": 4})
    simulator.advance(100)
    assert simulator.is_running


def test_retained_records_exhaust_the_heap_some_time_after_the_rate_rises():
    model = build_job_model({"heap": {"per_record": "5KiB", "retention": "10m"}})
    simulator = simulate_for(900, model, lambda seconds: 1000 if seconds < 600 else 3000)
    assert simulator.result.oom_count == 0
    simulator.advance(600)
    assert simulator.result.oom_count > 0


def test_rocksdb_throughput_depends_on_managed_memory_per_slot():
    work_fields = {"cpu_per_record": "10us", "rocksdb": {"state": "2GiB", "cache_miss": "1ms"}}

    def measure_with_managed_size(size):
        options = {"taskmanager.memory.managed.size": size}
        return measure_throughput(build_job_model(work_fields, slots=2, cpu=8, options=options))

    assert measure_with_managed_size("2g") == approx(4000, rel=0.01)
    assert measure_with_managed_size("1g") == approx(4000 / 1.5, rel=0.01)
    assert not simulate_for(
        10, build_job_model(work_fields, options={"taskmanager.memory.managed.size": "0"}), 1
    ).is_running


def test_managed_memory_is_reserved_only_in_slots_with_rocksdb():
    model = build_job_model({"parallelism": 3, "rocksdb": {"state": "1GiB"}}, slots=2)
    task_managers = simulate_for(10, model, 10).take_snapshot().task_managers
    assert [jvm.managed_memory_used for jvm in task_managers] == [1, 0.5]


def test_too_many_channels_exhaust_network_memory():
    model = build_job_model({"parallelism": 128}, {"parallelism": 128}, slots=64)
    assert simulate_for(60, model, 10).take_snapshot().oom_kind == "network"


def test_redeployment_takes_longer_and_replaces_all_processes():
    simulator = simulate_for(100, build_job_model(), 100)
    previous_ids = {jvm.id for jvm in simulator.take_snapshot().task_managers}
    options = {"taskmanager.memory.managed.size": "0"}
    simulator.request_allocation(
        build_allocation(4, options, slots_per_task_manager=4, task_manager={"memory": "2GiB"})
    )
    simulator.advance(10 + 30 + 45 - 1)
    assert not simulator.is_running
    simulator.advance(1)
    snapshot = simulator.take_snapshot()
    (task_manager,) = snapshot.task_managers
    assert (snapshot.status, snapshot.options, simulator.cu) == ("RUNNING", options, 2)
    assert snapshot.resources.task_manager.model_dump() == {"cpu": 1, "memory": "2GiB"}
    assert task_manager.id not in previous_ids
    assert task_manager.heap_bytes == approx(1301 * MIB, abs=MIB)
    assert (len(simulator.result.redeployments), len(simulator.result.rescales)) == (1, 1)


def test_rescale_keeps_task_managers_and_their_counters():
    simulator = simulate_for(100, build_job_model(), 1000)
    previous_jvm = simulator.take_snapshot().task_managers[0]
    simulator.request_allocation(build_allocation(2, slots_per_task_manager=1))
    simulator.advance(40)
    jvm, _ = simulator.take_snapshot().task_managers
    assert (simulator.is_running, simulator.result.redeployments) == (True, [])
    assert jvm.id == previous_jvm.id and jvm.cpu_ms > previous_jvm.cpu_ms


def test_invalid_memory_configuration_is_rejected_as_a_whole():
    simulator = simulate_for(10, build_job_model(), 100)
    simulator.request_allocation(build_allocation(2, task_manager={"memory": "600MiB"}))
    simulator.advance(200)
    assert (simulator.parallelism["work"], simulator.result.rescales) == (4, [])


@pytest.mark.parametrize(
    ("work_fields", "slots", "expected_parallelism"),
    [({}, 1, 3), ({}, 4, 11), ({"heap": {"state": "8GiB"}}, 1, 8)],
)
def test_sizing_accounts_for_cpu_and_heap(work_fields, slots, expected_parallelism):
    job = Job(build_job_model(work_fields, slots=slots))
    assert size_job(job, 2100, 0.8)["work"] == expected_parallelism


def test_minimum_cost_is_the_cpu_time_or_the_live_heap():
    assert Job(build_job_model()).get_min_cu(2000, 0) == approx(2.06, abs=0.001)
    heap_job = Job(build_job_model({"heap": {"state": "40GiB"}}))
    assert heap_job.get_min_cu(2000, 0) == approx(10.04, abs=0.001)
