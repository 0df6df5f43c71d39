"""Reports the outcome of a manually issued command."""

from autopilot.cli.output import print_text
from autopilot.operations.changes import CommandResult
from schemas.errors import AutopilotError


def raise_if_unsuccessful(result: CommandResult, failure_text: str) -> None:
    """Raise AutopilotError if the command failed or was dropped, but not if it is still pending."""
    if result.outcome and result.outcome.kind != "applied":
        raise AutopilotError(f"{result.command.job} {failure_text}: {result.outcome.reason}")


def print_progress(result: CommandResult, target_text: str) -> None:
    progress = "runs with" if result.outcome else "is changing to"
    print_text(f"{result.command.job} {progress} {target_text}.")
