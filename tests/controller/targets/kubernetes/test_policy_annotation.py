import pytest

from controller.targets.kubernetes.policy_annotation import parse_policy_annotation
from schemas.config.settings import Settings
from schemas.errors import InputError

SETTINGS_WITH_LIMITS = Settings(
    defaults={"max_cpu": 8, "quiet_hours": [{"from": "09:00", "to": "10:00"}]},
    jobs={"orders": {"max_parallelism": 10, "operators": {"sink": {"pinned": True}}}},
)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("max_cpu: 9", "relax max_cpu"),
        ("max_cpu: null", "relax max_cpu"),
        ("max_memory: 1t", "relax max_memory"),
        ("max_parallelism: 11", "relax max_parallelism"),
        ("{max_parallelism: null, min_parallelism: 2000}", "relax max_parallelism"),
        ("advanced: {resources.memory-scale-up.max: 64g}", "relax advanced"),
        ("quiet_hours: []", "relax quiet_hours"),
        ("operators: {sink: {pinned: false}}", "relax operators"),
        ("jobs: {payments: {mode: autopilot}}", "jobs: unknown key"),
        ("min_parallelism: 11", "should not exceed"),
        ("autopilot", "expected a mapping"),
        ("mode: [", "not valid YAML"),
        pytest.param("#" * 40_000, "shorten it", id="long"),
    ],
)
def test_annotation_is_rejected_when_invalid_or_relaxing_a_limit(text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        parse_policy_annotation(text, "orders", SETTINGS_WITH_LIMITS)


def test_annotation_may_tighten_limits_and_select_a_strategy():
    text = '{"mode": "autopilot", "strategy": "stable", "max_cpu": 4}'
    assert (
        SETTINGS_WITH_LIMITS.resolve_policy(
            "orders", parse_policy_annotation(text, "orders", SETTINGS_WITH_LIMITS)
        ).limits.cpu
        == 4
    )
