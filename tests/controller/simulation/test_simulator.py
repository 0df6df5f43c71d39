import math

import pytest
from pytest import approx

from controller.simulation.job import Job
from controller.simulation.simulator import Simulator
from schemas.config.job_model import JobModel

INSTANT_RESCALE = {"request_delay": 0, "task_manager_startup": 0, "warm_up": 0}


def build_job_model(work_fields=(), source_fields=(), **job_fields):
    vertices = [
        {"name": "read", "capacity": 10_000, "parallelism": 1, **dict(source_fields)},
        {"name": "work", "capacity": 1000, "parallelism": 2, "inputs": "read", **dict(work_fields)},
    ]
    return JobModel.model_validate({"operators": vertices, **job_fields})


def simulate_for(seconds, model, rate, **options):
    simulator = Simulator(model, rate if callable(rate) else lambda _: rate, **options)
    simulator.advance(seconds)
    return simulator


def get_vertices(simulator):
    return {vertex.id: vertex for vertex in simulator.take_snapshot().operators}


def test_counters_of_job_without_backpressure():
    read_metrics, work_metrics = get_vertices(simulate_for(100, build_job_model(), 1000)).values()
    assert read_metrics.records_in == read_metrics.records_out == approx([100_000])
    assert (read_metrics.pending_records, read_metrics.backpressured_ms) == (0, [0])
    assert work_metrics.records_in == approx([50_000, 50_000])
    assert work_metrics.busy_ms == work_metrics.idle_ms == approx([50_000, 50_000])


@pytest.mark.parametrize("step_seconds", [1, 7, 60])
def test_overload_causes_backpressure_and_lag(step_seconds):
    simulator = simulate_for(600, build_job_model(), 4000, step_seconds=step_seconds)
    read_metrics, work_metrics = get_vertices(simulator).values()
    assert read_metrics.pending_records == approx(1_200_000)
    assert read_metrics.backpressured_ms == approx([480_000])
    assert work_metrics.busy_ms == approx([600_000, 600_000])
    assert simulator.result.lag_seconds == approx(300)
    assert simulator.result.late_minutes == approx(8)


def test_lag_is_age_of_oldest_record_after_traffic_stops():
    simulator = simulate_for(90, build_job_model(), lambda seconds: 8000 if seconds < 30 else 0)
    assert simulator.result.lag_seconds == approx(90 - 180_000 / 8000)


def test_time_counters_sum_to_uptime_under_noise_drift_skew_and_restarts():
    model = build_job_model({"unevenness": 0.5, "hot_key": 0.1}, noise=0.2, drift=0.2)
    check_count = 0
    simulator = Simulator(model, lambda seconds: 1800 + 1500 * math.sin(seconds / 300))
    for sample_index in range(300):
        simulator.advance(10)
        if sample_index == 100:
            simulator.rescale({"work": 3})
        snapshot = simulator.take_snapshot()
        for vertex in snapshot.operators if snapshot.running_since else ():
            uptime_ms = (snapshot.time - snapshot.running_since).total_seconds() * 1000
            for time_counters in zip(
                vertex.busy_ms, vertex.backpressured_ms, vertex.idle_ms, strict=True
            ):
                check_count += 1
                assert sum(time_counters) == approx(uptime_ms, abs=0.01)
    assert check_count > 1000


def test_rescale_includes_task_manager_startup_downtime_and_warmup():
    simulator = simulate_for(100, build_job_model(), 1000)
    simulator.rescale({"work": 4})
    simulator.advance(39)
    assert (simulator.is_running, simulator.parallelism["work"], simulator.cu) == (True, 2, 5)
    simulator.advance(30)
    assert (simulator.take_snapshot().status, simulator.take_snapshot().running_since) == (
        "RESTARTING",
        None,
    )
    simulator.advance(1)
    assert get_vertices(simulator)["work"].records_in == [0] * 4
    assert simulator.result.lag_seconds == approx(30)
    simulator.advance(10)
    assert sum(get_vertices(simulator)["work"].records_in) == approx(40_000 * (0.6 + 0.4 * 5 / 60))
    assert simulator.result.rescales == [(140, {"read": 1, "work": 4})]


def test_cancelled_request_causes_no_restart():
    simulator = simulate_for(10, build_job_model(), 1000)
    simulator.rescale({"work": 4})
    simulator.advance(20)
    simulator.rescale({"work": 2})
    simulator.advance(200)
    assert (simulator.result.rescales, simulator.cu) == ([], 3)


def test_waste_is_relative_to_minimum_allocation():
    result = simulate_for(3600, build_job_model({"parallelism": 5}), 1500).result
    assert (result.cu_hours, result.min_cu_hours, result.waste_ratio) == approx((6, 3, 1))


def test_external_rate_limit_saturates_all_subtasks_until_removed():
    rate_limits = [{"rate": 500}, {"after": "2m", "rate": None}]
    simulator = simulate_for(
        120, build_job_model({"outside_cap": rate_limits, "parallelism": 8}), 1000
    )
    assert get_vertices(simulator)["work"].busy_ms == approx([120_000] * 8)
    assert simulator.backlog == approx(60_000)
    simulator.advance(20)
    assert simulator.backlog == 0


def test_hot_key_and_contention_limit_scalability():
    assert Job(build_job_model({"hot_key": 0.25})).vertices[1].find_min_parallelism(1e6)[
        1
    ] == approx(3909, abs=1)
    assert Job(build_job_model({"contention": 0.1})).vertices[1].find_min_parallelism(3000) == (
        4,
        approx(4000 / 1.3),
    )


def test_partitions_and_key_groups_are_indivisible():
    model = build_job_model(
        {"max_parallelism": 8, "parallelism": 3}, {"partitions": 3, "parallelism": 4}
    )
    read_metrics, work_metrics = get_vertices(simulate_for(1, model, 240)).values()
    assert read_metrics.records_in == approx([80, 80, 80, 0])
    assert work_metrics.records_in == approx([90, 90, 60])


def test_join_backpressures_only_its_own_sources():
    def build_edge(name, ship="rebalance", ratio=1):
        return {"from": name, "ship": ship, "ratio": ratio}

    vertex_models = [
        {
            "name": "join",
            "capacity": 100,
            "inputs": [build_edge("a"), build_edge("b")],
            "parallelism": 1,
        },
        *({"name": name, "capacity": 1e4, "parallelism": 1} for name in "abc"),
        {
            "name": "side",
            "capacity": 1e4,
            "inputs": build_edge("c", "broadcast", 0.1),
            "parallelism": 2,
        },
    ]
    vertices = get_vertices(
        simulate_for(10, JobModel.model_validate({"operators": vertex_models}), 300)
    )
    assert [vertices[name].pending_records for name in "abc"] == approx([500, 500, 0])
    assert vertices["c"].backpressured_ms == [0]
    assert vertices["side"].records_in == approx([100, 100])


def test_slots_are_distributed_among_groups():
    simulator = simulate_for(
        10, build_job_model({"slot_sharing_group": "own"}, max_slots=6, **INSTANT_RESCALE), 100
    )
    assert simulator.take_snapshot().free_slots == 3
    simulator.rescale({"read": 2, "work": 20})
    simulator.advance(1)
    assert simulator.parallelism == {"read": 2, "work": 4}


def test_failing_allocation_restarts_until_reverted():
    simulator = simulate_for(10, build_job_model(fails_above_slots=3, **INSTANT_RESCALE), 100)
    simulator.rescale({"work": 4})
    simulator.advance(300)
    assert (simulator.take_snapshot().status, simulator.take_snapshot().failures) == (
        "RESTARTING",
        10,
    )
    simulator.rescale({"work": 2})
    simulator.advance(30)
    assert simulator.is_running


def test_failure_resets_counters_and_is_not_counted_as_rescale():
    simulator = simulate_for(100, build_job_model(), 1000)
    simulator.inject_failure()
    simulator.advance(30)
    assert get_vertices(simulator)["read"].records_in == [0]
    assert (simulator.take_snapshot().failures, simulator.result.rescales) == (1, [])


def test_same_seed_gives_same_snapshots():
    def take_snapshot(seed):
        return simulate_for(
            300, build_job_model({"unevenness": 0.3}, noise=0.1, drift=0.1, seed=seed), 900
        ).take_snapshot()

    assert take_snapshot(1) == take_snapshot(1) != take_snapshot(2)
