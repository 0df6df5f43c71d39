import pytest

from schemas.config.policy import Policy
from schemas.units import GIB, HOUR, MINUTE
from tests.support.snapshot_harness import SnapshotHarness, build_resources


def create_overloaded_harness(**policy):
    harness = SnapshotHarness(**policy)
    harness.rate = 1900
    return harness


@pytest.mark.parametrize(
    ("strategy", "expected_limits"),
    [
        ("predictive", (64, 256 * GIB, 1, 1024, MINUTE)),
        ("adaptive", (64, 256 * GIB, 1, 1024, 10 * MINUTE)),
        ("stable", (16, 64 * GIB, 1, 32768, 10 * MINUTE)),
    ],
)
def test_default_limits_depend_on_strategy(strategy, expected_limits):
    assert Policy(strategy=strategy).limits == expected_limits


def test_default_mode_only_recommends():
    assert (Policy().strategy, Policy().max_delay) == ("predictive", MINUTE)
    harness = create_overloaded_harness(mode=Policy().mode)
    assert harness.run_until_change(10 * MINUTE) is None
    assert (harness.last_decision.code, harness.last_decision.advice.code) == ("monitor", "busy")


def test_off_mode_gives_no_recommendation():
    decision = create_overloaded_harness(mode="off").run_for(10 * MINUTE)
    assert (decision.code, decision.advice) == ("off", None)


def test_high_utilization_scales_up_after_6_minutes():
    harness = create_overloaded_harness()
    change = harness.run_until_change(10 * MINUTE)
    assert (change.action, change.code, change.parallelism["count"]) == ("rescale", "busy", 4)
    assert 6 * MINUTE <= harness.elapsed_seconds <= 6.5 * MINUTE


def test_rule_does_not_fire_before_its_duration():
    harness = SnapshotHarness()
    for rate in (1900, 1000, 1900, 1000):
        harness.rate = rate
        assert harness.run_until_change(5 * MINUTE) is None


def test_high_lag_scales_up_with_capacity_for_backlog():
    harness = SnapshotHarness(scale_up={"busy": "off"})
    harness.pending_records = 300_000
    change = harness.run_until_change(10 * MINUTE)
    assert change.code == "delay"
    assert 3 * MINUTE <= harness.elapsed_seconds <= 3.5 * MINUTE
    # Without the backlog, the current two subtasks would suffice.
    assert change.parallelism["count"] * 1000 >= 1000 + 300_000 / (3 * MINUTE)


def test_low_utilization_scales_down_after_24_hours():
    harness = SnapshotHarness(count=4, step=240)
    harness.rate = 200
    change = harness.run_until_change(26 * HOUR)
    assert (change.code, change.parallelism["count"]) == ("idle", 1)
    assert 24 * HOUR <= harness.elapsed_seconds <= 24.2 * HOUR


def test_disabled_rules_do_not_fire():
    harness = create_overloaded_harness(
        scale_up=dict.fromkeys(("delay", "busy", "memory", "gc", "oom"), "off")
    )
    harness.run_for(MINUTE)
    (
        harness.pending_records,
        harness.heap_ratio,
        harness.gc_ratio,
        harness.snapshot_fields["oom_count"],
    ) = (
        1e6,
        0.99,
        0.5,
        1,
    )
    assert harness.run_until_change(15 * MINUTE) is None
    harness = SnapshotHarness(count=4, step=240, scale_down={"busy": "off", "memory": "off"})
    harness.rate, harness.heap_ratio = 200, 0.1
    assert harness.run_until_change(26 * HOUR) is None


@pytest.mark.parametrize("ratio", ["101%", -0.1, 80])
def test_ratio_outside_0_to_100_percent_is_rejected(ratio):
    with pytest.raises(ValueError, match="0 to 100%"):
        Policy(scale_up={"busy": {"above": ratio}})


def test_cooldown_separates_changes():
    harness = create_overloaded_harness(scale_up={"busy": {"for": "1m"}})
    harness.run_until_change(5 * MINUTE)
    harness.rate = 3900
    assert harness.run_for(5 * MINUTE).code == "cooldown"
    assert harness.run_until_change(10 * MINUTE)
    assert 5 * MINUTE <= harness.elapsed_seconds <= 5.5 * MINUTE


def test_restart_interval_separates_redeployments():
    harness = create_overloaded_harness(cooldown=0, scale_up={"busy": {"for": "1m"}})
    harness.snapshot_fields["control"] = {"rescale": "restart"}
    assert "redeploys the job with its state" in harness.run_until_change(5 * MINUTE).reason
    harness.rate = 3900
    assert harness.run_until_change(15 * MINUTE)
    assert harness.elapsed_seconds == 10 * MINUTE


@pytest.mark.parametrize(
    ("policy", "expected_cause"),
    [
        ({"max_cpu": 4}, "max_cpu is 4"),
        ({"max_memory": "16GiB"}, "max_memory is 16 GiB"),
        ({"max_parallelism": 3}, "max_parallelism is 3"),
        ({"operators": {"count": {"max_parallelism": 3}}}, "its max_parallelism is 3"),
    ],
)
def test_scale_up_is_reduced_to_limit_and_names_it(policy, expected_cause):
    change = create_overloaded_harness(**policy).run_until_change(10 * MINUTE)
    assert change.parallelism["count"] == 3
    assert expected_cause in change.reason


def test_flink_max_parallelism_blocks_scale_up():
    harness = create_overloaded_harness()
    harness.vertex_fields["count"] = {"max_parallelism": 2}
    assert "max parallelism in Flink is 2" in harness.run_for(10 * MINUTE).reason
    assert not harness.changes


def test_default_limit_blocks_scale_up_and_configured_limit_scales_down():
    harness = create_overloaded_harness()
    harness.snapshot_fields["resources"] = build_resources(cpu=40)
    assert "max_cpu is 64" in harness.run_for(10 * MINUTE).reason
    assert not harness.changes
    harness.set_policy(max_cpu=64)
    assert harness.run_until_change(MINUTE).parallelism["count"] == 1


def test_min_parallelism_is_enforced():
    assert SnapshotHarness(min_parallelism=2).run_until_change(MINUTE).parallelism == dict.fromkeys(
        ("read", "count", "write"), 2
    )


@pytest.mark.parametrize("strategy", ["adaptive", "stable", "predictive"])
def test_partition_count_bounds_only_sources(strategy):
    harness = SnapshotHarness(strategy=strategy)
    harness.vertex_fields["read"] = {"partitions": 2}
    harness.rate, harness.subtask_capacity["read"], harness.pending_records = 1900, 1900, 900_000
    change = harness.run_until_change(10 * MINUTE)
    assert change.parallelism["read"] == 2 < change.parallelism["count"]


def test_source_parallelism_divides_partition_count():
    harness = SnapshotHarness()
    harness.vertex_fields["read"] = {"partitions": 16}
    harness.restart(read=4)
    harness.subtask_capacity["read"] = 280
    assert harness.run_until_change(10 * MINUTE).parallelism["read"] == 8


def test_pinned_vertex_is_not_rescaled():
    harness = create_overloaded_harness(operators={"count": {"pinned": True}})
    assert "pinned" in harness.run_for(10 * MINUTE).reason
    assert not harness.changes


def test_quiet_hours_defer_change():
    harness = create_overloaded_harness(
        quiet_hours=[{"from": "23:00", "to": "01:30", "timezone": "Europe/Paris"}]
    )
    assert harness.run_for(20 * MINUTE).code == "quiet_hours"
    assert f"{harness.run_until_change(HOUR).time:%H:%M}" == "00:30"


def test_external_change_blocks_scale_down_for_4_hours():
    harness = SnapshotHarness(step=60, scale_down={"busy": {"for": "10m"}})
    harness.run_for(5 * MINUTE)
    harness.restart(count=16)
    assert harness.run_until_change(5 * HOUR).code == "idle"
    assert 4 * HOUR <= harness.elapsed_seconds <= 4 * HOUR + 2 * MINUTE


def test_outage_blocks_scale_down_for_1_hour():
    harness = SnapshotHarness(step=60, scale_down={"busy": {"for": "10m"}})
    harness.run_for(10 * MINUTE)
    harness.rate = 0
    assert harness.run_for(30 * MINUTE).code == "outage"
    assert harness.run_until_change(HOUR)
    assert 30 * MINUTE <= harness.elapsed_seconds <= 33 * MINUTE


def test_failed_change_is_rolled_back_and_not_retried_for_a_day():
    harness = create_overloaded_harness(step=60, cooldown="1h")
    failed_parallelism = harness.run_until_change(10 * MINUTE).parallelism
    harness.snapshot_fields["status"] = "RESTARTING"
    rollback = harness.run_until_change(15 * MINUTE)
    assert (rollback.code, rollback.parallelism["count"]) == ("rollback", 2)
    del harness.snapshot_fields["status"]
    harness.run_for(23 * HOUR)
    assert failed_parallelism not in [change.parallelism for change in harness.changes[1:]]


@pytest.mark.parametrize(
    ("fields", "expected_code", "opt_in_key"),
    [
        ({"checkpoints": "unaligned"}, "unaligned", "allow_unaligned_rescale"),
        ({"checkpoints": "none"}, "state_loss", "allow_state_loss"),
        ({"checkpoint_health": {"completed": 0}}, "state_loss", "allow_state_loss"),
        ({"control": {"stateless": True}}, "state_loss", "allow_state_loss"),
    ],
)
def test_unsafe_change_requires_opt_in(fields, expected_code, opt_in_key):
    harness = create_overloaded_harness()
    harness.snapshot_fields |= fields
    assert harness.run_for(10 * MINUTE).code == expected_code
    assert not harness.changes
    harness.set_policy(**{opt_in_key: True})
    assert harness.run_step().action == "rescale"


def test_cluster_blocker_turns_change_into_recommendation():
    harness = create_overloaded_harness()
    harness.snapshot_fields["control"] = {
        "obstacle": {"code": "other_autoscaler", "reason": "it has one"}
    }
    decision = harness.run_for(10 * MINUTE)
    assert (decision.code, decision.advice.code) == ("other_autoscaler", "busy")
