lazy import asyncio

import typer

from autopilot.cli.options import ConfigOption, FlinkUrlsOption, JsonOption
from autopilot.cli.output import print_json, print_table
from schemas.errors import AutopilotError
lazy from autopilot.doctor import run_checks
lazy from autopilot.settings_loader import load_settings

app = typer.Typer()


@app.command("doctor")
def check_setup(
    config: ConfigOption = None, flink_urls: FlinkUrlsOption = None, as_json: JsonOption = False
) -> None:
    """Check every connection and permission, and print each fix. Read-only."""
    results = asyncio.run(run_checks(load_settings(config, {"flink": flink_urls})))
    failure_count = sum(result.status == "failed" for result in results)
    if as_json:
        print_json({"ok": not failure_count, "checks": results})
    else:
        rows = ((result.status, result.check, result.detail) for result in results)
        print_table(("Status", "Check", "Detail"), rows)
    if failure_count:
        raise AutopilotError(f"{failure_count} of {len(results)} checks failed; each names its fix")
