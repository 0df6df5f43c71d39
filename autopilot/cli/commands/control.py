from typing import Annotated

import typer

from autopilot.cli.options import (
    ConfigOption,
    DataDirOption,
    JobArgument,
    JsonOption,
    OptionalJobArgument,
    WaitOption,
    get_user_name,
)
from autopilot.cli.output import print_json, print_text
from schemas.errors import InputError
lazy from autopilot.cli.command_reports import print_progress, raise_if_unsuccessful
lazy from autopilot.operations import changes, overrides, pause
lazy from autopilot.service.client import run_operation
lazy from streams.runtime.context import Runtime

app = typer.Typer()

FleetOption = Annotated[bool, typer.Option("--all", help="Use the fleet-wide pause.")]


@app.command("pause")
def pause_scaling(
    job: OptionalJobArgument = None,
    is_fleet_wide: FleetOption = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Pause scaling for one job or for all jobs. Recommendations continue."""
    _validate_scope(job, is_fleet_wide)
    result = run_operation(
        config, data_dir, lambda runtime: pause.pause_scaling(runtime, job, get_user_name())
    )
    if as_json:
        print_json(result)
        return
    status = "is paused" if result.changed else "was already paused"
    print_text(f"{result.job or 'The fleet'} {status}.")


@app.command("resume")
def resume_scaling(
    job: OptionalJobArgument = None,
    is_fleet_wide: FleetOption = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Resume scaling. A job's pause and the fleet-wide pause are lifted separately."""
    _validate_scope(job, is_fleet_wide)
    result = run_operation(
        config, data_dir, lambda runtime: pause.resume_scaling(runtime, job, get_user_name())
    )
    if as_json:
        print_json(result)
        return
    status = "is resumed" if result.changed else "had no pause to lift"
    print_text(f"{result.job or 'The fleet'} {status}.")
    if result.paused:
        print_text(f"The fleet is still paused: {result.paused.reason}.")


@app.command("mode")
def set_mode(
    job: JobArgument,
    mode: Annotated[
        str,
        typer.Argument(help="monitor, autopilot, scheduled or off; `default` clears the override."),
    ],
    as_json: JsonOption = False,
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Set a job's mode. This overrides the settings file, and persists across restarts."""
    override = None if mode.lower() == "default" else mode
    result = run_operation(
        config,
        data_dir,
        lambda runtime: overrides.set_mode(runtime, job, override, get_user_name()),
    )
    if as_json:
        print_json(result)
        return
    print_text(f"{result.job} is in {result.mode} mode.")
    if result.paused:
        print_text(f"Scaling is paused: {result.paused.reason}.")


@app.command("revert")
def revert_last_change(
    job: JobArgument,
    wait_seconds: WaitOption = 60,
    as_json: JsonOption = False,
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Restore the allocation from before a job's last change, and pause its scaling."""

    async def revert_and_wait_for_outcome(runtime: Runtime) -> changes.CommandResult:
        result = await changes.revert_last_change(runtime, job, get_user_name())
        return await changes.wait_for_outcome(runtime, result.command, wait_seconds)

    result = run_operation(config, data_dir, revert_and_wait_for_outcome)
    if as_json:
        print_json(result)
    raise_if_unsuccessful(result, "is paused, but not reverted")
    if not as_json:
        print_progress(result, "its previous allocation, and is paused until `autopilot resume`")


def _validate_scope(job: str | None, is_fleet_wide: bool) -> None:
    if (job is None) != is_fleet_wide:
        raise InputError("pass either a job name, or --all for the whole fleet")
