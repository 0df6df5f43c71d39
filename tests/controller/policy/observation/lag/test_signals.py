"""Lag and arrival rate estimates, with gauges as inaccurate as those of real connectors."""

import numpy as np
import pytest

from controller.policy.diagnosis.lag import describe_sources
from controller.policy.issuing import decide_and_record
from controller.policy.model import history
from controller.policy.status.lag_status import get_broker_lag
from schemas.messages.snapshot import Snapshot
from schemas.units import HOUR, MINUTE
from tests.controller.policy.observation.lag.connectors import (
    create_harness,
    emulate_broker,
    emulate_kafka,
    get_lag_status,
    mutate_source,
    set_gauges,
)
from tests.support.simulation_harness import (
    COUNTERS,
    SimulationHarness,
    build_source,
    build_vertex,
    find_vertex,
)
from tests.support.snapshot_harness import SnapshotHarness

STEP_TIME_SECONDS = 10 * MINUTE
STRATEGIES = ["predictive", "adaptive", "stable"]


def get_stepped_rate(elapsed_seconds):
    return 2600 if elapsed_seconds < STEP_TIME_SECONDS else 10_400


def scale_pending_records(factor):
    return mutate_source(
        lambda source, _: source.update(pending_records=source["pending_records"] * factor)
    )


MUTATION_FACTORIES = {
    "kafka": emulate_kafka,
    "broker": emulate_broker,
    "zero": lambda harness: set_gauges(pending_records=0),
    "understated": lambda harness: scale_pending_records(0.03),
    "absent": lambda harness: set_gauges(pending_records=None),
}


@pytest.mark.parametrize("gauges", ["kafka", "broker"])
def test_load_step_needs_one_rescale_despite_stale_pending_records(gauges):
    harness = create_harness(4, get_stepped_rate, request_delay="5s", task_manager_startup="0s")
    (change,) = harness.run_for(STEP_TIME_SECONDS + 8 * MINUTE, MUTATION_FACTORIES[gauges](harness))
    assert 11 <= change.parallelism["work"] <= 26
    assert harness.simulator.result.late_minutes == 0


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("gauges", MUTATION_FACTORIES)
def test_saturated_job_catches_up_with_any_gauges(gauges, strategy):
    harness = create_harness(4, get_stepped_rate, strategy)
    changes = harness.run_for(STEP_TIME_SECONDS + 80 * MINUTE, MUTATION_FACTORIES[gauges](harness))
    assert changes[0].parallelism["work"] >= 6
    assert harness.simulator.backlog == 0


@pytest.mark.parametrize("gauges", MUTATION_FACTORIES)
def test_status_is_not_on_time_while_lag_exceeds_max_delay(gauges):
    harness = create_harness(4, get_stepped_rate, policy={"mode": "monitor"})
    mutate_snapshot = MUTATION_FACTORIES[gauges](harness)
    harness.run_for(STEP_TIME_SECONDS, mutate_snapshot)
    assert get_lag_status(harness) == "on_time"
    harness.run_for(100, mutate_snapshot)
    for _ in range(60):
        harness.run_for(10, mutate_snapshot)
        assert harness.simulator.result.lag_seconds > 60
        assert get_lag_status(harness) != "on_time"


def test_event_time_lag_determines_lag_and_arrival_rate():
    harness = create_harness(4, get_stepped_rate, policy={"mode": "monitor"})
    harness.run_for(STEP_TIME_SECONDS + 5 * MINUTE, emulate_kafka(harness, lateness_seconds=0))
    assert harness.state.lag_signal == "event_time_lag"
    assert harness.state.lag_seconds == pytest.approx(harness.simulator.result.lag_seconds, rel=0.2)
    assert harness.state.arrival_rate == pytest.approx(10_400, rel=0.3)


def test_arrival_rate_of_lagging_job_is_estimated_from_two_snapshots():
    harness = create_harness(4, 12_000, policy={"mode": "monitor"})
    harness.simulator.advance(20)
    harness.run_for(20, emulate_kafka(harness))
    assert harness.state.arrival_rate == pytest.approx(12_000, rel=0.25)


def test_producer_lateness_is_excluded_from_lag():
    harness = create_harness(4, get_stepped_rate, policy={"mode": "monitor"})
    mutate_snapshot = emulate_kafka(harness, lateness_seconds=2 * HOUR)
    harness.run_for(STEP_TIME_SECONDS, mutate_snapshot)
    assert (harness.state.lag_seconds, get_lag_status(harness)) == (0, "on_time")
    harness.run_for(3 * MINUTE, mutate_snapshot)
    assert harness.state.lag_seconds == pytest.approx(harness.simulator.result.lag_seconds, rel=0.2)


def test_broker_lag_is_reported_during_restart_until_it_expires():
    harness = create_harness(4, get_stepped_rate, policy={"mode": "monitor"}, downtime="2m")
    mutate_snapshot = emulate_broker(harness)
    harness.run_for(STEP_TIME_SECONDS + MINUTE, mutate_snapshot)
    harness.simulator.inject_failure()
    harness.run_for(40, mutate_snapshot)
    assert get_broker_lag(harness.state) == pytest.approx(harness.simulator.result.lag_seconds)
    harness.run_for(40, mutate_snapshot)
    assert get_broker_lag(harness.state) is None


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_overloaded_job_with_initial_lag_catches_up(strategy):
    harness = create_harness(2, 4000, strategy)
    harness.simulator.advance(5 * MINUTE)
    harness.run_for(30 * MINUTE, emulate_kafka(harness))
    assert harness.simulator.backlog == 0


@pytest.mark.parametrize("gauge", ["event_time_lag_ms", "connector_lag_ms"])
def test_blocked_source_with_frozen_gauge_is_lagging_and_not_in_outage(gauge):
    harness, frozen_values = create_harness(4, 2600, policy={"mode": "monitor"}), {}
    gauge_value = [100, 100] if gauge == "event_time_lag_ms" else 100
    harness.run_for(5 * MINUTE, set_gauges(**{gauge: gauge_value}))

    def block_source(source, _):
        initial_fields = frozen_values.setdefault(
            "start", dict(source, elapsed=harness.simulator.elapsed_seconds)
        )
        source.update({name: initial_fields[name] for name in COUNTERS} | {gauge: gauge_value})
        source["backpressured_ms"] = [
            (harness.simulator.elapsed_seconds - initial_fields["elapsed"]) * 1000
        ] * 2

    harness.run_for(3 * MINUTE, mutate_source(block_source))
    assert get_lag_status(harness) == "late"
    assert not harness.get_reasons("outage")


def test_burst_of_late_records_does_not_mask_next_overload():
    harness = create_harness(4, get_stepped_rate, policy={"mode": "monitor"})
    harness.run_for(STEP_TIME_SECONDS - MINUTE, emulate_kafka(harness))
    harness.run_for(30, emulate_kafka(harness, lateness_seconds=HOUR))
    harness.run_for(4 * MINUTE, emulate_kafka(harness))
    assert harness.state.lag_seconds == pytest.approx(harness.simulator.result.lag_seconds, rel=0.2)


def test_source_without_busy_time_uses_downstream_saturation():
    harness = create_harness(4, get_stepped_rate)
    mutate_snapshot = set_gauges(busy_ms=None, idle_ms=None, pending_records=0)
    harness.run_for(STEP_TIME_SECONDS + 25 * MINUTE, mutate_snapshot)
    assert harness.simulator.backlog == 0


@pytest.mark.parametrize("interval_seconds", [2, 30, 61])
def test_job_scales_up_and_down_at_any_snapshot_interval(interval_seconds):
    harness = create_harness(
        4, lambda elapsed_seconds: 8000 if 600 <= elapsed_seconds < 1800 else 2000
    )
    mutate_snapshot, max_parallelism = emulate_kafka(harness, lateness_seconds=120), 0
    while harness.simulator.elapsed_seconds < 45 * MINUTE:
        harness.simulator.advance(interval_seconds)
        fields = harness.simulator.take_snapshot().model_dump()
        mutate_snapshot(fields)
        snapshot = Snapshot.model_validate(fields)
        decision, harness.state = decide_and_record(
            snapshot, harness.policy, harness.state, snapshot.time.timestamp()
        )
        if decision.action != "hold":
            harness.simulator.rescale(decision.parallelism)
            max_parallelism = max(max_parallelism, decision.parallelism["work"])
    assert harness.parallelism["work"] <= 5 and max_parallelism >= 9
    assert get_lag_status(harness) == "on_time"


def test_job_with_finished_source_is_scaled_up():
    def finish_table_source(snapshot):
        find_vertex(snapshot, "table").update(dict.fromkeys(COUNTERS), finished=True)

    join_vertex = build_vertex("join", 4) | {"inputs": ["read", "table"]}
    vertices = [build_source(), build_source(name="table", traffic_weight=0.01), join_vertex]
    harness = SimulationHarness("predictive", vertices, get_stepped_rate)
    harness.run_for(5 * MINUTE)
    harness.run_for(20 * MINUTE, finish_table_source)
    assert harness.simulator.backlog == 0


def test_snapshot_gap_during_catch_up_is_not_recorded_in_history():
    harness = create_harness(
        4, lambda elapsed_seconds: 6000 if 300 <= elapsed_seconds < 400 else 3000
    )
    harness.applies_changes, mutate_snapshot = False, emulate_kafka(harness)
    harness.run_for(6 * MINUTE, mutate_snapshot)
    harness.simulator.advance(HOUR)
    harness.run_for(3 * MINUTE, mutate_snapshot)
    rates = history.get_series(
        harness.state.history.chunks, harness.state.time - HOUR, harness.state.time
    ).arrival_rates
    assert np.nanmin(rates) == pytest.approx(3000, rel=0.05)


def test_transaction_markers_are_excluded_from_arrival_rate():
    harness = create_harness(4, get_stepped_rate, policy={"mode": "monitor"})
    harness.run_for(STEP_TIME_SECONDS + 3 * MINUTE, emulate_broker(harness, offsets_per_record=2))
    assert harness.state.lag_signal == "broker"
    assert harness.state.arrival_rate == pytest.approx(10_400, rel=0.05)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_connector_lag_triggers_scale_up_at_low_utilization(strategy):
    harness = SimulationHarness(strategy, [build_source(8), build_vertex("work", 8)], 500)
    mutate_snapshot = set_gauges(
        pending_records=None, connector_lag_ms=lambda: 9e5 + harness.simulator.elapsed_seconds * 300
    )
    harness.applies_changes = False
    changes = harness.run_for(HOUR, mutate_snapshot)
    assert get_lag_status(harness) == "late"
    assert changes
    assert all(change.parallelism["read"] > 8 for change in changes)


def test_stale_lag_gauge_of_idle_source_is_ignored():
    harness = create_harness(4, 0)
    harness.run_for(5 * MINUTE, set_gauges(pending_records=None, connector_lag_ms=900_000))
    assert (harness.state.lag_seconds, get_lag_status(harness)) == (0, "on_time")


@pytest.mark.parametrize(("factor", "is_confirmed"), [(1, True), (0.3, False)])
def test_restart_validates_pending_records_gauge(factor, is_confirmed):
    harness = create_harness(4, 2600, downtime="30s")
    harness.run_for(5 * MINUTE, scale_pending_records(factor))
    harness.simulator.inject_failure()
    harness.run_for(MINUTE, scale_pending_records(factor))
    assert harness.state.metrics.backlogs["read"].is_gauge_confirmed == is_confirmed


def test_status_is_unknown_with_one_frozen_subtask():
    harness, frozen_values = create_harness(4, 2600), {}

    def freeze_first_subtask(snapshot):
        vertex = find_vertex(snapshot, "work")
        for name in COUNTERS:
            vertex[name][0] = frozen_values.setdefault(name, vertex[name][0])

    harness.run_for(5 * MINUTE)
    harness.run_for(40, freeze_first_subtask)
    assert get_lag_status(harness) == "unknown"


def test_async_io_vertex_is_sized_by_saturated_throughput():
    def hide_waiting_time(snapshot):
        vertex = find_vertex(snapshot, "work")
        if vertex["busy_ms"]:
            previous_busy_ms = counters.get(snapshot["running_since"], (0, 0))
            clock_ms, busy_growth_ms = (
                vertex["busy_ms"][0] + vertex["idle_ms"][0],
                vertex["busy_ms"][0] - previous_busy_ms[0],
            )
            busy_ms = previous_busy_ms[1] + (
                busy_growth_ms if busy_growth_ms > 9900 else busy_growth_ms / 20
            )
            counters[snapshot["running_since"]] = vertex["busy_ms"][0], busy_ms
            parallelism = vertex["parallelism"]
            vertex.update(
                busy_ms=[busy_ms] * parallelism, idle_ms=[clock_ms - busy_ms] * parallelism
            )

    harness, counters = create_harness(4, get_stepped_rate, request_delay="5s"), {}
    first_change, *_ = harness.run_for(3 * HOUR, hide_waiting_time)
    assert first_change.parallelism["work"] >= 12
    assert 11 <= harness.parallelism["work"] <= 20
    assert harness.simulator.result.late_minutes < 2


def test_estimated_arrival_rates_are_excluded_from_history():
    harness = create_harness(4, get_stepped_rate)
    harness.run_for(STEP_TIME_SECONDS + 15 * MINUTE, emulate_kafka(harness))
    rates = history.get_series(
        harness.state.history.chunks, harness.state.time - 15 * MINUTE, harness.state.time
    ).arrival_rates
    assert np.all(abs(rates - 10_400) < 2000)


def test_network_buffer_delay_counts_as_lag_and_triggers_scale_up():
    """The source reads every record that arrives, and `count` processes a third of them."""
    harness = SnapshotHarness(strategy="predictive", mode="monitor")
    harness.run_for(5 * MINUTE)
    start_time, source = harness.now, harness.vertex_fields["read"]
    harness.rate = 2000
    for _ in range(10):
        record_count = (
            harness._counters["read"][0][0] + 2000 * 10 + 4000 * (harness.now + 10 - start_time)
        )
        source.update(records_in=[record_count], records_out=[record_count])
        harness.run_step()
    assert (harness.state.lag_seconds, get_lag_status(harness)) == (0, "late")
    assert harness.state.metrics.buffer_delay_seconds == pytest.approx(100 * 2 / 3, rel=0.1)
    assert harness.last_decision.advice.size.parallelism["count"] >= 7


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_source_without_lag_signal_is_reported_as_unmeasured(strategy):
    harness = create_harness(4, 2600, strategy)
    harness.run_for(HOUR, set_gauges(pending_records=None, busy_ms=None, idle_ms=None))
    assert not harness.get_reasons("steady")
    assert "read" in harness.get_reasons("unmeasured_source")[-1]
    assert get_lag_status(harness) == "unknown"


@pytest.mark.parametrize(
    ("gauges", "expected_text"),
    [
        ("broker", "end offsets"),
        ("kafka", "event-time lag"),
        ("zero", "pendingRecords"),
        ("absent", "saturation alone"),
    ],
)
def test_diagnosis_reports_lag_signal(gauges, expected_text):
    harness = create_harness(4, 2600)
    harness.run_for(MINUTE, MUTATION_FACTORIES[gauges](harness))
    (finding,) = describe_sources(harness.state)
    assert expected_text in finding.summary
