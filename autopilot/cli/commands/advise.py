from typing import Annotated
lazy import asyncio

import typer
lazy import msgspec

from autopilot.cli.finding_reports import describe_resource_usage, print_findings
from autopilot.cli.options import ConfigOption, JsonOption
from autopilot.cli.output import (
    format_optional,
    format_percentage,
    print_json,
    print_table,
    print_text,
    print_warning,
)
from schemas.errors import validate_model
lazy from autopilot.advise import JobAdvice, collect_recommendations
lazy from autopilot.settings_loader import load_settings
lazy from schemas.config.flink import FlinkClusterConfig
lazy from schemas.reason_codes import ReasonCode
lazy from schemas.units import format_duration, format_rate

app = typer.Typer()

_HEADERS = ("Vertex", "Input rate", "Utilization", "Busiest subtask", "Parallelism", "Recommended")


@app.command("advise")
def show_recommendations(
    url: Annotated[str, typer.Argument(help="Flink's REST address.")],
    watch_seconds: Annotated[
        int, typer.Option("--watch", min=1, max=3600, help="Seconds to sample metrics for.")
    ] = 30,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Sample a cluster briefly and print recommendations. Read-only."""
    settings = load_settings(config)
    requested_cluster = validate_model(FlinkClusterConfig, {"url": url}, "the address")
    cluster = next(
        (
            configured_cluster
            for configured_cluster in settings.flink
            if configured_cluster.url == requested_cluster.url
        ),
        requested_cluster,
    )
    print_warning(
        f"Sampling {cluster.url} for {format_duration(watch_seconds)}. This short sample does not "
        "wait out the rules' durations, and does not cover the traffic at other times of day."
    )
    recommendations = asyncio.run(collect_recommendations(cluster, settings, watch_seconds))
    if as_json:
        print_json([_flatten_advice(advice) for advice in recommendations])
        return
    if not recommendations:
        print_text("No job is running on this cluster.")
    for advice in recommendations:
        _print_advice(advice)


def _flatten_advice(advice: JobAdvice) -> dict[str, object]:
    fields = advice._asdict() | {"gauges": msgspec.to_builtins(advice.gauges)}
    return dict(fields.pop("decision")) | fields


def _print_advice(advice: JobAdvice) -> None:
    decision, gauges = advice.decision, advice.gauges
    recommendation, reason = decision.advice, decision.reason
    if recommendation and decision.code == ReasonCode.MONITOR:
        reason = recommendation.reason
    summary = "change recommended" if recommendation else "no change"
    print_text(f"\n{decision.job}: {summary}: {reason}\n")
    rows = [
        (
            vertex.name,
            format_optional(vertex.input_rate, format_rate),
            format_optional(vertex.mean_utilization, format_percentage),
            format_optional(vertex.max_subtask_utilization, format_percentage),
            vertex.parallelism,
            recommendation.size.parallelism[vertex.id] if recommendation else None,
        )
        for vertex in gauges.vertices
    ]
    print_table(_HEADERS, rows)
    if advice.is_rate_estimated:
        print_text(
            "\nThe job lags, so its arrival rate is an estimate, and may be too low. With "
            "`source_kafka` in the file for --config, the brokers give the exact rate."
        )
    if usage := describe_resource_usage(gauges.resource_usage):
        print_text(f"\nIn {format_duration(advice.observed_seconds)} of observation: {usage}")
    if advice.findings:
        print_text("")
        print_findings(advice.findings, advice.limiting_resource)
