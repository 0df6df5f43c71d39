from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from autopilot.cli.options import (
    ConfigOption,
    DataDirOption,
    JobArgument,
    JsonOption,
    WaitOption,
    get_user_name,
)
from autopilot.cli.output import print_json, print_text
from schemas.errors import InputError, validate_model
lazy from autopilot.cli.command_reports import print_progress, raise_if_unsuccessful
lazy from autopilot.cli.plan_reports import print_review, print_yaml
lazy from autopilot.operations import changes, resources
lazy from autopilot.service.client import run_operation
lazy from autopilot.settings_loader import read_yaml_file
lazy from schemas.config.resource_plan import ResourcePlanFile
lazy from streams.runtime.context import Runtime

app, resources_app = typer.Typer(), typer.Typer(no_args_is_help=True)
app.add_typer(resources_app, name="resources", help="Show a job's resources, or set them manually.")


class PlanForm(StrEnum):
    BASIC = "basic"
    EXPERT = "expert"
    PER_OPERATOR = "per-operator"


@resources_app.command("get")
def show_resources(
    job: JobArgument,
    form: Annotated[
        PlanForm, typer.Option(help="per-operator puts each vertex in its own slot-sharing group.")
    ] = PlanForm.EXPERT,
    as_json: JsonOption = False,
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Print a job's resources as an editable plan, for `resources apply`."""
    result = run_operation(
        config, data_dir, lambda runtime: resources.get_resources(runtime, job, form.value)
    )
    if as_json:
        print_json(result)
    else:
        print_text(f"# {result.cu:.4g} CU; TaskManagers: {result.task_managers}")
        print_yaml(result.plan)


@resources_app.command("apply")
def apply_resources(
    job: JobArgument,
    file: Annotated[Path | None, typer.Argument(help="A resource plan, in YAML.")] = None,
    parallelism: Annotated[int | None, typer.Option(help="Parallelism of every vertex.")] = None,
    slots: Annotated[int | None, typer.Option(help="Slots per TaskManager.")] = None,
    tm_cpu: Annotated[str | None, typer.Option(help="Cores per TaskManager.")] = None,
    tm_memory: Annotated[str | None, typer.Option(help="Memory per TaskManager.")] = None,
    jm_cpu: Annotated[str | None, typer.Option(help="Cores of the JobManager.")] = None,
    jm_memory: Annotated[str | None, typer.Option(help="Memory of the JobManager.")] = None,
    is_dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only show the difference.")
    ] = False,
    wait_seconds: WaitOption = 60,
    as_json: JsonOption = False,
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Apply a resource plan from a file or options; export what needs a new deployment."""
    options = _drop_unset_options(
        parallelism=parallelism,
        slots_per_task_manager=slots,
        task_manager=_drop_unset_options(cpu=tm_cpu, memory=tm_memory) or None,
        job_manager=_drop_unset_options(cpu=jm_cpu, memory=jm_memory) or None,
    )
    if bool(file) == bool(options):
        raise InputError("pass either a file, or options such as --parallelism")
    document = read_yaml_file(file) if file else options
    plan = validate_model(ResourcePlanFile, document, str(file or "options"))

    async def apply_and_wait_for_outcome(runtime: Runtime) -> resources.ResourcePlanResult:
        if is_dry_run:
            return await resources.review_resources(runtime, job, plan)
        result = await resources.apply_resources(runtime, job, plan, get_user_name())
        if result.issued:
            command = result.issued.command
            result.issued = await changes.wait_for_outcome(runtime, command, wait_seconds)
        return result

    result = run_operation(config, data_dir, apply_and_wait_for_outcome)
    if as_json:
        print_json(result)
    else:
        print_review(result.review)
    if result.issued:
        raise_if_unsuccessful(result.issued, "was not changed as requested")
        if not as_json:
            print_progress(result.issued, "its new allocation")


def _drop_unset_options(**options: Any) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}
