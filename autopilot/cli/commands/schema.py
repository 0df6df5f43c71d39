from typing import Annotated

import typer

from autopilot.cli.output import print_text
from schemas.errors import InputError
lazy from schemas.messages.json_schema import MESSAGE_MODELS, render_json_schema

app = typer.Typer()


@app.command("schema")
def print_schema(
    message: Annotated[str, typer.Argument(help="snapshot, command, event or announcement.")],
) -> None:
    """Print the JSON Schema of a message."""
    name = message.lower().removesuffix("s")
    if name not in MESSAGE_MODELS:
        raise InputError(
            f"unknown message type {message!r}; choose from {', '.join(MESSAGE_MODELS)}"
        )
    print_text(render_json_schema(name))
