"""Values marked as from release 1.16.1 are what its Java classes return for the same input."""

import pytest

from controller.simulation.baselines.apache import ApacheScaler
from controller.simulation.baselines.apache_alignment import compute_parallelism
from controller.simulation.baselines.apache_metrics import MetricWindow
from controller.simulation.baselines.apache_options import (
    DOCS_TUNING,
    FAST_TUNING,
    ApacheOptions,
    find_options,
    parse_options,
)
from controller.simulation.runner import run_simulation
from controller.simulation.simulator import Simulator
from schemas.config.job_model import JobModel
from schemas.errors import InputError
from schemas.messages.snapshot import Snapshot, VertexMetrics
from schemas.units import HOUR, MINUTE

KEYED_INPUTS = [{"from": "a", "ship": "HASH"}]


def simulate_rescales(rate, initial_parallelism, duration_seconds, options=(), **work_fields):
    """Return the minute of each rescale, and the new parallelism of the vertex `work`."""
    edge = {"from": "read", "ship": "rebalance"}
    vertices = [
        {"name": "read", "capacity": 1e6},
        {
            "name": "work",
            "capacity": 1000,
            "parallelism": initial_parallelism,
            "inputs": edge,
            **work_fields,
        },
    ]
    instant_rescale = {"request_delay": 0, "task_manager_startup": 0, "downtime": 0, "warm_up": 0}
    model = JobModel.model_validate({"operators": vertices, **instant_rescale})
    simulator = Simulator(model, rate if callable(rate) else lambda _: rate, step_seconds=60)
    result = run_simulation(
        simulator, ApacheScaler(parse_options(dict(options), "test")[0]), duration_seconds
    )
    return [(seconds / MINUTE, parallelism["work"]) for seconds, parallelism in result.rescales]


ALIGNMENT_OPTION = "scaling.parallelism-alignment.mode"
LEGACY_ALIGNMENT_OPTION = "scaling.key-group.partitions.adjust.mode"
ALIGNMENT_CONFIGS = [
    {},
    {ALIGNMENT_OPTION: "EVENLY_SPREAD"},
    {ALIGNMENT_OPTION: "OFF"},
    {LEGACY_ALIGNMENT_OPTION: "EVENLY_SPREAD"},
    {LEGACY_ALIGNMENT_OPTION: "MAXIMIZE_UTILISATION"},
]


@pytest.mark.parametrize(
    ("parallelism", "factor", "max_parallelism", "fields", "expected"),
    [
        (16, 1.5, 128, {"inputs": KEYED_INPUTS}, [26, 32, 24, 32, 26]),
        (16, 1.5, 128, {}, [24, 24, 24, 24, 24]),
        (4, 2.75, 128, {"inputs": KEYED_INPUTS}, [12, 16, 11, 16, 12]),
        (6, 0.8, 36, {"inputs": KEYED_INPUTS}, [6, 6, 5, 6, 6]),
        (7, 1.2, 128, {"partitions": 15}, [15, 15, 9, 15, 15]),
        (20, 0.9, 30, {"partitions": 35}, [18, 18, 18, 18, 18]),
        (80, 1.4, 128, {"partitions": 200}, [112, 112, 112, 100, 100]),
        (22, 1.1, 30, {"partitions": 35}, [25, 25, 25, 22, 22]),
        (4, 5, 128, {"partitions": 12}, [12, 12, 20, 12, 12]),
        (16, 1.5, 128, {"partitions": 12}, [12, 12, 24, 12, 12]),
    ],
)
def test_parallelism_alignment(parallelism, factor, max_parallelism, fields, expected):
    """`expected` is from release 1.16.1, for each of ALIGNMENT_CONFIGS."""
    vertex = VertexMetrics(
        id="b", parallelism=parallelism, max_parallelism=max_parallelism, **{"inputs": []} | fields
    )
    modes = (parse_options(options, "test")[0] for options in ALIGNMENT_CONFIGS)
    assert [compute_parallelism(vertex, factor, mode) for mode in modes] == expected


def test_unknown_alignment_mode_is_balanced_and_overrides_deprecated_option():
    options, (note,) = parse_options(
        {ALIGNMENT_OPTION: "custom", LEGACY_ALIGNMENT_OPTION: "EVENLY_SPREAD"}, "test"
    )
    vertex = VertexMetrics(id="b", parallelism=4, max_parallelism=128, inputs=KEYED_INPUTS)
    assert compute_parallelism(vertex, 2.75, options) == 12
    assert "treated as BALANCED" in note


def build_snapshot(seconds, record_count, capacity, parallelism=1):
    """A source `a` and a keyed vertex `b`, each of which can process `capacity` records/s."""
    busy_ms = record_count / capacity * 1000
    counters = {
        "records_in": record_count / parallelism,
        "records_out": record_count / parallelism,
        "busy_ms": busy_ms,
        "backpressured_ms": 0,
        "idle_ms": seconds * 1000 - busy_ms,
    }
    fields = {name: [value] * parallelism for name, value in counters.items()}
    vertices = [
        {"id": vertex_id, "parallelism": parallelism, "inputs": inputs} | fields
        for vertex_id, inputs in (("a", []), ("b", KEYED_INPUTS))
    ]
    return Snapshot(
        version=1, job="job", time=seconds, running_since=0, status="RUNNING", operators=vertices
    )


@pytest.mark.parametrize(
    ("aggregator", "expected"),
    [("MAX", [6153.846, 5000]), ("MIN", [6153.846, 5000]), ("AVG", [5000, 5000])],
)
def test_capacity_estimate_across_rate_step(aggregator, expected):
    """`expected` is from release 1.16.1, for the source and the other vertex."""
    options = {"stabilization.interval": 0, "metrics.window": "3m"}
    window = MetricWindow(
        parse_options(options | {"metrics.busy-time.aggregator": aggregator}, "test")[0]
    )
    record_count = 0
    for minute, rate in enumerate((1000, 4000, 4000, 4000), start=1):
        record_count += rate * MINUTE
        vertices = window.add_snapshot(build_snapshot(minute * MINUTE, record_count, 5000))
    assert [vertex.processing_rate for vertex in vertices.values()] == pytest.approx(expected)


@pytest.mark.parametrize(("external_rate_limit", "expected"), [(4300, [8]), (4500, [8, 16])])
def test_effectiveness_is_evaluated_against_aligned_parallelism(external_rate_limit, expected):
    """`expected` is from release 1.16.1: a step from 4 to 8 should add 4,000 records/s."""
    options = {
        "scaling.effectiveness.detection.enabled": True,
        ALIGNMENT_OPTION: "EVENLY_SPREAD",
        "catch-up.duration": 0,
        "utilization.target": 1,
    }
    keyed_fields = {"inputs": {"from": "read", "ship": "hash"}, "max_parallelism": 128}
    rescales = simulate_rescales(
        5000, 4, 50 * MINUTE, options, outside_cap=external_rate_limit, **keyed_fields
    )
    assert [parallelism for _, parallelism in rescales] == expected


@pytest.mark.parametrize("rate", [3800, 9900])
def test_defaults_hold_between_37_and_100_percent_utilization(rate):
    assert simulate_rescales(rate, 10, 3 * HOUR) == []


def test_defaults_scale_down_after_80_minutes_to_63_percent_utilization():
    assert simulate_rescales(37_000, 100, 3 * HOUR) == [(80, 60)]


def test_scale_down_is_limited_to_60_percent_per_step():
    assert simulate_rescales(1000, 100, 170 * MINUTE) == [(80, 40), (160, 16)]


def test_defaults_wait_20_minutes_and_then_size_for_backlog():
    # 4,000 / 0.7 + 3.6 million / 30 min + 4,000 * 5 / 30 = 8,381 records/s
    assert simulate_rescales(4000, 1, 30 * MINUTE) == [(20, 9)]


def test_docs_tuning_scales_up_after_6_minutes():
    assert simulate_rescales(4000, 1, 10 * MINUTE, DOCS_TUNING) == [(6, 12)]


def test_fast_tuning_scales_up_within_2_minutes():
    ((minute, _), *_) = simulate_rescales(4000, 1, 3 * MINUTE, {"tuning": "fast"})
    assert 1.5 <= minute <= 2


def test_options_override_named_tuning():
    options, notes = parse_options({"target.utilization": 0.5, "tuning": "fast"}, "test")
    assert options == ApacheOptions.model_validate(FAST_TUNING | {"utilization.target": 0.5})
    assert notes == []
    with pytest.raises(InputError, match="tuning=slow is unknown; use docs or fast"):
        parse_options({"tuning": "slow"}, "test")


def test_delayed_scale_down_uses_max_recommendation_of_interval():
    def get_rate(seconds):
        return 3000 if 30 * MINUTE <= seconds < 60 * MINUTE else 1000

    assert simulate_rescales(get_rate, 10, 90 * MINUTE) == [(80, 5)]


def test_external_bottleneck_causes_repeated_scale_ups_unless_detection_is_enabled():
    assert len(simulate_rescales(6000, 6, 70 * MINUTE, outside_cap=5000)) == 3
    detection_options = {"scaling.effectiveness.detection.enabled": "true"}
    assert len(simulate_rescales(6000, 6, 70 * MINUTE, detection_options, outside_cap=5000)) == 1


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"vertex.exclude.ids": "other;work"}, []),
        ({"quota.cpu": 8}, []),
        ({"vertex.max-parallelism": 5}, [(20, 5)]),
        ({"scale-up.max-factor": "1.0"}, [(20, 2)]),
        ({"excluded.periods": "00:10:00-00:24:30"}, [(25, 9)]),
        ({"metrics.busy-time.aggregator": "AVG"}, [(20, 9)]),
    ],
)
def test_options_constrain_rescale(options, expected):
    assert simulate_rescales(4000, 1, 30 * MINUTE, options) == expected


def test_options_are_found_by_prefix_and_alias():
    configuration = {
        "job": {"autoscaler": {"metrics.window": "3 min"}},
        "kubernetes.operator.job.autoscaler.target.utilization": "0.5",
        "kubernetes.operator.reconcile.interval": "15 s",
        "job.autoscaler.restart.time": 90000,
        "parallelism.default": 2,
    }
    options, notes = parse_options(dict(find_options({"spec": {"flink": configuration}})), "test")
    assert (options.metrics_window, options.target_utilization, options.control_loop_interval) == (
        180,
        0.5,
        15,
    )
    assert (options.restart_time, options.utilization_bounds, notes) == (90, (0.2, 0.8), [])


def test_ignored_options_are_reported():
    raw_options = {
        "metric.window": "1m",
        "memory.tuning.enabled": True,
        "excluded.periods": "* * 9 * *",
    }
    unknown_note, unmodelled_note, cron_note = parse_options(raw_options, "test")[1]
    assert "metric.window is unknown" in unknown_note and "mean metrics.window?" in unknown_note
    assert "memory.tuning.enabled is not modelled" in unmodelled_note
    assert "not cron" in cron_note
    with pytest.raises(InputError, match=r"metrics\.window: 'soon' is not a duration"):
        parse_options({"metrics.window": "soon"}, "test")
