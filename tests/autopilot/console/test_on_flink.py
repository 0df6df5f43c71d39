"""The console in Chromium, controlling real Flink jobs through the service, Kafka and Redis."""

import json
import re
from contextlib import ExitStack, closing
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from deploy.local import DemoJob, JobOptions, wait_until
from deploy.local.topic_reader import TopicReader
from tests.support.service import ServiceProcess, build_shared_settings
from tests.support.simulated_service import ApiClient

MARKUP = "<img src=x onerror=alert(1)>"
SCRIPT = "<script>alert(2)</script>"
OVERLOADED_JOB_OPTIONS = {"rate": 70, "sleep_ms": 20}
# No test rescales these. Jobs with input run for one test only, since each costs CPU throughout.
IDLE_JOBS = {
    "rejected": {},
    "unaligned": {"unaligned": True},
    "no-checkpoints": {"checkpoint_seconds": 0},
}
FAST_POLICY = {"strategy": "adaptive", "max_parallelism": 2, "scale_up": {"busy": {"for": "3s"}}}


def wait_until_measured(service, kafka, names):
    """A source's partition count is reported some seconds after its arrival rate."""
    topic = f"{service.settings['kafka']['prefix']}.metrics"
    messages, uncounted_names = TopicReader(kafka.bootstrap_servers, topic), set(names)
    with ApiClient(service) as api:

        def is_measured():
            for message in messages:
                snapshot = json.loads(message.value())
                if any(vertex.get("partitions") for vertex in snapshot["operators"]):
                    uncounted_names.discard(snapshot["job"])
            jobs = api.get_json("fleet")["jobs"]
            measured_names = {job["job"] for job in jobs if job["arrivals"] is not None}
            return not uncounted_names and measured_names >= set(names)

        wait_until(is_measured, "the jobs to be measured")


@pytest.fixture(scope="module")
def service(tmp_path_factory, flink, kafka, redis):
    settings = build_shared_settings(kafka, redis, 1) | {"jobs": {"recommended": FAST_POLICY}}
    directory = tmp_path_factory.mktemp("console")
    with ServiceProcess(directory, flink=flink.url, interval="2s", **settings) as service_process:
        yield service_process


@pytest.fixture(scope="module")
def idle_jobs(flink, kafka, service):
    with ExitStack() as stack:
        for name, options in IDLE_JOBS.items():
            job = DemoJob(
                flink, kafka, JobOptions(name=name, **{"checkpoint_seconds": 10} | options)
            )
            stack.enter_context(closing(job)).submit(wait=False)
        wait_until_measured(service, kafka, IDLE_JOBS)
        yield


@pytest.fixture
def start_job(service, kafka, demo_job):
    def start_measured_job(name, **options):
        job = demo_job(name=name, checkpoint_seconds=2, **options)
        wait_until_measured(service, kafka, [name])
        return job

    return start_measured_job


def get_applied_events(console):
    return (
        console.get_card("History").get_by_role("listitem").filter(has_text=re.compile("^Applied"))
    )


def test_markup_in_names_is_rendered_as_text(console, start_job):
    start_job(MARKUP, operator=SCRIPT)
    page = console.open_page()
    page.get_by_role("link", name=MARKUP).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Fleet / {MARKUP}")
    expect(page.locator(".vertex strong")).to_have_text(["Source: orders", SCRIPT, "sink"])
    for tab, label in [
        ("Autopilot", "Parallelism per vertex"),
        ("Resources", "Vertices"),
    ]:
        console.select_tab(tab)
        expect(console.get_card(label)).to_contain_text(SCRIPT)
        expect(page.locator("main script, main img")).to_have_count(0)


def test_enabling_autopilot_rescales_the_job_and_updates_the_pages(console, start_job):
    job = start_job(f"{MARKUP} overloaded", operator=SCRIPT, **OVERLOADED_JOB_OPTIONS)
    page = console.open_page(job.name, "autopilot")
    page.get_by_role("radio", name="Adaptive").check()
    console.fill_field("For", "3s", page.get_by_role("group", name="Scale up on utilization"))
    console.fill_field("Max parallelism", 2)
    console.click_button("Save")
    console.expect_status("Saved.")
    console.select_tab("Overview")
    expect(console.get_card("Decision")).to_contain_text("the job's mode is monitor")
    vertex = page.locator(".vertex").filter(has_text=SCRIPT)
    expect(vertex).to_contain_text("Bottleneck")
    expect(vertex).to_have_class(re.compile("warning|danger"))
    assert job.get_parallelism()[SCRIPT] == 1

    console.select_tab("Autopilot")
    console.click_button("Autopilot")
    expect(console.get_card("Mode")).to_contain_text("overrides default monitor")
    console.select_tab("Overview")
    expect(get_applied_events(console)).to_contain_text("Parallelism 1 → 2")
    expect(get_applied_events(console)).to_contain_text(SCRIPT)
    expect(vertex.locator(".parallelism")).to_have_text(re.compile(r"\b2$"))
    expect(page.locator(".plot .change-marker")).to_have_count(3)
    assert job.get_parallelism()[SCRIPT] == 2

    console.open_page()
    row = page.get_by_role("row").filter(has_text=job.name)
    expect(row).to_contain_text(re.compile("Autopilot.*by edit.*Parallelism 1 → 2"))


def test_apply_recommendation_button_rescales_the_job(console, start_job):
    job = start_job("recommended", **OVERLOADED_JOB_OPTIONS)
    console.open_page("recommended")
    console.click_button("Apply recommendation")
    expect(get_applied_events(console)).to_contain_text(
        "a console user at 127.0.0.1 applied the recommendation"
    )
    assert job.get_parallelism()["count"] == 2


def test_daily_plan_can_be_created_applied_stopped_and_deleted(console, start_job):
    job = start_job("planned", rate=5)
    page = console.open_page("planned", "scheduled")
    console.fill_new_plan("day and night", ("09:00", 29), ("19:00", 9))
    # A time zone in which the current time is about 02:00.
    console.fill_field("Time zone", f"Etc/GMT{(datetime.now(UTC).hour + 10) % 24 - 12:+}")
    expect(console.get_period(1)).to_contain_text("8 partitions")
    console.click_button("Save and apply")
    plan = console.get_card("day and night")
    expect(plan.locator(".chip.success")).to_contain_text("Daily at 19:00")
    expect(plan.locator(".triggers li").first).to_contain_text("09:00")
    expect(plan.locator(".timeline-row")).to_have_count(8)

    console.select_tab("Overview")
    expect(get_applied_events(console)).to_contain_text("Parallelism 1 → 9")
    assert job.get_parallelism() == {"Source: orders": 8, "count": 9, "sink": 9}

    console.select_tab("Scheduled")
    console.click_button("Stop")
    console.expect_status("is stopped")
    console.click_button("Delete")
    console.confirm_dialog("Delete")
    expect(page.get_by_text("No plans yet")).to_be_visible()


def test_expert_form_edits_a_vertex_and_requires_confirmation(console, start_job):
    job = start_job("edited", rate=5)
    page = console.open_page("edited", "resources")
    console.select_form("Expert")
    page.get_by_role("button", name="count").click()
    vertex = page.get_by_role("group", name="Vertex", exact=True)
    console.fill_field("Parallelism", 3, vertex)
    vertex.get_by_label("Chaining").select_option("NEVER")
    review = console.get_card("Review")
    expect(review.get_by_role("row", name="count: chaining")).to_contain_text("Not applied")
    console.click_button("Apply")
    expect(page.get_by_role("dialog")).to_contain_text(re.compile(r"CU.*without a restart"))
    console.confirm_dialog("Confirm")
    console.expect_status("Command issued")
    wait_until(lambda: job.get_parallelism()["count"] == 3, "the new parallelism")


def test_autopilot_mode_and_applied_plans_are_mutually_exclusive(console, idle_jobs):
    console.open_page("rejected", "autopilot")
    console.click_button("Autopilot")
    expect(console.get_card("Mode")).to_contain_text("The strategy scales the job")
    console.select_tab("Scheduled")
    console.fill_new_plan("early", ("09:00", 1))
    console.click_button("Save and apply")
    console.expect_error("stop Autopilot first with Monitor, on the Autopilot tab")

    console.select_tab("Autopilot")
    console.click_button("Monitor")
    expect(console.get_card("Mode")).to_contain_text("only recommends changes")
    console.select_tab("Scheduled")
    console.click_button("Save and apply")
    console.expect_status("The plan early is applied.")

    console.fill_new_plan("late", ("10:00", 1))
    console.click_button("Save and apply")
    console.expect_error("the plan early is applied; stop it first with Stop")
    console.click_button("Cancel")
    console.click_button("Delete")
    console.confirm_dialog("Delete")
    console.expect_error("early is applied; stop it first")
    console.select_tab("Autopilot")
    console.click_button("Autopilot")
    console.expect_error("exclude each other; stop the plan early first")
    console.click_button("Stop the plan early")
    expect(console.get_card("Mode")).to_contain_text("only recommends changes")


def test_plan_with_triggers_within_30_minutes_is_rejected(console, idle_jobs):
    console.open_page("rejected", "scheduled")
    console.fill_new_plan("close", ("23:50", 2), ("00:20", 1))
    console.click_button("Save")
    console.expect_error("daily at 23:50 and daily at 00:20 can trigger within 30 min")
    console.get_period(2).get_by_label("Repeat").select_option("weekly")
    console.click_button("Save")
    console.expect_error("Period 2: a weekly period needs weekdays")
    console.click_button("Fri")
    console.click_button("Save")
    console.expect_error("weekly on fri at 00:20 can trigger within 30 min")


def test_plan_is_rejected_when_the_job_has_20_plans(console, idle_jobs, service):
    with ApiClient(service) as api:
        for number in range(20):
            api.save_plan("no-checkpoints", f"plan {number}").raise_for_status()
    console.open_page("no-checkpoints", "scheduled")
    console.fill_new_plan("one more", ("09:00", 1))
    console.click_button("Save")
    console.expect_error("20 plans at most; delete one")


def test_invalid_rules_and_limits_are_rejected(console, idle_jobs):
    page = console.open_page("unaligned", "autopilot")
    heap_rule = page.get_by_role("group", name="Increase memory on heap usage")
    console.fill_field("Above", "120%", heap_rule)
    console.click_button("Save")
    console.expect_error(re.compile(r"scale_up\.memory\.above: .*100%"))
    console.click_button("Discard")
    console.fill_field("Min parallelism", 9)
    console.fill_field("Max parallelism", 3)
    console.click_button("Save")
    console.expect_error("min_parallelism: should not exceed max_parallelism")


def test_review_shows_the_limit_that_clamps_the_parallelism(console, idle_jobs, service):
    console.open_page("rejected", "resources")
    review = console.get_card("Review")
    with ApiClient(service) as api:
        api.edit_policy("rejected", max_cpu=10_000, max_memory="10000GiB").raise_for_status()
        console.fill_field("Parallelism", 200)
        expect(review).to_contain_text("8 partitions")
        expect(review).to_contain_text("free slots; add TaskManagers")
        for values, expected_text in [
            ({"max_parallelism": 4}, "max_parallelism"),
            ({"max_cpu": 0.1}, "max_cpu"),
        ]:
            api.edit_policy("rejected", **values).raise_for_status()
            console.fill_field("Parallelism", 5 + api.get_revision("rejected"))
            expect(review).to_contain_text(re.compile(f"A limit applies.*{expected_text}"))


def test_session_cluster_memory_is_validated_but_not_applied(console, idle_jobs):
    console.open_page("rejected", "resources")
    console.fill_field("TaskManager memory", "2GiB")
    review = console.get_card("Review")
    expect(review.get_by_role("row", name="TaskManager memory")).to_contain_text("Not applied")
    expect(review).to_contain_text("taskmanager.memory.process.size: 2")
    console.fill_field("TaskManager memory", "200MiB")
    console.expect_error("cannot start")


@pytest.mark.parametrize(
    ("job", "expected_text"),
    [
        ("unaligned", "unaligned checkpoints; set allow_unaligned_rescale to rescale it"),
        ("no-checkpoints", "would lose the job's state, as it takes no checkpoints"),
    ],
)
def test_change_that_risks_state_loss_is_blocked(console, idle_jobs, job, expected_text):
    page = console.open_page(job, "resources")
    console.fill_field("Parallelism", 2)
    console.expect_error(expected_text)
    expect(page.get_by_role("button", name="Apply")).to_be_disabled()
