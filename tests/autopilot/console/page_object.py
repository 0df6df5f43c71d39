"""A page object for the console in one Chromium tab."""

from urllib.parse import urlencode

from playwright.sync_api import expect

TIMEOUT_MS = 90_000


class Console:
    """`close` fails after a script error, native dialog, CSP violation or external request."""

    def __init__(self, browser, url, **options):
        self.url, self.errors = url, []
        options = {"timezone_id": "UTC", "viewport": {"width": 1280, "height": 900}} | options
        self.page = page = browser.new_context(**options).new_page()
        page.set_default_timeout(TIMEOUT_MS)
        expect.set_options(timeout=TIMEOUT_MS)
        page.on("pageerror", lambda error: self.errors.append(error.stack))
        page.on("dialog", self._record_dialog)
        page.on("request", self._record_external_request)
        page.on("console", self._record_csp_violation)

    def _record_dialog(self, dialog):
        self.errors.append(dialog.message)
        dialog.dismiss()

    def _record_external_request(self, request):
        if not request.url.startswith(self.url):
            self.errors.append(request.url)

    def _record_csp_violation(self, message):
        if "Content Security Policy" in message.text:
            self.errors.append(message.text)

    def open_page(self, job=None, tab="overview"):
        self.page.goto(f"{self.url}/#{urlencode({'job': job, 'tab': tab}) if job else ''}")
        return self.page

    def select_tab(self, tab):
        self.page.get_by_role("navigation").get_by_role("link", name=tab).click()

    def get_card(self, title):
        return self.page.get_by_role("region", name=title, exact=True)

    def get_period(self, number):
        return self.page.get_by_role("group", name=f"Period {number}", exact=True)

    def click_button(self, label, container=None):
        (container or self.page).get_by_role("button", name=label, exact=True).click()

    def fill_field(self, label, value, container=None):
        (container or self.page).get_by_label(label, exact=True).fill(str(value))

    def confirm_dialog(self, label):
        self.click_button(label, self.page.get_by_role("dialog"))

    def expect_error(self, expected_text):
        expect(self.page.get_by_role("alert")).to_contain_text(expected_text)

    def expect_status(self, expected_text):
        expect(self.page.get_by_role("status").filter(has_text=expected_text)).to_be_visible()

    def select_form(self, form):
        self.click_button(form)
        expect(self.get_card(form)).to_be_visible()

    def fill_new_plan(self, name, *periods):
        """Each period is a pair of a daily trigger time and a parallelism."""
        self.click_button("New plan")
        self.fill_field("Name", name)
        for number, (trigger_time, parallelism) in enumerate(periods, 1):
            if number > 1:
                self.click_button("Add period")
            self.fill_field("At", trigger_time, self.get_period(number))
            self.fill_field("Parallelism", parallelism, self.get_period(number))

    def close(self):
        self.page.context.close()
        assert self.errors == []
