import pytest

from controller.policy.context import DecisionContext
from controller.policy.diagnosis.diagnose import collect_findings
from controller.policy.model.inputs import DecisionInputs
from controller.simulation.autopilot import AutopilotScaler
from controller.simulation.runner import run_simulation
from controller.simulation.simulator import Simulator
from schemas.config.job_model import JobModel
from schemas.config.policy import Policy
from schemas.units import MINUTE
from tests.support.snapshot_harness import SnapshotHarness

DEBLOAT_OPTIONS = {"taskmanager.network.memory.buffer-debloat.enabled": "true"}
SCHEDULER_PREFIX = "jobmanager.adaptive-scheduler."


def run_diagnosis(harness):
    harness.run_for(2 * MINUTE)
    findings = collect_findings(harness.context)
    assert all(finding.evidence and finding.fix for finding in findings)
    return [(finding.severity, finding.code, finding.operator) for finding in findings]


def start_monitored_job(**policy):
    harness = SnapshotHarness(mode="monitor", **policy)
    harness.run_step()
    return harness


def test_healthy_job_has_no_findings():
    harness = start_monitored_job()
    harness.snapshot_fields["options"] = DEBLOAT_OPTIONS
    assert run_diagnosis(harness) == []


@pytest.mark.parametrize(
    ("fields", "severity", "code"),
    [
        ({"oom_count": 1}, "critical", "oom"),
        ({"failures": 3}, "critical", "restart_loop"),
        ({"status": "RESTARTING"}, "critical", "not_running"),
        ({"checkpoint_health": {"failures_in_a_row": 2}}, "critical", "checkpoints"),
        ({"checkpoint_health": {"duration_ms": 4e5, "timeout_ms": 6e5}}, "warning", "checkpoints"),
        ({"checkpoints": "none"}, "warning", "state_loss"),
        ({"checkpoints": "unaligned"}, "info", "unaligned"),
        ({"free_slots": 0}, "info", "no_slots"),
        ({"options": {}}, "info", "slow_rescale"),
        (
            {"options": DEBLOAT_OPTIONS | {f"{SCHEDULER_PREFIX}scaling-interval.min": "5 min"}},
            "info",
            "slow_rescale",
        ),
        (
            {"options": DEBLOAT_OPTIONS | {f"{SCHEDULER_PREFIX}rescale-trigger.max-delay": "0"}},
            "warning",
            "slow_rescale",
        ),
        ({"options": DEBLOAT_OPTIONS, "task_managers": [{}, {}, {}]}, "info", "spread_out"),
    ],
)
def test_snapshot_field_produces_finding(fields, severity, code):
    harness = start_monitored_job()
    harness.snapshot_fields |= fields
    assert run_diagnosis(harness) == [(severity, code, None)]


@pytest.mark.parametrize(
    ("attribute", "value", "code"),
    [("gc_ratio", 0.4, "gc"), ("job_manager_gc_ratio", 0.4, "gc"), ("heap_ratio", 0.99, "memory")],
)
def test_memory_pressure_finding_recommends_process_size(attribute, value, code):
    harness = start_monitored_job()
    setattr(harness, attribute, value)
    assert run_diagnosis(harness) == [("warning", code, None)]
    assert "process.size` to 6144m" in collect_findings(harness.context)[0].fix


def test_vertex_saturated_by_gc_is_not_reported_as_bottleneck():
    harness = start_monitored_job()
    harness.gc_ratio, harness.subtask_capacity["count"] = 0.5, 500
    assert run_diagnosis(harness) == [("warning", "gc", None)]


@pytest.mark.parametrize(
    ("vertex_name", "code"), [("count", "skew"), ("read", "uneven_partitions")]
)
def test_skew_finding_names_vertex(vertex_name, code):
    harness = start_monitored_job()
    harness.restart(**{vertex_name: 4})
    harness.hot_key_share[vertex_name], harness.subtask_capacity[vertex_name] = 0.8, 850
    assert run_diagnosis(harness) == [("warning", code, vertex_name)]


def test_parallelism_that_does_not_divide_partition_count_is_reported():
    harness = start_monitored_job()
    harness.restart(read=6)
    assert run_diagnosis(harness) == [("info", "uneven_partitions", "read")]


def test_too_few_partitions_are_critical_when_lag_exceeds_max_delay():
    harness = start_monitored_job()
    harness.vertex_fields["read"], harness.pending_records = {"partitions": 1}, 300_000
    assert run_diagnosis(harness) == [
        ("critical", "partitions", "read"),
        ("critical", "delay", None),
    ]


@pytest.mark.parametrize(
    ("policy", "fields", "expected"),
    [
        ({"max_parallelism": 2}, {}, ("limit", "count")),
        ({"max_cpu": 3}, {}, ("limit", None)),
        ({}, {"free_slots": 0}, ("no_slots", None)),
    ],
)
def test_limit_that_blocks_scale_up_is_reported(policy, fields, expected):
    harness = start_monitored_job(**policy)
    harness.rate = 1950
    harness.snapshot_fields |= fields
    assert run_diagnosis(harness) == [("warning", "bottleneck", "count"), ("warning", *expected)]


def test_bounds_for_unknown_vertex_are_reported():
    harness = start_monitored_job(operators={"count": {"pinned": True}, "wirte": {"pinned": True}})
    assert run_diagnosis(harness) == [("warning", "unknown_operator", None)]
    assert collect_findings(harness.context)[0].evidence == "The job has no vertex 'wirte'."


def test_missing_and_stale_metrics_are_reported():
    harness = start_monitored_job()
    harness.vertex_fields["count"] = {"busy_ms": None}
    assert run_diagnosis(harness) == [("warning", "missing_metrics", None)]
    harness.now += 10 * MINUTE
    assert collect_findings(harness.context)[0].code == "silent"


@pytest.mark.parametrize(
    ("mode", "vertex_name", "fault", "code"),
    [
        ("monitor", "write", {"outside_cap": 1500}, "slow_sink"),
        ("autopilot", "write", {"outside_cap": 1500}, "slow_sink"),
        ("monitor", "count", {"hot_key": 0.7}, "skew"),
        ("autopilot", "count", {"hot_key": 0.7}, "skew"),
        ("autopilot", "count", {"outside_cap": 1500}, "no_gain"),
    ],
)
def test_simulated_fault_is_diagnosed_with_code_and_vertex(mode, vertex_name, fault, code):
    vertex_fields = {
        "read": {"capacity": 9000},
        "count": {"capacity": 1000, "inputs": "read", "parallelism": 4},
        "write": {"capacity": 2000, "inputs": [{"from": "count", "ship": "rebalance"}]},
    }
    vertex_fields[vertex_name] |= fault
    model = JobModel(operators=[{"name": name, **fields} for name, fields in vertex_fields.items()])
    simulator = Simulator(model, lambda _: 2000)
    scaler = AutopilotScaler("job", Policy(mode=mode, strategy="adaptive"))
    run_simulation(simulator, scaler, 40 * MINUTE)
    context = DecisionContext(
        simulator.take_snapshot(), scaler.policy, scaler.state, scaler.state.time, DecisionInputs()
    )
    finding = collect_findings(context)[0]
    assert (finding.severity, finding.code, finding.operator) == ("critical", code, vertex_name)
    assert ("A scale-up was ineffective" in finding.evidence) == (
        mode == "autopilot" and code != "skew"
    )


def test_summary_has_shortened_vertex_name_and_operator_field_has_full_name():
    name = " -> ".join(["Parse[1]", *(f"Calc[{index}]" for index in range(2, 12)), "Count[12]"])
    harness = start_monitored_job()
    harness.rate, harness.vertex_fields["count"] = 1950, {"name": name}
    assert run_diagnosis(harness) == [("warning", "bottleneck", name)]
    (finding,) = collect_findings(harness.context)
    assert finding.summary == 'Vertex "Parse[1] -> ... -> Count[12]" is the bottleneck'


@pytest.mark.parametrize(
    ("code", "expected_evidence"),
    [
        ("default_scheduler", "Flink's default scheduler cannot rescale a job."),
        ("custom_code", "The cluster reports `custom_code`."),
    ],
)
def test_cluster_blocker_is_reported_with_its_whole_reason(code, expected_evidence):
    reason = "Release 1.17 is too old; see its log. Upgrade Flink."
    harness = start_monitored_job()
    harness.snapshot_fields["control"] = {"obstacle": {"code": code, "reason": reason}}
    assert run_diagnosis(harness) == [("warning", code, None)]
    (finding,) = collect_findings(harness.context)
    assert (finding.evidence, finding.fix) == (expected_evidence, reason)
