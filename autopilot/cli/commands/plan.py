from enum import StrEnum, auto
from pathlib import Path
from typing import Annotated

import typer

from autopilot.cli.options import (
    ConfigOption,
    DataDirOption,
    JobArgument,
    JsonOption,
    get_user_name,
)
from autopilot.cli.output import print_json, print_text
from schemas.errors import InputError, validate_model
lazy from autopilot.cli.plan_reports import print_plan, print_plans, print_yaml
lazy from autopilot.operations import plans
lazy from autopilot.service.client import run_operation
lazy from autopilot.settings_loader import read_yaml_file
lazy from schemas.config.plan import Plan
lazy from streams.runtime.context import Runtime

app, plan_app = typer.Typer(), typer.Typer(no_args_is_help=True)
app.add_typer(plan_app, name="plan", help="Manage scheduled plans and recommended plans.")


class PlanKind(StrEnum):
    """The values are attribute names of the result of `plans.recommend_plans`."""

    FIXED = auto()
    SCHEDULED = auto()
    HOURLY = auto()


PlanNameArgument = Annotated[str, typer.Argument(help="The plan's name.")]
MaxChangesOption = Annotated[
    int | None, typer.Option(min=2, max=5, help="Merge the periods into at most this many per day.")
]
TimezoneOption = Annotated[str, typer.Option(help="The time zone of a recommended plan.")]


@plan_app.command("list")
def list_plans(
    job: JobArgument,
    as_json: JsonOption = False,
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """List a job's plans."""
    plan_list = run_operation(config, data_dir, lambda runtime: plans.list_plans(runtime, job))
    (print_json if as_json else print_plans)(plan_list)


@plan_app.command("show")
def show_plan(
    job: JobArgument,
    name: PlanNameArgument,
    as_yaml: Annotated[bool, typer.Option("--yaml", help="Print it as a plan file.")] = False,
    as_options: Annotated[
        bool, typer.Option("--options", help="Print the active period as Flink options.")
    ] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Show a plan's periods, cost and next triggers."""
    plan_view = run_operation(config, data_dir, lambda runtime: plans.get_plan(runtime, job, name))
    if as_json:
        print_json(plan_view)
    elif as_yaml:
        print_yaml(plan_view.plan)
    elif as_options:
        period = plan_view.periods[plan_view.in_force or 0]
        if not period.options:
            raise InputError(period.fault or "no snapshot of the job has arrived; start it first")
        print_text(f"# period: {period.when}")
        print_yaml(period.options)
    else:
        print_plan(name, plan_view)


@plan_app.command("recommend")
def recommend_plans(
    job: JobArgument,
    max_changes: MaxChangesOption = None,
    timezone: TimezoneOption = "UTC",
    yaml_kind: Annotated[
        PlanKind | None, typer.Option("--yaml", help="Print this plan as a plan file.")
    ] = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Show the recommended fixed and scheduled plans of a job that has converged."""
    change_limit = max_changes or plans.DEFAULT_MAX_CHANGES
    recommendation = run_operation(
        config,
        data_dir,
        lambda runtime: plans.recommend_plans(runtime, job, change_limit, timezone),
    )
    if as_json:
        print_json(recommendation)
    elif yaml_kind:
        print_yaml(getattr(recommendation, yaml_kind).plan)
    else:
        print_plan("Fixed", recommendation.fixed)
        print_plan("\nScheduled", recommendation.scheduled)
        if recommendation.hours_seen < 24:
            print_text(
                f"\nOnly {recommendation.hours_seen} of 24 hours were observed; "
                "the others use the fixed plan's allocation."
            )
        print_text("\nSave one with `autopilot plan save JOB NAME --recommended fixed|scheduled`.")


@plan_app.command("save")
def save_plan(
    job: JobArgument,
    name: PlanNameArgument,
    file: Annotated[Path | None, typer.Argument(help="The plan, in YAML.")] = None,
    recommended_kind: Annotated[
        PlanKind | None,
        typer.Option("--recommended", help="Save this recommended plan instead of a file."),
    ] = None,
    max_changes: MaxChangesOption = None,
    timezone: TimezoneOption = "UTC",
    should_apply: Annotated[bool, typer.Option("--apply", help="Apply it immediately.")] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Save a plan from a file, or a recommended plan. Saving alone does not change the job."""
    if (file is None) == (recommended_kind is None):
        raise InputError("pass either a file, or --recommended fixed or scheduled")
    file_plan = validate_model(Plan, read_yaml_file(file), str(file)) if file else None

    async def resolve_and_save_plan(runtime: Runtime) -> plans.PlanList:
        plan = file_plan
        if plan is None:
            change_limit = max_changes or plans.DEFAULT_MAX_CHANGES
            recommendation = await plans.recommend_plans(runtime, job, change_limit, timezone)
            plan = Plan.model_validate(getattr(recommendation, recommended_kind or "").plan)
        elif max_changes:
            merged_view = await plans.merge_plan(runtime, job, plan, max_changes)
            plan = Plan.model_validate(merged_view.plan)
        return await plans.save_plan(
            runtime, job, name, plan, get_user_name(), should_apply=should_apply
        )

    plan_list = run_operation(config, data_dir, resolve_and_save_plan)
    if as_json:
        print_json(plan_list)
    else:
        _print_updated_plan(f"Saved {name}", plan_list, name)


@plan_app.command("apply")
def apply_plan(
    job: JobArgument,
    name: PlanNameArgument,
    as_json: JsonOption = False,
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Apply a plan, starting with its currently active period."""
    plan_list = run_operation(
        config, data_dir, lambda runtime: plans.apply_plan(runtime, job, name, get_user_name())
    )
    if as_json:
        print_json(plan_list)
    else:
        _print_updated_plan(f"Applied {name}", plan_list, name)


@plan_app.command("stop")
def stop_plan(
    job: JobArgument,
    as_json: JsonOption = False,
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Stop the applied plan. The job keeps its allocation."""
    plan_list = run_operation(
        config, data_dir, lambda runtime: plans.stop_plan(runtime, job, get_user_name())
    )
    if as_json:
        print_json(plan_list)
    else:
        print_text(
            f"{plan_list.job} has no applied plan, keeps its allocation, "
            f"and is in {plan_list.mode} mode."
        )


@plan_app.command("delete")
def delete_plan(
    job: JobArgument,
    name: PlanNameArgument,
    as_json: JsonOption = False,
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Delete a plan that was saved at run time."""
    plan_list = run_operation(
        config, data_dir, lambda runtime: plans.delete_plan(runtime, job, name, get_user_name())
    )
    if as_json:
        print_json(plan_list)
    else:
        print_text(f"Deleted the plan {name} of {plan_list.job}.")


def _print_updated_plan(title: str, plan_list: plans.PlanList, name: str) -> None:
    plan = plan_list.get_plan(name)
    print_plan(title, plan)
    if plan.applied:
        print_text(f"\n{plan_list.job} is in {plan_list.mode} mode, and follows the active period.")
    elif plan.awaits_deployment:
        print_text("\nIn autopilot mode, the plan is applied at the job's next deployment.")
        print_text("`autopilot plan show JOB NAME --options` prints it as Flink options.")
