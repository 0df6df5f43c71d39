"""The `autopilot` command."""

import atexit
import gc
import importlib
import pkgutil
import sys

import typer

from autopilot.cli import commands
from autopilot.cli.output import print_warning
from schemas.errors import AutopilotError, InputError

app = typer.Typer(
    help="Keeps Flink jobs within their lag limit for the fewest CU-hours.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for module in pkgutil.iter_modules(commands.__path__):
    app.add_typer(importlib.import_module(f"{commands.__name__}.{module.name}").app)


def main() -> None:
    # Models and a fleet's state are millions of acyclic objects. At the default threshold the
    # garbage collector rescans them often, which slows commands and pauses an agent for a second.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # JSON is UTF-8, and job names can contain non-ASCII characters regardless of the locale.
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    try:
        app(prog_name="autopilot")
    except AutopilotError as error:
        print_warning(str(error))
        sys.exit(2 if isinstance(error, InputError) else 1)
