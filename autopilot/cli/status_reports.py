"""Prints status and history to the terminal."""

from datetime import datetime

from autopilot.cli.finding_reports import describe_resource_usage
from autopilot.cli.output import format_optional, format_percentage, print_table, print_text
from autopilot.operations.status import EventHistory, FleetStatus, JobDetail, JobSummary
from schemas.messages.allocation import JobAllocation
from schemas.messages.event import Event
from schemas.units import format_duration, format_rate

_SUMMARY_HEADERS = ("Job", "Mode", "Health", "Arrival rate", "Backlog", "Lag", "Signal", "CU")
_MAX_LISTED_VERTICES = 6


def print_fleet(fleet: FleetStatus) -> None:
    if not any("agent" in worker.roles for worker in fleet.workers):
        print_text("No agent is running, so this status may be stale; start `autopilot run`.")
    for problem in sorted({*worker.problems for worker in fleet.workers}):
        print_text(f"Problem: {problem}")
    if fleet.paused:
        print_text(f"The fleet is paused: {fleet.paused.reason}.")
    if not fleet.jobs:
        print_text("No job snapshot has been received yet.")
        return
    rows = ((*_format_summary_row(job), job.reason) for job in fleet.jobs)
    print_table((*_SUMMARY_HEADERS, "Decision"), rows)
    for job in fleet.jobs:
        if job.health_reason:
            print_text(f"Health of {job.job} is unknown: {job.health_reason}")


def print_job(job: JobDetail) -> None:
    print_table(_SUMMARY_HEADERS, [_format_summary_row(job)])
    print_text(f"\nMode: {job.mode} (from the {job.mode_source}), with the {job.strategy} strategy")
    if job.health_reason:
        print_text(f"Health is unknown: {job.health_reason}")
    if job.buffer_delay:
        print_text(f"Additional delay in network buffers: {format_duration(job.buffer_delay)}")
    if usage := describe_resource_usage(job.resource_usage):
        print_text(f"TaskManagers: {usage}")
    if job.paused:
        print_text(f"Paused: {job.paused.reason}")
    if job.read_at:
        print_text(f"Latest snapshot: {_format_local_time(job.read_at)}")
    print_text(f"Decision ({job.code}): {job.reason}")
    if job.pending:
        print_text(f"In progress: {job.pending.reason}")
    if outcome := job.outcome:
        outcome_time = _format_local_time(outcome.time)
        print_text(f"Last change, {outcome.kind} at {outcome_time}: {outcome.reason}")
    if job.operators:
        recommended_parallelism = job.advice.size.parallelism if job.advice else {}
        rows = (
            (
                vertex.name,
                vertex.parallelism,
                recommended_parallelism.get(vertex.id),
                format_optional(vertex.busy, format_percentage),
            )
            for vertex in job.operators
        )
        print_text("")
        print_table(("Vertex", "Parallelism", "Recommended", "Utilization"), rows)


def print_history(history: EventHistory) -> None:
    if not history.events:
        print_text("The history is empty.")
        return
    rows = (
        (_format_local_time(event.time), event.kind, _format_event_parallelism(event), event.reason)
        for event in history.events
    )
    print_table(("Time", "Event", "Parallelism", "Reason"), rows)


def _format_summary_row(job: JobSummary) -> tuple[object, ...]:
    return (
        job.job,
        f"{job.mode}, paused" if job.paused else job.mode,
        job.health,
        format_optional(job.arrivals, format_rate),
        format_optional(job.backlog, "{:,.0f}".format),
        format_optional(job.delay, format_duration),
        job.delay_signal,
        format_optional(job.cu, "{:g}".format),
    )


def _format_event_parallelism(event: Event) -> str | None:
    if command := event.command:
        previous_parallelism = _format_parallelism(command.expected_allocation)
        return f"{previous_parallelism} to {_format_parallelism(command.target)}"
    return format_optional(event.size, _format_parallelism)


def _format_parallelism(allocation: JobAllocation) -> str:
    parallelism_values = allocation.parallelism.values()
    if len(parallelism_values) > _MAX_LISTED_VERTICES:
        return f"at most {max(parallelism_values)}"
    return "/".join(map(str, parallelism_values))


def _format_local_time(time: datetime) -> str:
    return time.astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")
