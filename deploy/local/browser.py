"""Headless Chromium, driven by Playwright."""

from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, sync_playwright

from deploy.local.programs import find_program

_OFFLINE_ARGUMENTS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def launch_chromium() -> Iterator[Browser]:
    """No other event loop can run in this thread until the context exits."""
    executable_path = find_program("chromium", apt="chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable_path, args=_OFFLINE_ARGUMENTS)
