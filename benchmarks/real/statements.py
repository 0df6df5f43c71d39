"""Builds the SQL job of one autoscaler's copy of a workload."""

from string import Template

from benchmarks.real.recording import JobCopy
from deploy.local import Flink
from deploy.local.sql_job import SqlJob, format_table, quote_literal

# The default of `table.exec.async-lookup.buffer-capacity`.
_CONCURRENT_LOOKUP_COUNT = 100
_INPUT_COLUMNS = (
    "id BIGINT, item INT, payload STRING, ts TIMESTAMP_LTZ(3) METADATA FROM 'timestamp'"
)
_WATERMARK = "WATERMARK FOR ts AS ts - INTERVAL '1' SECOND"


def build_job(flink: Flink, brokers: str, copy: JobCopy, start_timestamp_ms: int) -> SqlJob:
    """A `start_timestamp_ms` of 0 means the earliest offsets."""
    workload = copy.workload
    probes = ["work", *(f"read_{table}" for table in workload.inputs)]
    query = Template(workload.query).substitute(
        {probe: quote_literal(copy.directory / probe) for probe in probes},
        millis=f"{workload.millis_per_record:E}",
    )
    lookup_options = {
        "connector": "async-lookup",
        "latency": f"{workload.millis_per_record * _CONCURRENT_LOOKUP_COUNT:.0f} ms",
        "latency-switch": copy.latency_switch,
    }
    statements = [
        *(_format_input(brokers, copy, table, start_timestamp_ms) for table in workload.inputs),
        format_table("customers", "id BIGINT, account BIGINT", lookup_options),
        _format_output(brokers, copy),
        f"INSERT INTO results {query}",
    ]
    config = {
        "parallelism.default": str(workload.parallelism),
        "state.backend.type": workload.state_backend,
    }
    return SqlJob(flink, copy.name, statements, config, copy.latency_switch)


def _format_input(brokers: str, copy: JobCopy, table: str, start_timestamp_ms: int) -> str:
    options: dict[str, object] = {
        "connector": "kafka",
        "topic": copy.input_topics[table],
        "format": "json",
        "properties.bootstrap.servers": brokers,
        "properties.group.id": copy.name,
        "scan.startup.mode": "timestamp" if start_timestamp_ms else "earliest-offset",
    }
    if start_timestamp_ms:
        options["scan.startup.timestamp-millis"] = start_timestamp_ms
    uses_event_time = copy.workload.is_windowed or len(copy.workload.inputs) > 1
    columns = f"{_INPUT_COLUMNS}, {_WATERMARK}" if uses_event_time else _INPUT_COLUMNS
    return format_table(table, columns, options)


def _format_output(brokers: str, copy: JobCopy) -> str:
    options: dict[str, object] = {"format": "csv"}
    if copy.workload.sink == "files":
        options |= {
            "connector": "filesystem",
            "path": (copy.directory / "output").as_uri(),
            "sink.partition-commit.policy.kind": "success-file",
            # The default of 30 min would leave all output uncommitted.
            "sink.rolling-policy.rollover-interval": "20 s",
            "sink.rolling-policy.check-interval": "5 s",
        }
        columns = "id BIGINT, payload STRING, event_minute STRING"
        return format_table("results", columns, options, "PARTITIONED BY (event_minute)")
    options |= {
        "connector": "kafka",
        "topic": copy.name,
        "properties.bootstrap.servers": brokers,
        # Hundreds of producers share the broker's CPU. The probes are upstream of this wait.
        "properties.linger.ms": 2000,
        "properties.register.producer.metrics": "false",
    }
    if copy.workload.is_exactly_once:
        options |= {
            "sink.delivery-guarantee": "exactly-once",
            "sink.transactional-id-prefix": copy.name,
            # The broker's maximum, which Flink's default exceeds.
            "properties.transaction.timeout.ms": 900_000,
        }
    return format_table("results", "id BIGINT", options)
