import signal
import sys
from typing import Annotated

import typer

from autopilot.cli.options import ConfigOption, DataDirOption, FlinkUrlsOption
lazy from autopilot.service.logs import configure_logs
lazy from autopilot.service.run import run_service

app = typer.Typer()


@app.command("run")
def start_service(
    config: ConfigOption = None,
    flink_urls: FlinkUrlsOption = None,
    listen_address: Annotated[
        str | None, typer.Option("--listen", metavar="HOST:PORT", help="Default: 127.0.0.1:8080.")
    ] = None,
    data_dir: DataDirOption = None,
    mode: Annotated[str | None, typer.Option(help="The default mode of jobs.")] = None,
    roles: Annotated[
        list[str] | None,
        typer.Option(
            "--role", help="Run only this role: collector, ingest, agent or actuator. Repeatable."
        ),
    ] = None,
    is_verbose: Annotated[bool, typer.Option("--verbose", help="Include Faust's logs.")] = False,
) -> None:
    """Run the service. By default it only recommends, and changes no job."""
    # Until the service installs its own handler, SIGTERM unwinds the stack as SIGINT does.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    configure_logs(verbose=is_verbose)
    options = {
        "flink": flink_urls,
        "listen": listen_address,
        "data_dir": data_dir and data_dir.absolute(),
        "defaults": mode and {"mode": mode},
    }
    run_service(config, options, roles or [])
