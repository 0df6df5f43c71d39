import typer

lazy from autopilot.settings_reference import render_settings_reference

app = typer.Typer()


@app.command("settings")
def print_settings_reference() -> None:
    """Print every key of the settings file, with its default and its description."""
    print(render_settings_reference(), end="")
