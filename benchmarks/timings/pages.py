"""Times every console page, in a new tab, until its content is rendered."""

from urllib.parse import urlencode

from playwright.sync_api import Page

from benchmarks.timings.environment import CONVERGED_JOB, Environment
from deploy.local.browser import launch_chromium

_ROUND_COUNT = 3
_READY_SELECTORS = {
    "overview": ".plot-area svg",
    "autopilot": "role=progressbar",
    "scheduled": "text=New plan",
    "resources": "input",
}


def measure_pages(environment: Environment) -> None:
    url = environment.service.url
    with launch_chromium() as browser:
        for _ in range(_ROUND_COUNT):
            for tab, selector in _READY_SELECTORS.items():
                with browser.new_page() as page, environment.measure_time(f"Page: {tab}"):
                    page.goto(f"{url}/#{urlencode({'job': CONVERGED_JOB, 'tab': tab})}")
                    _wait_for_render(page, selector)
            with browser.new_page() as page:
                with environment.measure_time("Page: fleet"):
                    page.goto(url)
                    _wait_for_render(page, "tbody a")
                page.get_by_role("button", name="Job").focus()
                with environment.measure_time("Page: fleet, sorting"):
                    page.keyboard.press("Enter")
                    _wait_for_render(page, "tbody a")
                page.get_by_label("Search").focus()
                with environment.measure_time("Page: fleet, a keystroke in Search"):
                    page.keyboard.type("7")
                    _wait_for_render(page, "tbody a")


def _wait_for_render(page: Page, selector: str) -> None:
    page.locator(selector).first.wait_for()
    page.evaluate("new Promise(resolve => requestAnimationFrame(() => setTimeout(resolve)))")
