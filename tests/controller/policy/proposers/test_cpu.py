import pytest

from schemas.units import MINUTE
from tests.support.task_manager_harness import TaskManagerHarness


def build_saturated_job(**policy):
    """Both TaskManagers are saturated, and `max_parallelism` allows no third."""
    harness = TaskManagerHarness(parallelism=2, **{"max_parallelism": 2} | policy)
    harness.cpu_seconds_per_record, harness.rate, harness.backlog_growth_rate = 0.002, 970, 530
    return harness


@pytest.mark.parametrize("strategy", ["predictive", "adaptive", "stable"])
def test_cpu_is_doubled_if_more_task_managers_cannot_help(strategy):
    harness = build_saturated_job(strategy=strategy)
    change = harness.run_until_change(10 * MINUTE)
    assert (change.action, change.code) == ("resize", "cpu")
    assert change.resources.task_manager.cpu == 2
    assert change.parallelism == {"read": 2, "count": 2, "write": 2}
    assert harness.elapsed_seconds >= 2 * MINUTE


@pytest.mark.parametrize("strategy", ["predictive", "adaptive", "stable"])
def test_more_task_managers_are_preferred_to_more_cpu(strategy):
    harness = build_saturated_job(strategy=strategy, max_parallelism=32)
    change = harness.run_until_change(10 * MINUTE)
    assert change.action == "rescale"
    assert change.parallelism["count"] >= 4


@pytest.mark.parametrize("policy", [{"shape": {"max_cpu": 1.5}}, {"max_cpu": 4}])
def test_cpu_increase_stops_at_limit(policy):
    change = build_saturated_job(**policy).run_until_change(10 * MINUTE)
    assert change.resources.task_manager.cpu == 1.5


@pytest.mark.parametrize(
    "policy",
    [
        {"shape": "off"},
        {"shape": {"max_cpu": 1}},
        {"max_cpu": 3},
        {"mode": "monitor"},
        {"quiet_hours": [{"from": "00:00", "to": "01:00"}]},
    ],
)
def test_policy_prevents_cpu_increase(policy):
    assert build_saturated_job(**policy).run_until_change(10 * MINUTE) is None


@pytest.mark.parametrize(
    "attributes",
    [
        pytest.param({"backlog_growth_rate": 0}, id="no lag"),
        pytest.param({"task_manager_fields": {"cpu_limit": 0.9}}, id="limited by the node"),
        pytest.param({"gc_ratio": 0.5}, id="saturated by GC"),
    ],
)
def test_cpu_is_not_increased_where_it_would_not_help(attributes):
    harness = build_saturated_job(scale_up={"gc": "off"})
    vars(harness).update(attributes)
    assert harness.run_until_change(10 * MINUTE) is None


def test_cpu_increase_is_recommended_where_cluster_cannot_be_resized():
    harness = build_saturated_job()
    harness.snapshot_fields["control"] = {"resize": False}
    decision = harness.run_for(10 * MINUTE)
    assert (decision.code, decision.advice.code) == ("cannot_resize", "cpu")
    assert "`kubernetes.taskmanager.cpu.amount: 2`" in decision.reason


def test_failed_cpu_increase_is_not_retried_during_backoff():
    harness = build_saturated_job()
    harness.applies_changes = False
    harness.report_outcome("failed", harness.run_until_change(10 * MINUTE))
    assert harness.run_until_change(50 * MINUTE) is None
    assert harness.run_until_change(15 * MINUTE).code == "cpu"
