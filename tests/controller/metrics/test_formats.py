import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import shippers
from benchmarks.shippers import TASK_METRIC_PREFIX, Metric
from controller.metrics.decoder import MAX_MESSAGE_BYTES, decode_message
from controller.metrics.formats.registry import FORMATS
from controller.metrics.names import find_metric_name
from controller.metrics.samples import encode_batch, parse_batch
from schemas.errors import InputError
from tests.controller.metrics.harness import ENCODERS

TIME, RECEIVED_AT = 1_800_000_000, 1_800_000_007
METRIC_NAME = f"{TASK_METRIC_PREFIX}numRecordsIn"
LABELS = {"job_id": "a1", "task_id": "b2", "subtask_index": "3"}
JSON_LABELS = json.dumps(LABELS)
LINE_TAGS = r"job_id=a1,subtask_index=3,task_id=b2,task_name=a\ b\,c\=d"
TEXT_LABELS = r'job_id="a1",task_name="a \"}\\ b",task_id="b2",subtask_index="3",'


def build_otlp_json(point, kind="gauge", resource_label_count=0):
    attributes = [{"key": key, "value": {"stringValue": value}} for key, value in LABELS.items()]
    attributes[2]["value"] = {"intValue": "3"}
    point = {
        "timeUnixNano": f"{TIME}000000000",
        "attributes": attributes[resource_label_count:],
    } | point
    metric = {"name": METRIC_NAME.replace("_", "."), kind: {"dataPoints": [point]}}
    resource = {"attributes": attributes[:resource_label_count]}
    scopes = [{"metrics": [metric]}]
    return json.dumps({"resourceMetrics": [{"resource": resource, "scopeMetrics": scopes}]})


def build_telegraf_json(timestamp):
    return (
        f'{{"fields":{{"gauge":4200}},"name":"{METRIC_NAME}","tags":{JSON_LABELS},'
        f'"timestamp":{timestamp}}}'
    )


def build_vector_json(extra_fields, name=METRIC_NAME):
    return (
        f'{{"name":"{name}","tags":{JSON_LABELS},'
        f'"timestamp":"2027-01-15T08:00:00.000000001Z",{extra_fields}}}'
    )


def build_adapter_json(value):
    return (
        f'{{"labels":{JSON_LABELS},"name":"{METRIC_NAME}",'
        f'"timestamp":"2027-01-15T08:00:00Z","value":"{value}"}}'
    )


def decode_samples(message):
    message = message.encode() if isinstance(message, str) else message
    if not find_metric_name(message):
        return []
    samples, error = decode_message(message, RECEIVED_AT)
    assert error is None
    return [
        (
            sample.metric,
            sample.job_id,
            sample.vertex_id,
            sample.subtask_index,
            sample.time,
            sample.value,
        )
        for sample in samples
    ]


@pytest.mark.parametrize(
    "message",
    [
        build_adapter_json("4200"),
        f"{METRIC_NAME},{LINE_TAGS} gauge=4200 {TIME}000000000\n",
        f"{METRIC_NAME},{LINE_TAGS} counter=4200i {TIME}000\r\n",
        f"prometheus,{LINE_TAGS} other=1,{METRIC_NAME}=4.2e3 {TIME}000000000",
        f"cpu,host=a idle=3 {TIME}\n{METRIC_NAME},{LINE_TAGS} value=4200u {TIME}\n",
        *(build_telegraf_json(TIME * 1000**power) for power in range(4)),
        build_telegraf_json('"2027-01-15T09:00:00+01:00"'),
        f'{{"fields":{{"{METRIC_NAME}":4200}},"name":"prometheus","tags":{JSON_LABELS},"timestamp":{TIME}}}\n',
        f'{{"metrics":[{{"fields":{{"up":true}},"name":"other"}},{build_telegraf_json(TIME)}]}}',
        f"\ufeff[{build_telegraf_json(TIME)}]",
        build_vector_json('"kind":"absolute","gauge":{"value":4200.0}'),
        build_vector_json(
            '"namespace":"flink","kind":"absolute","counter":{"value":4200}', METRIC_NAME[6:]
        ),
        '{"metric":'
        + build_vector_json('"kind":"absolute","gauge":{"value":4200}').replace('"3"', '["3"]')
        + "}",
        f"{METRIC_NAME}{{{TEXT_LABELS}}} 4.2E3 {TIME}000",
        f"\n# HELP {METRIC_NAME} x,y\n# TYPE {METRIC_NAME} gauge\nup 1\n"
        f"{METRIC_NAME}{{{TEXT_LABELS}}} 4200 {TIME}\n#",
        f"{METRIC_NAME}_total{{{TEXT_LABELS}}}\t4200\t{TIME}000\r\n",
        build_otlp_json({"asInt": "4200"}, "sum"),
        build_otlp_json({"asDouble": 4200, "timeUnixNano": TIME * 10**9}),
        build_otlp_json({"asInt": 4200}, resource_label_count=1),
        shippers.encode_otlp_proto([Metric(METRIC_NAME, LABELS, TIME, 4200)]),
    ],
)
def test_all_encodings_decode_to_same_sample(message):
    assert decode_samples(message) == [("numRecordsIn", "a1", "b2", 3, TIME, 4200)]


@pytest.mark.parametrize("format_name", FORMATS)
def test_configured_format_accepts_only_its_own_messages(format_name):
    metric = Metric(METRIC_NAME, LABELS, RECEIVED_AT, 4200)
    for encoder_name, encode_metric in ENCODERS.items():
        samples, error = decode_message(encode_metric(metric), RECEIVED_AT, format_name)
        if encoder_name == format_name:
            assert [(sample.time, sample.value) for sample in samples] == [(RECEIVED_AT, 4200)]
        else:
            assert not samples
            assert format_name in str(error)


@pytest.mark.parametrize("encode_metric", ENCODERS.values(), ids=ENCODERS)
def test_scopes_are_distinguished_and_other_metrics_are_prefiltered(encode_metric):
    def decode_metric_names(name, **labels):
        return [
            sample[0]
            for sample in decode_samples(encode_metric(Metric(name, LABELS | labels, TIME, 1)))
        ]

    operator_metric = f"{TASK_METRIC_PREFIX}operator_numRecordsIn"
    assert decode_metric_names(operator_metric, operator_name="count") == []
    assert decode_metric_names(operator_metric, operator_name="Source: orders") == [
        "source.numRecordsIn"
    ]
    assert decode_metric_names(f"{TASK_METRIC_PREFIX}operator_pendingRecords") == ["pendingRecords"]
    assert decode_metric_names("flink_taskmanager_Status_JVM_Memory_Heap_Used") == [
        "Memory.Heap.Used"
    ]
    for metric in ("Flink.Memory.Managed.Used", "Shuffle.Netty.UsedMemory"):
        name = f"flink.taskmanager.Status.{metric}"
        assert decode_metric_names(name) == decode_metric_names(name.replace(".", "_")) == [metric]
    assert decode_metric_names("other", job_name=METRIC_NAME) == []
    for other_name in (
        f"{METRIC_NAME}PerSecond",
        f"{METRIC_NAME}_rate",
        f"{TASK_METRIC_PREFIX}operator_mine_numRecordsIn",
        "flink_taskmanager_Status_Shuffle_Netty_UsedMemorySegments",
        "up",
    ):
        assert not find_metric_name(encode_metric(Metric(other_name, LABELS, TIME, 1)))


@pytest.mark.parametrize(
    "message",
    [
        build_adapter_json("NaN"),
        f'{{"fields":{{}},"name":"{METRIC_NAME}","tags":{JSON_LABELS},"timestamp":{TIME}}}',
        build_vector_json('"kind":"absolute","gauge":{"value":null}'),
        *(f"{METRIC_NAME}{{{TEXT_LABELS}}} {value}" for value in ("NaN", "+Inf", "-1.0")),
        build_otlp_json({"asDouble": "NaN"}),
        build_otlp_json({"asDouble": "Infinity"}),
        build_otlp_json({"asDouble": 0, "flags": 1}),
        build_otlp_json({}),
    ],
)
def test_undefined_value_yields_no_sample_and_no_error(message):
    assert find_metric_name(message.encode())
    assert decode_samples(message) == []


@pytest.mark.parametrize("format_name", ["otlp-proto", "otlp-json"])
def test_delta_retains_start_time(format_name):
    (sample,), _ = decode_message(
        ENCODERS[format_name](Metric(METRIC_NAME, LABELS, TIME, 300, TIME - 10)), RECEIVED_AT
    )
    assert (sample.value, sample.delta_start_time) == (300, TIME - 10)


@pytest.mark.parametrize(
    ("message", "expected_cause"),
    [
        (build_telegraf_json(TIME)[:-9], "not valid JSON"),
        (f'{{"what":"{METRIC_NAME}"}}', "no known shipper"),
        (build_telegraf_json('"2027-01-15T08:00:00"'), "timezone"),
        (build_telegraf_json(-5), "invalid timestamp"),
        (build_telegraf_json(TIME).replace("4200", '"many"'), "not a number"),
        (build_telegraf_json(TIME).replace('"3"', '"x"'), "subtask_index"),
        (f'{METRIC_NAME}{{job_id="a1",subtask_index="0"}} 1', "lacks the label task_id"),
        (f"{METRIC_NAME},{LINE_TAGS} gauge=", "not valid telegraf-line"),
        (f"{METRIC_NAME}{{{TEXT_LABELS * 1000}}} 1", "16 KiB"),
        (f"{METRIC_NAME}{{{TEXT_LABELS}}} 1\r" * 2, "expected name{label"),
        ("[" * 100_000 + METRIC_NAME, "not valid JSON"),
        (METRIC_NAME.ljust(MAX_MESSAGE_BYTES + 1), "32 MiB"),
    ],
    ids=lambda text: text[-20:],
)
def test_invalid_message_error_states_cause(message, expected_cause):
    samples, error = decode_message(message.encode(), RECEIVED_AT)
    assert not samples
    assert expected_cause in str(error)


def test_invalid_line_does_not_discard_rest_of_scrape():
    valid_line = f"{METRIC_NAME}{{{TEXT_LABELS}}} 1\n"
    samples, error = decode_message(
        f"{valid_line}{METRIC_NAME}{{oops 2\n{valid_line}".encode(), RECEIVED_AT
    )
    assert [sample.time for sample in samples] == [RECEIVED_AT, RECEIVED_AT]
    assert error


@settings(max_examples=500, deadline=None)
@given(
    st.sampled_from(list(ENCODERS)), st.integers(0, 400), st.integers(0, 8), st.binary(max_size=6)
)
def test_corrupted_message_raises_nothing_and_samples_round_trip(
    format_name, offset, deleted_count, inserted_bytes
):
    message = ENCODERS[format_name](Metric(METRIC_NAME, LABELS, TIME, 4200))
    offset %= len(message)
    samples, _ = decode_message(
        message[:offset] + inserted_bytes + message[offset + deleted_count :], RECEIVED_AT
    )
    assert parse_batch(encode_batch(samples)) == samples


def test_batch_with_unknown_version_is_rejected():
    with pytest.raises(InputError, match="version 1"):
        parse_batch(encode_batch([]).replace(b"version\x01", b"version\x02"))
