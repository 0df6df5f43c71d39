import pytest

from schemas.config.plan import Plan
from schemas.config.settings import Settings
from schemas.errors import InputError, validate_model


def build_period(at, repeat="daily", **overrides):
    return {"repeat": repeat, "at": at, "parallelism": 2} | overrides


def build_plan(*periods, **overrides):
    return validate_model(Plan, {"periods": list(periods), **overrides}, "plan")


@pytest.mark.parametrize(
    "periods",
    [
        [build_period("09:00"), build_period("09:30")],
        [build_period("09:00"), build_period("09:00")],
        [build_period("23:50"), build_period("00:15")],
        [build_period("23:50", "weekly", days="sun"), build_period("00:15", "weekly", days="mon")],
        [build_period("09:00", "weekly", days="sat"), build_period("09:10", "monthly", days=13)],
        [build_period("09:00", "monthly", days=29), build_period("09:00", "monthly", days=30)],
        [build_period("23:50", "monthly", days=28), build_period("00:10", "monthly", days=1)],
        [
            build_period("00:10", "once", date="2031-01-07"),
            build_period("23:50", "weekly", days="mon"),
        ],
        [build_period("09:00", "once", date="2031-01-07"), build_period("09:20")],
    ],
)
def test_triggers_within_30_minutes_are_rejected(periods):
    for ordered_periods in (periods, periods[::-1]):
        with pytest.raises(InputError, match="more than 30 min apart"):
            build_plan(*ordered_periods)


@pytest.mark.parametrize(
    "periods",
    [
        [build_period("09:00"), build_period("09:31")],
        [
            build_period("09:00", "weekly", days="mon-fri"),
            build_period("09:00", "weekly", days="sat, sun"),
        ],
        [build_period("23:50", "weekly", days="mon"), build_period("00:15", "weekly", days="mon")],
        [
            build_period("09:00", "monthly", days=[1, "15th"]),
            build_period("09:00", "monthly", days="last"),
        ],
        [
            build_period("09:00", "once", date="2031-01-07"),
            build_period("09:00", "weekly", days="mon"),
        ],
    ],
)
def test_separated_triggers_are_accepted_and_round_trip(periods):
    plan = build_plan(*periods)
    assert plan.timezone == "UTC"
    assert Plan.model_validate(plan.dump_set_fields()) == plan


@pytest.mark.parametrize(
    ("period", "expected_error"),
    [
        (build_period("09:00", "once"), "needs a date"),
        (build_period("09:00", "once", date="01/02/2027"), "ambiguous day and month order"),
        (build_period("09:00", "once", date="26/11/27"), "is not a date"),
        (build_period("09:00", operators={"count": None}), "count: has no value"),
        (build_period("09:00", date="2027-02-01"), "only a period with"),
        (build_period("09:00", "weekly", days=[1]), "needs weekdays"),
        (build_period("09:00", "weekly", days="someday"), "not a day"),
        (build_period("09:00", "monthly"), "needs dates"),
        (build_period("09:00", "monthly", days=32), "1 to 31"),
        (build_period("09:00", days="mon"), "only a weekly or monthly"),
        (build_period("25:00"), "hour"),
        ({"repeat": "daily", "at": "09:00"}, "no resources are given"),
        (build_period("09:00", checkpoint_interval=0), "greater than 0"),
        (build_period("09:00", options={"parallelism.default": 900}), "set `parallelism`"),
        (build_period("09:00", options={"a": "1\nb: 2"}), "one line"),
        (build_period("09:00", state_ttl="1h", options={"table.exec.state.ttl": "2h"}), "keep one"),
        (
            build_period("09:00", task_manager={"cpu": 1}, groups={"g": {"cpu": 1}}),
            "remove task_manager",
        ),
    ],
)
def test_invalid_period_is_rejected_with_its_cause(period, expected_error):
    with pytest.raises(InputError, match=expected_error):
        build_plan(period)


@pytest.mark.parametrize(
    "text", ["2027/11/26", "26.11.2027", "26/11/2027", "11/26/2027", "26 nov 2027", "Nov 26, 2027"]
)
def test_unambiguous_date_is_parsed(text):
    assert str(build_plan(build_period("09:00", "once", date=text)).periods[0].date) == "2027-11-26"


def test_plan_requires_a_period_and_a_valid_timezone():
    with pytest.raises(InputError, match="at least 1"):
        build_plan()
    with pytest.raises(InputError, match="not a time zone"):
        build_plan(build_period("09:00"), timezone="Paris")


@pytest.mark.parametrize(
    ("plan_count", "policy", "expected_error"),
    [
        (21, {}, "20 plans at most"),
        (20, {"mode": "autopilot", "plan": "p0"}, "mutually exclusive"),
        (20, {"mode": "scheduled"}, "needs the name of a plan"),
        (20, {"mode": "scheduled", "plan": "other"}, "no plan named 'other'"),
    ],
)
def test_policy_with_conflicting_plan_settings_is_rejected(plan_count, policy, expected_error):
    plans = {f"p{index}": {"periods": [build_period("09:00")]} for index in range(plan_count)}
    with pytest.raises(InputError, match=expected_error):
        validate_model(Settings, {"jobs": {"orders": policy | {"plans": plans}}}, "settings")
