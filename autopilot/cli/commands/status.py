from typing import Annotated

import typer

from autopilot.cli.options import ConfigOption, DataDirOption, JsonOption, OptionalJobArgument
from autopilot.cli.output import print_json
lazy from autopilot.cli.status_reports import print_fleet, print_history, print_job
lazy from autopilot.operations.status import get_fleet_status, get_history, get_job_status
lazy from autopilot.service.client import run_operation

app = typer.Typer()


@app.command("status")
def show_status(
    job: OptionalJobArgument = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Show each job's health and latest decision, or one job in detail."""
    if job is None:
        fleet_status = run_operation(config, data_dir, get_fleet_status)
        (print_json if as_json else print_fleet)(fleet_status)
    else:
        job_status = run_operation(config, data_dir, lambda runtime: get_job_status(runtime, job))
        (print_json if as_json else print_job)(job_status)


@app.command("history")
def show_history(
    job: OptionalJobArgument = None,
    limit: Annotated[int, typer.Option(min=1, max=500, help="Number of latest events.")] = 50,
    as_json: JsonOption = False,
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Show a job's recommendations, changes, pauses and edits, or the fleet's pauses."""
    history = run_operation(config, data_dir, lambda runtime: get_history(runtime, job, limit))
    (print_json if as_json else print_history)(history)
