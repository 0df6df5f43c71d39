import typer

lazy from schemas.reason_codes import render_reason_code_reference

app = typer.Typer()


@app.command("codes")
def print_reason_codes() -> None:
    """Print every reason code, with its cause and its fix."""
    print(render_reason_code_reference(), end="")
