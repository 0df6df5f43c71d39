"""Startup cost of the CLI, and the pages under docs/ that its commands generate."""

import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from autopilot.cli.main import app

DOCS_DIRECTORY = Path(__file__).parents[3] / "docs"
SLOW_PACKAGES = ("controller", "streams", "schemas.config", "numpy", "redis", "httpx", "filelock")


def test_help_imports_no_slow_package():
    command = [sys.executable, "-X", "importtime", "-m", "autopilot", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}

    assert "typer" in modules
    assert not [module for module in modules if module.startswith(SLOW_PACKAGES)]


@pytest.mark.parametrize(
    ("command", "page"), [("settings", "settings.md"), ("codes", "reason-codes.md")]
)
def test_generated_page_is_up_to_date(command, page):
    output = CliRunner().invoke(app, [command]).stdout
    assert (DOCS_DIRECTORY / page).read_text() == output, f"run `autopilot {command} > docs/{page}`"
