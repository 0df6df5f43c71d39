import sys
from typing import Annotated

import typer

from autopilot.cli.options import (
    ConfigOption,
    DataDirOption,
    JobArgument,
    JsonOption,
    WaitOption,
    get_user_name,
)
from autopilot.cli.output import print_json, print_warning
from schemas.errors import InputError
lazy from autopilot.cli.command_reports import print_progress, raise_if_unsuccessful
lazy from autopilot.operations import changes
lazy from autopilot.service.client import run_operation
lazy from streams.runtime.context import Runtime

app = typer.Typer()


@app.command("apply-advice")
def apply_recommendation(
    job: JobArgument,
    is_confirmed: Annotated[bool, typer.Option("--yes", "-y", help="Skip confirmation.")] = False,
    wait_seconds: WaitOption = 60,
    as_json: JsonOption = False,
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Apply a job's current recommendation once, regardless of its mode."""
    recommendation = run_operation(
        config, data_dir, lambda runtime: changes.get_recommendation(runtime, job)
    )
    print_warning(f"Recommendation: {recommendation.reason}")
    if not is_confirmed:
        if not sys.stdin.isatty():
            raise InputError("nothing was changed; pass --yes to apply the recommendation")
        typer.confirm("Apply it?", abort=True, err=True)

    async def apply_and_wait_for_outcome(runtime: Runtime) -> changes.CommandResult:
        allocation = recommendation.size
        result = await changes.apply_recommendation(runtime, job, allocation, get_user_name())
        return await changes.wait_for_outcome(runtime, result.command, wait_seconds)

    result = run_operation(config, data_dir, apply_and_wait_for_outcome)
    if as_json:
        print_json(result)
    raise_if_unsuccessful(result, "was not changed")
    if not as_json:
        print_progress(result, "the recommended allocation")
