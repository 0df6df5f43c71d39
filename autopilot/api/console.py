"""Serves the console's static files."""

from pathlib import Path

from fastapi import FastAPI
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

_CONSOLE_DIRECTORY = Path(__file__).parent.parent / "console"


def mount_console(app: FastAPI) -> None:
    @app.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
    async def get_index_page() -> FileResponse:
        return FileResponse(_CONSOLE_DIRECTORY / "index.html")

    app.mount("/console", StaticFiles(directory=_CONSOLE_DIRECTORY))
