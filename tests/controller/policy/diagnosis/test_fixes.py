"""Each fix matches its cause. Fixes that change the job graph are in test_fixes_on_flink.py."""

import pytest

from controller.policy.diagnosis.diagnose import collect_findings
from controller.policy.sizing.fixes import MINI_BATCH_OPTIONS, SEPARATE_CHAINS_OPTION
from schemas.units import MINUTE
from tests.support.snapshot_harness import SnapshotHarness, to_datetime

DEBLOAT_OPTION = "taskmanager.network.memory.buffer-debloat.enabled"
SCHEDULER_PREFIX = "jobmanager.adaptive-scheduler."
CHAINED_COMMITTER_NAME = "StreamingFileWriter -> PartitionCommitter -> end: Writer"


def get_fixes(harness):
    harness.run_for(2 * MINUTE)
    return {finding.code: finding.fix for finding in collect_findings(harness.context)}


def build_saturated_job(parallelism=2, **policy):
    harness = SnapshotHarness(count=parallelism, **{"mode": "monitor"} | policy)
    harness.rate, harness.applies_changes = 1950, False
    harness.run_step()
    return harness


def build_skewed_job(vertex_id, **policy):
    harness = SnapshotHarness(mode="monitor", **policy)
    harness.restart(**{vertex_id: 4})
    harness.hot_key_share[vertex_id], harness.subtask_capacity[vertex_id] = 0.8, 850
    return harness


def set_ship_strategy(harness, ship_strategy):
    harness.vertex_fields["count"]["inputs"] = [{"from": "read", "ship": ship_strategy}]


PERIOD = {"repeat": "daily", "at": "09:00", "parallelism": 2}
PLAN_POLICY = {"plan": "day", "plans": {"day": {"periods": [PERIOD]}}}


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ({}, "set the job's mode to autopilot"),
        ({"mode": "autopilot"}, "scales it up automatically"),
        ({"mode": "scheduled"} | PLAN_POLICY, "in the plan day"),
    ],
)
def test_bottleneck_fix_depends_on_mode(policy, expected):
    assert expected in get_fixes(build_saturated_job(**policy))["bottleneck"]


@pytest.mark.parametrize(
    ("policy", "fields", "code"),
    [
        ({"max_parallelism": 2}, {}, "limit"),
        ({"max_cpu": 3}, {}, "limit"),
        ({}, {"free_slots": 0}, "no_slots"),
        ({}, {"checkpoints": "none"}, "state_loss"),
        ({}, {"checkpoints": "unaligned"}, "unaligned"),
    ],
)
def test_blocked_bottleneck_refers_to_blocker(policy, fields, code):
    harness = build_saturated_job(**policy)
    harness.snapshot_fields |= fields
    fixes = get_fixes(harness)
    assert f"`{code}` finding" in fixes["bottleneck"]
    assert "parallelism" not in fixes["bottleneck"]
    assert code in fixes


@pytest.mark.parametrize(
    ("limited_policy", "expected", "fixed_policy"),
    [
        ({"max_parallelism": 2}, "Raise `max_parallelism`.", {"max_parallelism": 4}),
        (
            {"strategy": "stable", "advanced": {"parallelism.scale.max": 2}},
            "Raise `parallelism.scale.max`.",
            {"strategy": "stable", "advanced": {"parallelism.scale.max": 4}},
        ),
        (
            {"operators": {"count": {"max_parallelism": 2}}},
            'Raise `max_parallelism` of "count"',
            {"operators": {"count": {"max_parallelism": 4}}},
        ),
        ({"operators": {"count": {"pinned": True}}}, 'Remove `pinned` from "count"', {}),
        ({"max_cpu": 3}, "Raise that limit", {"max_cpu": 8}),
    ],
)
def test_applying_limit_fix_allows_scale_up(limited_policy, expected, fixed_policy):
    harness = build_saturated_job(mode="autopilot", **limited_policy)
    assert harness.run_until_change(10 * MINUTE) is None
    assert expected in get_fixes(harness)["limit"]
    harness.set_policy(**fixed_policy)
    assert harness.run_until_change(MINUTE).parallelism["count"] > 2


def test_flink_max_parallelism_takes_precedence_over_equal_limit():
    harness = build_saturated_job(max_parallelism=2)
    harness.vertex_fields["count"]["max_parallelism"] = 2
    assert "`pipeline.max-parallelism`" in get_fixes(harness)["limit"]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"name": "GroupAggregate[3]", "max_parallelism": 1}, "mini-batch.allow-latency"),
        ({"name": "Rank[3]", "max_parallelism": 1}, "PARTITION BY"),
        ({"name": "PartitionCommitter -> end: Writer", "max_parallelism": 1}, "larger files"),
        ({"name": "files: CompactorCoordinator"}, "larger files"),
        ({"name": CHAINED_COMMITTER_NAME}, f"`{SEPARATE_CHAINS_OPTION}: false`"),
    ],
)
def test_non_parallel_fix_does_not_recommend_raising_limit(fields, expected):
    harness = build_saturated_job(parallelism=1, max_parallelism=1)
    harness.vertex_fields["count"] |= fields
    harness.snapshot_fields["free_slots"] = 0
    fixes = get_fixes(harness)
    assert expected in fixes["non_parallel"]
    assert "limit" not in fixes
    assert "before the load increases" in fixes["no_slots"]


def test_chained_committer_is_reported_at_low_utilization():
    harness = SnapshotHarness(mode="monitor")
    harness.vertex_fields["write"]["name"] = CHAINED_COMMITTER_NAME
    assert "savepoint does not restore" in get_fixes(harness)["non_parallel"]


def test_shuffle_is_recommended_after_non_parallel_producer():
    harness = build_saturated_job(parallelism=1)
    harness.vertex_fields["read"]["max_parallelism"] = 1
    set_ship_strategy(harness, "FORWARD")
    assert "Replace the FORWARD edge" in get_fixes(harness)["non_parallel"]


def test_shuffle_is_recommended_after_partition_limited_source():
    harness = build_saturated_job(parallelism=1)
    harness.vertex_fields["read"]["partitions"] = 1
    set_ship_strategy(harness, "FORWARD")
    fix = get_fixes(harness)["partitions"]
    assert "`rebalance()`" in fix
    assert "chaining" not in fix.lower()


@pytest.mark.parametrize(("vertex_id", "code"), [("count", "skew"), ("read", "uneven_partitions")])
@pytest.mark.parametrize("policy", [{"max_parallelism": 4}, {"max_cpu": 5}])
def test_skew_produces_no_limit_finding(vertex_id, code, policy):
    assert get_fixes(build_skewed_job(vertex_id, **policy)).keys() == {code}


@pytest.mark.parametrize(
    ("name", "ship_strategy", "expected"),
    [
        ("GlobalGroupAggregate[4]", "HASH", "distinct-agg.split"),
        ("Join[4]", "HASH", "add a salt"),
        ("Writer", "CUSTOM", "bucket key"),
        ("map", "REBALANCE", "check the TaskManager"),
        ("map", "RESCALE", "`rebalance()`"),
    ],
)
def test_skew_fix_depends_on_vertex_and_ship_strategy(name, ship_strategy, expected):
    harness = build_skewed_job("count")
    harness.vertex_fields["count"]["name"] = name
    set_ship_strategy(harness, ship_strategy)
    fix = get_fixes(harness)["skew"]
    assert expected in fix
    assert "mini-batch" not in fix


def test_mini_batch_fix_lists_all_required_options():
    harness = build_skewed_job("count")
    harness.vertex_fields["count"]["name"] = "GroupAggregate[4] -> Calc[5]"
    fix = get_fixes(harness)["skew"]
    assert all(key in fix for key in MINI_BATCH_OPTIONS)


@pytest.mark.parametrize(
    ("rates", "expected"), [((1500, 50, 50), "uneven_partitions"), ((600, 500, 500), "bottleneck")]
)
def test_hot_partition_is_detected_at_parallelism_one(rates, expected):
    harness = SnapshotHarness(mode="monitor")
    partitions = [
        {"topic": "t", "partition": index, "arrival_rate": rate} for index, rate in enumerate(rates)
    ]
    harness.vertex_fields["read"]["broker_lag"] = {
        "time": to_datetime(harness.now),
        "partitions": partitions,
    }
    harness.subtask_capacity["read"] = 1000
    assert get_fixes(harness).keys() - {"delay", "missing_metrics"} == {expected}


def test_recommended_divisors_are_within_limits():
    harness = SnapshotHarness(mode="monitor", max_parallelism=7)
    harness.restart(read=6)
    assert get_fixes(harness)["uneven_partitions"].endswith("such as 2 or 4.")


@pytest.mark.parametrize("value", ["true", "false"])
def test_debloating_is_recommended_only_if_disabled(value):
    harness = SnapshotHarness(mode="monitor")
    harness.snapshot_fields |= {
        "options": {DEBLOAT_OPTION: value},
        "checkpoint_health": {"failures_in_a_row": 2},
    }
    assert (DEBLOAT_OPTION in get_fixes(harness)["checkpoints"]) == (value == "false")


@pytest.mark.parametrize("value", [None, "true", "false"])
def test_minimal_task_managers_are_recommended_only_if_disabled(value):
    harness, key = SnapshotHarness(mode="monitor"), f"{SCHEDULER_PREFIX}prefer-minimal-taskmanagers"
    harness.snapshot_fields |= {
        "options": {key: value} if value else {},
        "task_managers": [{}, {}, {}],
    }
    assert (key in get_fixes(harness)["spread_out"]) == (value == "false")


def test_overridden_deprecated_cooldown_is_not_reported():
    harness = SnapshotHarness(mode="monitor")
    harness.snapshot_fields["options"] = {
        DEBLOAT_OPTION: "true",
        f"{SCHEDULER_PREFIX}scaling-interval.min": "5 min",
        f"{SCHEDULER_PREFIX}executing.cooldown-after-rescaling": "30s",
    }
    assert get_fixes(harness) == {}


@pytest.mark.parametrize(
    ("status", "expected"),
    [("CREATED", "add TaskManagers"), ("RESTARTING", "Exceptions"), ("CANCELED", "Submit")],
)
def test_not_running_fix_depends_on_job_status(status, expected):
    harness = SnapshotHarness(mode="monitor")
    harness.snapshot_fields["status"] = status
    assert expected in get_fixes(harness)["not_running"]
