"""The console in Chromium, with simulated jobs: long histories, many jobs, cross-origin access."""

import math
import re
import threading
from contextlib import closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from schemas.messages.snapshot import Blocker, CheckpointHealth, JobCapabilities
from schemas.units import DAY, HOUR
from tests.autopilot.console.page_object import Console
from tests.support.service import ServiceProcess, build_shared_settings
from tests.support.simulated_service import (
    DAY_NIGHT_PLAN,
    ApiClient,
    make_simulated_job,
    run_simulated_service,
)

TABS = "overview", "autopilot", "scheduled", "resources"
SCHEDULER_BLOCKER = Blocker(code="scheduler", reason="it runs on the default scheduler")
FLEET = [
    make_simulated_job(
        "daily",
        lambda seconds: 3000 + 2500 * math.sin(math.tau * seconds / DAY),
        history_seconds=DAY + HOUR,
    ),
    make_simulated_job("late", lambda _: 5000, history_seconds=1200),
    make_simulated_job("operated", control=JobCapabilities()),
    make_simulated_job("stateless", control=JobCapabilities(stateless=True)),
    make_simulated_job("new", checkpoint_health=CheckpointHealth(completed=0, failures_in_a_row=0)),
    make_simulated_job("fixed", control=JobCapabilities(blocker=SCHEDULER_BLOCKER)),
    make_simulated_job("starting", operators=[], running_since=None),
    *(make_simulated_job(f"job-{number}") for number in range(3)),
]
STABLE_POLICY = {"strategy": "stable", "convergence": {"quiet": "10m", "total": "10m"}}


@pytest.fixture(scope="module")
def service(tmp_path_factory, kafka, redis):
    jobs = {
        "daily": STABLE_POLICY | {"mode": "autopilot"},
        "late": STABLE_POLICY,
        "new": {"strategy": "stable"},
    }
    with run_simulated_service(
        tmp_path_factory.mktemp("pages"), kafka, redis, FLEET, jobs=jobs
    ) as service_process:
        yield service_process


@pytest.fixture(scope="module")
def api(service):
    with ApiClient(service) as client:
        yield client


def test_fleet_page_searches_sorts_and_pauses_jobs(console, api):
    page = console.open_page()
    job_links = page.locator("tbody a")
    expect(job_links).to_have_text(sorted(job.model.name for job in FLEET))
    console.click_button("Lag / limit")
    expect(job_links.first).to_have_text("late")
    console.click_button("CU-h saved")
    expect(job_links.first).to_have_text("daily")
    console.fill_field("Search", "AUTOPILOT")
    expect(job_links).to_have_text(["daily"])
    for query in ("lagging", "late"):
        console.fill_field("Search", query)
        expect(job_links).to_have_text(["late"])

    console.click_button("Pause all")
    console.confirm_dialog("Pause all")
    console.expect_status("paused the fleet; Resume all resumes it")
    assert api.get_json("fleet")["paused"]
    console.click_button("Resume all")
    expect(page.get_by_role("button", name="Pause all")).to_be_visible()
    assert not api.get_json("fleet")["paused"]


def test_unknown_health_is_counted_and_shows_its_reason(console, service):
    service.wait_for_job("starting", health="unknown")
    page = console.open_page()
    console.fill_field("Search", "unknown")
    expect(page.locator("tbody a")).to_have_text(["starting"])
    expect(page.locator(".stat-grid")).to_contain_text("over the lag limit, 1 unknown")

    console.open_page("starting")
    expect(page.locator(".page-header .badge.warning")).to_have_text("Unknown")
    expect(page.locator(".alert", has_text="Health is unknown")).to_contain_text("tasks")
    console.open_page("job-0")
    expect(page.locator(".stat-grid")).to_contain_text("from pending records")


def test_pagination_of_1000_jobs_preserves_focus_when_rows_move(console, api):
    fleet = api.get_json("fleet")
    jobs = fleet["jobs"] = [fleet["jobs"][0] | {"job": f"job-{index}"} for index in range(1000)]
    console.page.route(re.compile("/api/fleet"), lambda route: route.fulfill(json=fleet))
    job_links = console.open_page().locator("tbody a")
    console.click_button("Next")
    expect(job_links).to_have_text([f"job-{index}" for index in range(50, 100)])
    job_links.nth(5).focus()
    del jobs[:2]
    expect(job_links.first).to_have_text("job-52")
    expect(console.page.locator(":focus")).to_have_text("job-55")


def test_overview_plots_one_day_with_changes_and_forecast(console, api):
    page = console.open_page("daily")
    expect(page.get_by_role("button", name="24 h")).to_have_attribute("aria-pressed", "true")
    changes = api.get_json("job/plots", "daily", minutes=1440)["changes"]
    assert changes
    expect(page.locator(".plot").first.locator(".change-marker")).to_have_count(len(changes))
    expect(page.locator(".plot .dashed")).to_have_count(1)
    expect(console.get_card("Decision")).to_contain_text("Holding")
    page.get_by_role("group", name="Plots").press("ArrowRight")
    expect(page.locator("figcaption").first).to_contain_text("expected, up to")


def test_example_plan_costs_30_cu_by_day_and_10_cu_by_night(console):
    console.open_page("job-0", "scheduled")
    console.fill_new_plan("day and night", ("09:00", 29), ("19:00", 9))
    console.click_button("Save")
    plan = console.get_card("day and night")
    expect(plan.locator(".chip")).to_have_text([re.compile("30 CU"), re.compile("10 CU")])
    expect(plan).to_contain_text(f"{7 * (10 * 30 + 14 * 10):,} CU-hours per week")


@pytest.mark.parametrize(
    ("job", "expected_text"),
    [("new", "The job has not converged"), ("late", "Lag exceeds")],
)
def test_no_plan_is_recommended_before_convergence(console, api, job, expected_text):
    console.open_page(job, "autopilot")
    expect(console.get_card("Convergence")).to_contain_text(expected_text)
    expect(console.get_card("Convergence").get_by_role("button")).to_have_count(0)
    assert (
        expected_text.lower()
        in api.get("job/recommendation", params={"job": job}).json()["message"]
    )


def test_recommended_plan_can_be_edited_merged_and_applied_in_autopilot_mode(console, api):
    page = console.open_page("daily", "autopilot")
    expect(page.get_by_label("Max change count").locator("option")).to_have_text([*"2345"])
    assert "2 to 5" in api.get("job/recommendation?job=daily&max_changes=6").json()["message"]
    console.click_button("Use the fixed plan")
    console.click_button("Save", console.get_card("New plan"))
    console.expect_status("The plan fixed is saved.")
    assert api.get_json("job", "daily")["mode"] == "autopilot"

    console.click_button("Edit the hourly plan")
    expect(page.locator(".period")).to_have_count(24)
    console.fill_field("count", 12, console.get_period(4))
    page.get_by_label("Max change count").select_option("2")
    console.click_button("Merge")
    expect(page.locator(".period")).to_have_count(2)
    console.fill_field("Name", "custom")
    console.click_button("Save and apply")
    expect(console.get_card("Mode")).to_contain_text("The job follows a plan")
    (applied_plan,) = (
        plan for plan in api.get_json("job/plans", "daily")["plans"] if plan["applied"]
    )
    assert (
        applied_plan["name"],
        max(period["parallelism"] for period in applied_plan["periods"]),
    ) == ("custom", 12)


def test_confirmation_dialog_shows_restart_and_cost(console, api):
    page = console.open_page("operated", "resources")
    expect(console.get_card("Review")).to_contain_text("No changes.")
    console.select_form("Basic")
    console.fill_field("TaskManager CPU", 4)
    console.click_button("Apply")
    expect(page.get_by_role("dialog")).to_contain_text("3 → 9 CU")
    expect(page.get_by_role("dialog")).to_contain_text("Restarts the job, with its state")
    page.keyboard.press("Escape")
    console.fill_field("TaskManager CPU", 400)
    console.expect_error(re.compile("cannot be applied.*request fewer resources"))
    assert [event for event in api.get_history("operated") if event["job"]] == []


@pytest.mark.parametrize(
    ("job", "expected_text"),
    [
        ("stateless", "upgradeMode is stateless; set it to savepoint"),
        ("new", "no checkpoint has completed yet; wait for one"),
        ("fixed", SCHEDULER_BLOCKER.reason),
    ],
)
def test_blocked_change_shows_its_reason(console, job, expected_text):
    console.open_page(job, "resources")
    console.select_form("Basic")
    console.fill_field("Parallelism", 4)
    console.expect_error(expected_text)


def test_concurrent_edits_merge_unless_they_conflict_on_a_key(console, api):
    def get_effective_values():
        values = api.get_json("job/policy", "job-1")["values"]
        return values["max_delay"]["value"], values["max_cpu"]["value"]

    console.open_page("job-1", "autopilot")
    console.fill_field("Max lag (max_delay)", "2m")
    api.edit_policy("job-1", max_cpu=8)
    console.click_button("Save")
    console.expect_status("Saved.")
    assert get_effective_values() == ("2m", 8)

    console.fill_field("Max lag (max_delay)", "3m")
    api.edit_policy("job-1", max_delay="5m")
    console.click_button("Save")
    console.expect_error('Not saved: max_delay is now "5m"')
    assert get_effective_values() == ("5m", 8)
    console.click_button("Save")
    console.expect_status("Saved.")
    console.click_button("Remove the edit of max_cpu")
    expect(console.page.get_by_label("Max CPU")).to_have_value("64")
    assert get_effective_values() == ("3m", 64)


def test_concurrently_modified_plan_is_not_overwritten(console, api):
    api.save_plan("job-2", "shared")
    console.open_page("job-2", "scheduled")
    console.click_button("Edit")
    api.save_plan("job-2", "shared", DAY_NIGHT_PLAN | {"timezone": "Europe/Paris"})
    console.click_button("Save")
    console.expect_error("shared has changed since you opened it")
    assert api.get_json("job/plans", "job-2")["plans"][0]["plan"]["timezone"] == "Europe/Paris"


def test_console_is_operable_by_keyboard(console, api):
    page = console.open_page()
    keyboard = page.keyboard

    def focus_with_tab_key(role, name):
        target = page.get_by_role(role, name=name, exact=True).element_handle()
        for _ in range(60):
            keyboard.press("Tab")
            if target.evaluate("node => node.matches(':focus-visible')"):
                return
        pytest.fail(f"Tab never reaches {name}")

    focus_with_tab_key("searchbox", "Search")
    keyboard.type("job-0")
    focus_with_tab_key("link", "job-0")
    keyboard.press("Enter")
    focus_with_tab_key("link", "Autopilot")
    keyboard.press("Enter")
    focus_with_tab_key("button", "Off")
    keyboard.press("Space")
    expect(console.get_card("Mode")).to_contain_text("Autoscaling is disabled")
    focus_with_tab_key("textbox", "Max lag (max_delay)")
    keyboard.type("9")
    with page.expect_response("**/api/job/policy?*"):  # A poll must not reset the input.
        pass
    keyboard.type("0s\n")
    console.expect_status("Saved.")
    job = api.get_json("job", "job-0")
    assert (job["mode"], job["max_delay"]) == ("off", 90)


def test_pages_fit_a_360_px_viewport(console):
    console.page.set_viewport_size({"width": 360, "height": 700})
    for route in [(), *(("daily", tab) for tab in TABS)]:
        page = console.open_page(*route)
        expect(page.locator(".card").first).to_be_visible()
        expect(page.get_by_text("Loading…")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, route


def test_cross_origin_reads_writes_and_framing_are_blocked(service, browser, api, tmp_path):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, browser.new_page() as page:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        pause_url = f"{service.url}/api/job/pause?job=job-2"
        (tmp_path / "index.html").write_text(
            f'<iframe src="{service.url}/"></iframe>'
            f'<form method="post" action="{pause_url}"><button>Send</button></form>'
        )
        for host in ("localhost", "127.0.0.1"):
            page.goto(f"http://{host}:{server.server_port}/")
            assert "Flink Autopilot" not in page.frames[1].content()
            fetch_script = "([url, init]) => fetch(url, init).then(r => r.text(), () => 'blocked')"
            assert page.evaluate(fetch_script, [f"{service.url}/api/fleet", {}]) == "blocked"
            page.evaluate(fetch_script, [pause_url, {"method": "POST", "mode": "no-cors"}])
            page.get_by_role("button").click()
            expect(page.locator("body")).to_contain_text("other web sites are refused")
        server.shutdown()
    assert api.get_json("job", "job-2")["paused"] is None


def test_console_requires_a_token_and_reports_an_outage(browser, kafka, redis, tmp_path):
    tokens = {"token": "writes", "read_token": "reads"}
    with (
        ServiceProcess(tmp_path, api=tokens, **build_shared_settings(kafka, redis, 1)).start(
            ready=False
        ) as service,
        closing(Console(browser, service.url)) as console,
    ):
        page = console.open_page()

        def sign_in(token):
            console.fill_field("Token", token)
            console.click_button("Sign in")

        sign_in("guess")
        console.expect_error("Invalid token.")
        sign_in("reads")
        expect(page.get_by_text("No jobs yet")).to_be_visible()
        expect(page.get_by_role("button", name="Pause all")).to_be_disabled()
        console.click_button("Sign out")
        sign_in("writes")
        expect(page.get_by_role("button", name="Pause all")).to_be_enabled()
        service.kill()
        console.expect_error("The service is unreachable")
