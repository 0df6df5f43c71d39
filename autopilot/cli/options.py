"""Options and arguments that several commands share."""

import getpass
import os
from pathlib import Path
from typing import Annotated

import typer

ConfigOption = Annotated[
    Path | None,
    typer.Option("--config", "-c", envvar="AUTOPILOT_CONFIG", help="The settings file."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print only JSON.")]
DataDirOption = Annotated[
    Path | None,
    typer.Option(help="The service's data directory. Default: ~/.local/share/flink-autopilot."),
]
FlinkUrlsOption = Annotated[
    list[str] | None,
    typer.Option("--flink", metavar="URL", help="A cluster's REST address. Repeatable."),
]
WaitOption = Annotated[int, typer.Option("--wait", min=0, help="Seconds to wait for the outcome.")]
_JOB_ARGUMENT = typer.Argument(help="The job name. The cluster prefix is optional if unambiguous.")
JobArgument = Annotated[str, _JOB_ARGUMENT]
OptionalJobArgument = Annotated[str | None, _JOB_ARGUMENT]


def get_user_name() -> str:
    """Return the actor to record in the history. A container's UID may have no user name."""
    try:
        return getpass.getuser()
    except KeyError, OSError:
        return f"user {os.getuid()}"
