import time
from datetime import UTC, datetime
from typing import Annotated

import typer

from autopilot.cli.options import JsonOption
from autopilot.cli.output import print_json, print_text, print_warning
from schemas.errors import InputError, validate_model
lazy from controller.metrics.message_file import decode_file
lazy from controller.metrics.samples import Sample
lazy from schemas.config.ingest import IngestTopicConfig

app = typer.Typer()


@app.command("decode")
def decode_messages(
    file: Annotated[
        typer.FileBinaryRead,
        typer.Argument(help="One message per line, or one protobuf message; - is standard input."),
    ],
    format_name: Annotated[
        str, typer.Option("--format", help="A `format` value of `ingest.topics`.")
    ] = "auto",
    as_json: JsonOption = False,
) -> None:
    """Print the samples that the ingest role would extract from shipper messages."""
    topic = validate_model(IngestTopicConfig, {"name": "file", "format": format_name}, "decode")
    print_sample = _print_sample_json if as_json else _print_sample_text
    sample_count = error_count = 0
    for line_number, (samples, error) in decode_file(file, time.time(), topic.format):
        if error:
            print_warning(f"line {line_number}: {error}")
            error_count += 1
        sample_count += len(samples)
        for sample in samples:
            print_sample(sample)
    if error_count and not sample_count:
        raise InputError("no sample could be decoded")
    if not sample_count:
        print_warning(
            "no message contains a required metric, such as "
            "flink_taskmanager_job_task_numRecordsIn, in UTF-8 text or protobuf"
        )


def _print_sample_json(sample: Sample) -> None:
    fields = {
        "metric": sample.metric,
        "job_id": sample.job_id or None,
        "operator": sample.vertex_id or None,
        "subtask": sample.subtask_index if sample.vertex_id else None,
        "time": datetime.fromtimestamp(sample.time, UTC),
        "value": sample.value,
    }
    print_json(fields if sample.delta_start_time is None else fields | {"delta": True})


def _print_sample_text(sample: Sample) -> None:
    timestamp = datetime.fromtimestamp(sample.time, UTC)
    if sample.vertex_id:
        scope = f"{sample.job_id}/{sample.vertex_id}/{sample.subtask_index}"
    else:
        scope = sample.task_manager_id or sample.origin.strip()
    sign = "" if sample.delta_start_time is None else "+"
    print_text(
        f"{timestamp:%Y-%m-%d %H:%M:%S}  {scope}  {sample.metric}  {sign}{sample.value:.15g}"
    )
