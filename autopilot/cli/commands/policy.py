from typing import Annotated

import typer

from autopilot.cli.options import (
    ConfigOption,
    DataDirOption,
    JobArgument,
    JsonOption,
    get_user_name,
)
from autopilot.cli.output import print_json, print_table, print_text
from schemas.errors import InputError
lazy from autopilot.operations.policy import (
    PolicyView,
    edit_policy,
    format_policy_value,
    read_policy,
)
lazy from autopilot.service.client import run_operation
lazy from schemas.config.yaml_loader import parse_yaml

app, policy_app = typer.Typer(), typer.Typer(no_args_is_help=True)
app.add_typer(policy_app, name="policy", help="Show or edit a job's strategy, limits and rules.")

RevisionOption = Annotated[
    int | None,
    typer.Option(help="The expected revision, from `policy get`. The edit fails on a conflict."),
]


@policy_app.command("get")
def show_policy(
    job: JobArgument,
    as_json: JsonOption = False,
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Show each effective value, its source, and the values that it overrides."""
    policy_view = run_operation(config, data_dir, lambda runtime: read_policy(runtime, job))
    (print_json if as_json else _print_policy)(policy_view)


@policy_app.command("set")
def set_overrides(
    job: JobArgument,
    assignments: Annotated[
        list[str], typer.Argument(metavar="KEY=VALUE...", help="Values are YAML.")
    ],
    revision: RevisionOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Override the settings file and the annotation, as in max_delay=2m scale_up.gc=off."""
    values_by_key = {}
    for assignment in assignments:
        key, separator, value_text = assignment.rpartition("=")
        if not separator:
            raise InputError(f"{assignment} has no value; write KEY=VALUE, as in max_delay=2m")
        values_by_key[key.strip()] = parse_yaml(value_text, key)
    policy_view = run_operation(
        config,
        data_dir,
        lambda runtime: edit_policy(runtime, job, values_by_key, (), revision, get_user_name()),
    )
    (print_json if as_json else _print_overrides)(policy_view)


@policy_app.command("unset")
def unset_overrides(
    job: JobArgument,
    keys: Annotated[list[str], typer.Argument(metavar="KEY...")],
    revision: RevisionOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Remove overrides, so that the annotation, the settings file or the default applies."""
    policy_view = run_operation(
        config,
        data_dir,
        lambda runtime: edit_policy(runtime, job, {}, keys, revision, get_user_name()),
    )
    (print_json if as_json else _print_overrides)(policy_view)


def _print_overrides(policy_view: PolicyView) -> None:
    _print_policy(policy_view, is_overrides_only=True)


def _print_policy(policy_view: PolicyView, *, is_overrides_only: bool = False) -> None:
    if policy_view.fault:
        print_text(f"Scaling is blocked: {policy_view.fault}")
    rows = [
        (
            key,
            format_policy_value(policy_value.value),
            policy_value.source,
            ", ".join(
                f"{format_policy_value(value)} ({source})"
                for source, value in policy_value.layers.items()
                if source != policy_value.source
            ),
        )
        for key, policy_value in policy_view.values.items()
        if policy_value.source == "edit" or not is_overrides_only
    ]
    suffix = "" if rows else ", and has no runtime overrides"
    print_text(f"{policy_view.job} is at revision {policy_view.revision}{suffix}.")
    if rows:
        print_table(("Key", "Value", "Source", "Overrides"), rows)
