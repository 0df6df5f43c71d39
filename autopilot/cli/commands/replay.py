from typing import Annotated

import typer

from autopilot.cli.options import ConfigOption, JsonOption
from autopilot.cli.output import print_text, print_warning
lazy from autopilot.replay import replay_snapshots
lazy from autopilot.settings_loader import load_settings

app = typer.Typer()


@app.command("replay")
def replay_file(
    file: Annotated[
        typer.FileBinaryRead, typer.Argument(help="One snapshot per line; - is standard input.")
    ],
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print the decision for each recorded snapshot. Changes are treated as issued."""
    for decision in replay_snapshots(file, load_settings(config), print_warning):
        if as_json:
            null_fields = {name for name, value in decision if value is None}
            print(decision.model_dump_json(exclude=null_fields - {"job", "time"}), flush=True)
        else:
            time_text = f"{decision.time:%Y-%m-%d %H:%M:%S}" if decision.time else "-"
            print_text(
                f"{time_text}  {decision.job or '-'}  {decision.action:7}  {decision.reason}"
            )
