from contextlib import closing

import pytest

from deploy.local.browser import launch_chromium
from tests.autopilot.console.page_object import Console


# Playwright's event loop must be closed before another file's async tests run.
@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as chromium:
        yield chromium


@pytest.fixture
def console(service, browser):
    with closing(Console(browser, service.url)) as page_object:
        yield page_object
        print(page_object.page.locator("body").inner_text())  # Shown if the test fails.
