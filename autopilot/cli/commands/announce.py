from datetime import UTC, datetime
from typing import Annotated

import typer

from autopilot.cli.options import (
    ConfigOption,
    DataDirOption,
    JsonOption,
    OptionalJobArgument,
    get_user_name,
)
from autopilot.cli.output import print_json, print_table, print_text, print_warning
from schemas.errors import InputError
lazy from autopilot.cli.time_parser import parse_start_time
lazy from autopilot.operations import announcements
lazy from autopilot.service.client import run_operation
lazy from schemas.units import parse_duration, parse_number
lazy from streams.runtime.context import Runtime

app = typer.Typer()


@app.command("announce")
def announce_load(
    job: OptionalJobArgument = None,
    start_text: Annotated[
        str | None, typer.Option("--at", help="Start: 20:00, 2027-11-26T20:00, `in 30m` or now.")
    ] = None,
    duration: Annotated[str | None, typer.Option("--for", help="Duration, such as 2h.")] = None,
    factor: Annotated[str | None, typer.Option(help="Multiple of the normal load.")] = None,
    note: Annotated[str, typer.Option(help="A description of the event.")] = "",
    timezone: Annotated[str | None, typer.Option(help="Time zone of --at. Default: local.")] = None,
    should_list: Annotated[bool, typer.Option("--list", help="List the announcements.")] = False,
    should_cancel: Annotated[
        bool,
        typer.Option("--cancel", help="Cancel the job's announcement --at that time, or all."),
    ] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Announce a load increase, so that the predictive strategy scales up in advance."""
    start_time = parse_start_time(start_text, timezone, datetime.now(UTC)) if start_text else None
    duration_and_factor = (
        _parse_duration_and_factor(duration, factor) if duration and factor else None
    )
    if should_cancel:
        is_valid = bool(job) and not (should_list or duration or factor)
    elif should_list:
        is_valid = not (start_time or duration or factor)
    else:
        is_valid = bool(job and start_time and duration_and_factor)
    if not is_valid:
        raise InputError(
            "use `announce JOB --at 20:00 --for 2h --factor 3`, "
            "`announce [JOB] --list` or `announce JOB --cancel [--at TIME]`"
        )

    async def execute_request(runtime: Runtime) -> announcements.AnnouncementList:
        if job and start_time and duration_and_factor:
            return await announcements.create_announcement(
                runtime, job, start_time, *duration_and_factor, note, get_user_name()
            )
        if job and should_cancel:
            return await announcements.cancel_announcements(
                runtime, job, start_time, get_user_name()
            )
        return await announcements.list_announcements(runtime, job)

    result = run_operation(config, data_dir, execute_request)
    if result.warning:
        print_warning(f"The announcement is stored, but {result.warning}.")
    if as_json:
        print_json(result)
    elif result.announcements:
        print_text("Cancelled:" if should_cancel else "Announced:")
        rows = (
            (
                announcement.job,
                announcement.start.isoformat(),
                announcement.end.isoformat(),
                f"{announcement.factor:g}",
                announcement.note,
            )
            for announcement in result.announcements
        )
        print_table(("Job", "From", "To", "Factor", "Note"), rows)
    else:
        print_text("There are no announcements.")


def _parse_duration_and_factor(duration_text: str, factor_text: str) -> tuple[float, float]:
    try:
        return parse_duration(duration_text), parse_number(factor_text.strip().lower().strip("x"))
    except ValueError as error:
        raise InputError(str(error)) from None
