"""Loading settings from a file, the environment and command-line options."""

import pytest

from autopilot.settings_loader import load_settings
from schemas.errors import InputError

SETTINGS_YAML = """\
flink: [{url: "http://localhost:8081"}]
defaults:
  mode: off
  scale_up: {busy: {above: 70%}, delay: off}
jobs:
  orders:
    mode: autopilot
    scale_up: {busy: {for: 2 min}}
"""


@pytest.fixture
def write_file(tmp_path):
    def write(text, encoding="utf-8"):
        path = tmp_path / "file"
        path.write_bytes(text.encode(encoding))
        return path

    return write


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_job_policy_is_merged_over_the_defaults(write_file, encoding):
    settings = load_settings(write_file(SETTINGS_YAML.replace("\n", "\r\n"), encoding))
    rules = settings.resolve_policy("orders").scale_up
    assert (rules.busy.above, rules.busy.duration, rules.delay) == (0.7, 120, None)
    assert settings.resolve_policy("another").mode == "off"


def test_environment_overrides_the_file(write_file, monkeypatch):
    monkeypatch.setenv("AUTOPILOT_DEFAULTS__MAX_DELAY", "5m")
    monkeypatch.setenv("AUTOPILOT_SERVICE_HOST", "set by Kubernetes")
    defaults = load_settings(write_file(SETTINGS_YAML)).defaults
    assert (defaults.max_delay, defaults.mode) == (300, "off")


def test_environment_and_options_override_any_spelling_of_a_key(write_file, monkeypatch):
    monkeypatch.setenv("AUTOPILOT_JOBS__PAY_EU__SCALE_UP__BUSY__FOR", "9m")
    monkeypatch.setenv("AUTOPILOT_REDIS__PREFIX", "new")
    path = write_file(
        "data-dir: /old\nRedis: {URL: 'redis://localhost', Prefix: old}\n"
        "jobs: {pay_eu: {scale-up: {Busy: {For: 1m, above: 70%}}}, pay-eu: {max-delay: 3m}}"
    )
    settings = load_settings(path, {"data_dir": "/new"})
    rule = settings.resolve_policy("pay_eu").scale_up.busy
    assert (rule.above, rule.duration) == (0.7, 540)
    assert (str(settings.data_dir), settings.redis.prefix) == ("/new", "new")
    assert settings.resolve_policy("pay-eu").dump_set_fields() == {"max_delay": "3m"}


def test_quiet_hours_may_end_at_24_00(write_file):
    settings = load_settings(write_file("defaults: {quiet_hours: [{from: 18:00, to: 24:00}]}"))
    assert settings.defaults.quiet_hours[0].dump_set_fields() == {"from": "18:00", "to": "00:00"}


def test_unambiguous_decimal_points_are_accepted(write_file):
    defaults = load_settings(
        write_file("defaults: {max_parallelism: 8.0, max_cpu: 1.125}")
    ).defaults
    assert (defaults.max_parallelism, defaults.max_cpu) == (8, 1.125)


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("defaults:\n\tmode: off", "line 2.*tabs"),
        ("interval:\xa010s\nredis: {}", "no-break spaces"),
        ("redis: {url: hunter2}\nredis: {}", r"line 2.*duplicate key \"redis\"$"),
        ("[" * 100, "nested"),
        ("version: '1'", "version: should be 1, without quotes"),
        ("fleet:\n  max_jobs: 12.000", "line 2: 12.000 is ambiguous; write 12000 or 12"),
        ("defaults: {max_parallelism: '2.000'}", "max_parallelism: 2.000 is ambiguous"),
        ("defaults: {max-delay: 1m, max_delay: 2m}", "max_delay is set twice"),
        ("defaults: {quiet_hours: [{from: 24:00, to: 06:00}]}", "from: 24:00 can only end"),
        ("defaults: {quiet_hours: [{from: 18:00, to: 24:30}]}", "to: hour must be"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40)),
            "aliases",
        ),
        ("flink: [a, b]\njobs: {orders: {mode: autopilot}}", "ambiguous.*a/orders"),
        ("defaults: {min_parallelism: 8}\njobs: {a: {max_parallelism: 4}}", "jobs.a.min_par"),
    ],
)
def test_invalid_file_is_rejected_with_its_cause(write_file, text, expected_error):
    with pytest.raises(InputError, match=expected_error):
        load_settings(write_file(text))
