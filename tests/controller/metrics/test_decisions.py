"""A simulated job's metrics, through each wire format, lead to the same decision as REST."""

import random
from collections import defaultdict
from functools import cache, partial

import pytest

from benchmarks import shippers
from controller.metrics.decoder import decode_message
from controller.metrics.samples import encode_batch, parse_batch
from controller.metrics.snapshots.builder import SnapshotBuilder
from controller.policy.issuing import decide_and_record
from controller.policy.model.job_state import JobState
from controller.simulation.simulator import Simulator
from schemas.config.job_model import JobModel
from schemas.config.policy import Policy
from schemas.messages.snapshot import JvmMetrics, parse_snapshot

TASK_MANAGER_IDS = ["tm-1", "tm-2", "tm-3"]
VERTICES = [
    {"name": "source", "capacity": 2000, "parallelism": 1},
    {"name": "count", "capacity": 250, "inputs": ["source"], "parallelism": 4},
]
POLICY = Policy.model_validate(
    {
        "mode": "autopilot",
        "strategy": "adaptive",
        "scale_down": {"busy": {"below": 0.2, "for": "6m"}},
    }
)
DURATION_SECONDS = 20 * 60
STEP_SECONDS = 5


def build_per_metric_encoder(encode_metric, **options):
    return lambda metrics: [encode_metric(metric, **options) for metric in metrics]


def encode_telegraf_batch(metrics):
    return [b'{"metrics":[%s]}' % b",".join(map(shippers.encode_telegraf_json, metrics))]


SCRAPE_ENCODERS = {
    "adapter": build_per_metric_encoder(shippers.encode_prometheus_adapter),
    "telegraf line 1": build_per_metric_encoder(shippers.encode_telegraf_line),
    "telegraf line 2": build_per_metric_encoder(shippers.encode_telegraf_line, version=2),
    "telegraf json 1": build_per_metric_encoder(shippers.encode_telegraf_json),
    "telegraf json 2 in ms": build_per_metric_encoder(
        shippers.encode_telegraf_json, version=2, per_second=1000
    ),
    "telegraf batch": encode_telegraf_batch,
    "vector": build_per_metric_encoder(shippers.encode_vector),
    "vector native": build_per_metric_encoder(shippers.encode_vector, native=True),
    "vector delta": build_per_metric_encoder(shippers.encode_vector),
    "text lines": build_per_metric_encoder(shippers.encode_prometheus_text),
    "text scrape": lambda metrics: [b"".join(map(shippers.encode_prometheus_text, metrics))],
    "otlp proto": lambda metrics: [shippers.encode_otlp_proto(metrics)],
    "otlp proto delta": lambda metrics: [shippers.encode_otlp_proto(metrics)],
    "otlp json": lambda metrics: [shippers.encode_otlp_json(metrics)],
    "otlp json delta": lambda metrics: [shippers.encode_otlp_json(metrics)],
}


@cache
def simulate_rest_snapshots(rate):
    """Return the snapshots that REST would give, one per STEP_SECONDS."""
    simulator = Simulator(JobModel.model_validate({"operators": VERTICES}), lambda _: rate)
    task_managers = [JvmMetrics(id=task_manager_id) for task_manager_id in TASK_MANAGER_IDS]
    fields = {"job_id": "j1", "task_managers": task_managers}
    snapshots = []
    for _ in range(DURATION_SECONDS // STEP_SECONDS):
        simulator.advance(STEP_SECONDS)
        snapshots.append(simulator.take_snapshot().model_copy(update=fields))
    return snapshots


@cache
def simulate_graphs(rate):
    cleared_fields = dict.fromkeys([*shippers.COUNTER_METRIC_NAMES, "pending_records"])
    graphs = []
    for snapshot in simulate_rest_snapshots(rate):
        vertices = [vertex.model_copy(update=cleared_fields) for vertex in snapshot.operators]
        graphs.append(snapshot.model_copy(update={"operators": vertices}))
    return graphs


@cache
def simulate_scrapes(rate, interval_seconds):
    """Return the time and the metrics of each scrape. Each TaskManager has its own phase."""
    scrapes = []
    phase_steps, interval_steps = max(1, interval_seconds // 15), interval_seconds // STEP_SECONDS
    for step, snapshot in enumerate(simulate_rest_snapshots(rate)):
        for index, task_manager_id in enumerate(TASK_MANAGER_IDS):
            if (step - index * phase_steps) % interval_steps == 0:
                metrics = [
                    metric
                    for metric in shippers.generate_task_metrics(snapshot, TASK_MANAGER_IDS)
                    if metric.labels["tm_id"] == task_manager_id
                ]
                scrapes.append((snapshot.time.timestamp(), metrics))
    return scrapes


def generate_messages(rate, encoder_name, interval_seconds):
    previous_values = {}
    for time, metrics in simulate_scrapes(rate, interval_seconds):
        if "delta" in encoder_name:
            metrics = list(map(partial(convert_to_delta, previous_values), metrics))
        yield from ((time, message) for message in SCRAPE_ENCODERS[encoder_name](metrics))


def convert_to_delta(previous_values, metric):
    if "numRecords" not in metric.name:
        return metric
    key = metric.name, metric.labels["task_attempt_id"]
    previous_time, previous_value = previous_values.get(key, (0, 0))
    previous_values[key] = metric.time, metric.value
    return metric._replace(value=metric.value - previous_value, delta_start_time=previous_time)


def build_snapshots(rate, messages, rng=None):
    """With `rng`, 10% of messages are lost, 20% are duplicated, and each is up to 15 s late."""
    messages_by_arrival = defaultdict(list)
    for time, message in messages:
        for _ in range(rng.choices([0, 1, 2], [1, 7, 2])[0] if rng else 1):
            delay_seconds = STEP_SECONDS * rng.randrange(4) if rng else 0
            messages_by_arrival[time + delay_seconds].append((time, message))
    builder = SnapshotBuilder(10)
    for graph in simulate_graphs(rate):
        now = graph.time.timestamp()
        builder.set_graphs("cluster", [graph], now)
        if rng:
            rng.shuffle(messages_by_arrival[now])
        for time, message in messages_by_arrival[now]:
            samples, error = decode_message(message, time)
            assert not error
            builder.add_samples(parse_batch(encode_batch(samples)), now)
        for _, snapshot in builder.build_due_snapshots(now):
            yield parse_snapshot(snapshot.model_dump_json())


def find_first_change(snapshots):
    state = JobState(job="job")
    for snapshot in snapshots:
        decision, state = decide_and_record(snapshot, POLICY, state, snapshot.time.timestamp())
        if decision.action != "hold":
            return decision.code, decision.parallelism
    return None


@cache
def find_first_rest_change(rate):
    return find_first_change(simulate_rest_snapshots(rate)[::2])


@pytest.mark.parametrize("encoder_name", SCRAPE_ENCODERS)
@pytest.mark.parametrize(("rate", "interval_seconds"), [(900, 15), (900, 60), (130, 30)])
def test_reliable_and_lossy_streams_match_rest_decision(encoder_name, rate, interval_seconds):
    expected = find_first_rest_change(rate)
    assert expected[1]["count"] > 4 if rate == 900 else expected[1]["count"] < 4
    messages = list(generate_messages(rate, encoder_name, interval_seconds))
    assert find_first_change(build_snapshots(rate, messages)) == expected
    rng = random.Random(encoder_name)
    assert find_first_change(build_snapshots(rate, messages, rng)) == expected


@pytest.mark.parametrize("encoder_name", ["adapter", "otlp proto delta", "vector delta"])
def test_message_loss_does_not_distort_input_rate(encoder_name):
    state, rates = JobState(job="job"), []
    messages = generate_messages(500, encoder_name, 10)
    for snapshot in build_snapshots(500, messages, random.Random(1)):
        decision, state = decide_and_record(snapshot, POLICY, state, snapshot.time.timestamp())
        assert decision.action == "hold"
        rates += [load.input_rate for load in state.loads.values() if load]
    assert len(rates) > 40
    assert rates == pytest.approx([500] * len(rates), rel=0.02)


def test_job_is_not_scaled_down_while_a_task_manager_reports_no_metrics():
    messages = [
        (time, message)
        for time, message in generate_messages(130, "adapter", 30)
        if b"tm-2" not in message
    ]
    assert find_first_change(build_snapshots(130, messages)) is None
