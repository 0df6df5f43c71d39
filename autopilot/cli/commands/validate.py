from pathlib import Path
from typing import Annotated

import typer

from autopilot.cli.output import print_text
lazy from autopilot.settings_loader import load_settings

app = typer.Typer()


@app.command("validate")
def validate_settings(file: Annotated[Path, typer.Argument(help="The settings file.")]) -> None:
    """Validate a settings file."""
    load_settings(file)
    print_text(f"{file} is valid.")
