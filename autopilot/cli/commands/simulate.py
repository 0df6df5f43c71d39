from pathlib import Path
from typing import Annotated, Literal
lazy import asyncio

import typer
from typer import Option

from autopilot.cli.options import ConfigOption, JsonOption
from autopilot.cli.output import print_json, print_table, print_text, print_warning
from schemas.errors import InputError, validate_model
from schemas.units import format_duration, parse_duration
lazy from autopilot.settings_loader import load_settings
lazy from autopilot.simulate import files, live
lazy from autopilot.simulate.comparison import run_comparison
lazy from autopilot.simulate.csv_traffic import CsvFormat, read_traffic
lazy from autopilot.simulate.job_models import build_typical_job_model
lazy from autopilot.simulate.progress import show_progress
lazy from autopilot.simulate.report import render_report
lazy from autopilot.simulate.traffic import MAX_DURATION_DAYS
lazy from schemas.config.flink import FlinkClusterConfig
lazy from schemas.config.policy import Policy
lazy from schemas.config.prometheus import PrometheusConfig

app = typer.Typer()

_DEFAULT_QUERY_DAYS = 7


@app.command("simulate")
def simulate_traffic(
    traffic_file: Annotated[
        Path | None, typer.Argument(metavar="TRAFFIC.csv", help="A time and a rate in each row.")
    ] = None,
    prometheus_url: Annotated[
        str | None, Option("--prometheus", help="The Prometheus server for --query.")
    ] = None,
    query: Annotated[
        str | None, Option(help="PromQL for the arrival rate in records per second.")
    ] = None,
    days: Annotated[
        float | None, Option(help="Simulate only the last days. Default: the whole file, or 7.")
    ] = None,
    series: Annotated[
        list[str] | None, Option(help="Simulate this series; repeat to sum several.")
    ] = None,
    should_sum_series: Annotated[bool, Option("--sum", help="Sum all series.")] = False,
    scale: Annotated[float, Option(help="Multiply the traffic by this factor.")] = 1,
    decimal: Annotated[
        Literal["point", "comma"] | None, Option(help="The decimal separator.")
    ] = None,
    date_order: Annotated[
        Literal["dmy", "mdy", "ymd"] | None, Option(help="The field order of 01/02/2024.")
    ] = None,
    time_unit: Annotated[
        Literal["seconds", "minutes", "hours", "spreadsheet"] | None,
        Option(help="The unit of numeric times that are not epoch timestamps."),
    ] = None,
    timezone: Annotated[
        str | None, Option(help="The time zone of times without an offset. Default: UTC.")
    ] = None,
    job_file: Annotated[
        Path | None, Option("--job", help="A job model. Default: a typical job.")
    ] = None,
    flink_url: Annotated[
        str | None, Option("--flink", help="Measure a job that runs at this REST URL.")
    ] = None,
    job_name: Annotated[str | None, Option(help="The job's name in Flink and in `jobs`.")] = None,
    observation_duration: Annotated[
        str, Option("--observe", help="How long --flink measures CPU and memory; 0 omits them.")
    ] = "90s",
    job_output_file: Annotated[
        Path | None, Option("--save-job", help="Write the job model to this file.")
    ] = None,
    config: ConfigOption = None,
    max_delay: Annotated[str | None, Option(help="The maximum source lag, such as 2m.")] = None,
    apache_config: Annotated[
        Path | None, Option(help="A Flink configuration with job.autoscaler.* options.")
    ] = None,
    apache_assignments: Annotated[
        list[str] | None,
        Option("--apache", metavar="KEY=VALUE", help="An option of Apache's autoscaler."),
    ] = None,
    report_file: Annotated[
        Path | None,
        Option("--report", help="The HTML report. Default: simulation.html, or none with --json."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Simulate a traffic history, and compare Autopilot's cost and lag with baselines."""
    if bool(traffic_file) == bool(query) or (traffic_file and prometheus_url):
        raise InputError("pass the traffic either as a CSV file, or as --prometheus with --query")
    if job_file and flink_url:
        raise InputError("pass either --job or --flink, not both")
    if days is not None and not 0 < days <= MAX_DURATION_DAYS:
        raise InputError(f"--days should be greater than 0 and at most {MAX_DURATION_DAYS}")
    try:
        observation_seconds = parse_duration(observation_duration)
    except ValueError as error:
        raise InputError(f"--observe: {error}") from None
    report_file = report_file or (None if as_json else Path("simulation.html"))
    for output_file in filter(None, (report_file, job_output_file)):
        files.check_writable(output_file, (traffic_file, job_file, config, apache_config))
    settings = load_settings(config)
    option_policy = validate_model(Policy, {"max_delay": max_delay} if max_delay else {}, "options")
    apache_options, notes = files.read_apache_options(apache_config, apache_assignments or ())

    if traffic_file:
        format_options = {
            "decimal": decimal,
            "date_order": date_order,
            "time_unit": time_unit,
            "timezone": timezone,
        }
        csv_format = validate_model(CsvFormat, format_options, "options")
        traffic = read_traffic(traffic_file, csv_format, series or (), should_sum_series)
    else:
        servers = [settings.prometheus] if settings.prometheus else []
        server = _select_server(PrometheusConfig, prometheus_url, servers, "--prometheus")
        query_days = days or _DEFAULT_QUERY_DAYS
        traffic = asyncio.run(
            live.query_traffic(server, query or "", query_days, series or (), should_sum_series)
        )
    traffic = (traffic.select_last_days(days) if days else traffic).scale_rates(scale).validate()

    if job_file:
        model = files.read_job_model(job_file)
    elif flink_url:
        cluster = _select_server(FlinkClusterConfig, flink_url, settings.flink, "--flink")
        message = (
            f"Measuring CPU and memory for {format_duration(observation_seconds)} (--observe)."
        )
        model, measurement_notes = asyncio.run(
            live.measure_job(cluster, job_name, observation_seconds, lambda: print_warning(message))
        )
        notes += measurement_notes
        if len(settings.cluster_names) > 1:
            job_name = f"{cluster.label}/{model.name}"
    else:
        model = build_typical_job_model(traffic.peak_rate)
        notes.append(
            "The model is a typical job, scaled to the peak rate. For your own: --flink or --job."
        )
    if job_output_file:
        files.write_text_file(job_output_file, files.format_job_model(model))
    job_name = job_name or model.name
    if settings.jobs and job_name not in settings.jobs:
        notes.append(f"The settings have no job {job_name!r}, so `defaults` apply; see --job-name.")

    with show_progress(traffic.duration_seconds) as report_progress:
        policy = settings.resolve_policy(job_name, option_policy.dump_set_fields())
        comparison = run_comparison(
            traffic, model, policy, settings.interval, apache_options, notes, report_progress
        )
    if as_json:
        print_json(comparison.to_json())
    else:
        print_table(comparison.columns, comparison.format_rows())
        lines = [comparison.format_summary(), comparison.format_final_shape(), *comparison.notes]
        print_text("\n".join(["", *filter(None, lines)]))
    if report_file:
        files.write_text_file(report_file, render_report(comparison))
        print_warning(f"The report with plots is in {report_file}.")


def _select_server[Server: (FlinkClusterConfig, PrometheusConfig)](
    model: type[Server], url: str | None, configured_servers: list[Server], option_name: str
) -> Server:
    """Use configured credentials only for the URL under which they are configured."""
    if not url and not configured_servers:
        raise InputError(f"no server is configured; pass {option_name} URL")
    requested_server = (
        validate_model(model, {"url": url}, option_name) if url else configured_servers[0]
    )
    return next(
        (server for server in configured_servers if server.url == requested_server.url),
        requested_server,
    )
