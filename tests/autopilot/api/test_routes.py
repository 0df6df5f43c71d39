"""The HTTP API of a running service with tokens. Each test that edits uses a separate job."""

import asyncio
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from typer.testing import CliRunner

from autopilot.cli.main import app
from controller.state.control_state import save_annotations
from deploy.local import wait_until
from schemas.api.error import MAX_REQUEST_BYTES
from tests.support.fixtures import open_runtime
from tests.support.simulated_service import (
    DAY_NIGHT_PLAN,
    ApiClient,
    make_simulated_job,
    run_simulated_service,
)

WRITE_TOKEN, READ_TOKEN = "token-that-writes", "token-that-reads"
SPECIAL_JOB_NAME = "a/../b?c=#d %2e 名"
JOBS = ["guarded", "raced", "stale", "layered", "recorded", "typed", "fuzzed", SPECIAL_JOB_NAME]


@pytest.fixture(scope="module")
def service(tmp_path_factory, kafka, redis):
    fleet = [
        *map(make_simulated_job, JOBS),
        make_simulated_job("late", lambda _: 5000, history_seconds=1800),
    ]
    with run_simulated_service(
        tmp_path_factory.mktemp("api"),
        kafka,
        redis,
        fleet,
        api={"token": WRITE_TOKEN, "read_token": READ_TOKEN, "hosts": ["autopilot.example.com"]},
        jobs={
            "layered": {"max_delay": "2m", "max_cpu": 10, "cooldown": "5m"},
            "late": {"max_parallelism": 3},
        },
    ) as service:
        yield service


@pytest.fixture(scope="module")
def api(service):
    with ApiClient(service, WRITE_TOKEN) as client:
        yield client


@pytest.fixture(scope="module")
def routes(api):
    paths = api.get_json("openapi.json")["paths"]
    all_routes = [(method.upper(), path) for path in paths for method in paths[path]]
    assert len(all_routes) > 25
    return [
        (method, path.removeprefix("/api/"))
        for method, path in all_routes
        if path.startswith("/api/")
    ]


def invoke_cli(service, *arguments):
    return CliRunner().invoke(
        app, [*arguments, "--config", str(service.directory / "settings.yaml")]
    )


def get_error(response):
    return response.status_code, response.json()["code"]


def collect_errors(api, routes, **options):
    return {
        get_error(api.request(*route, params={"job": "guarded"}, **options)) for route in routes
    }


@pytest.mark.parametrize("token", [None, "wrong", WRITE_TOKEN[:-1], WRITE_TOKEN + "x"])
def test_every_route_requires_a_valid_token(service, routes, token):
    with ApiClient(service, token) as client:
        assert collect_errors(client, routes) == {(401, "unauthorized")}


def test_read_token_allows_only_reads_and_previews(service, api, routes):
    write_routes = [
        (method, path)
        for method, path in routes
        if method != "GET" and not path.endswith("/preview")
    ]
    with ApiClient(service, READ_TOKEN) as read_client:
        assert collect_errors(read_client, write_routes) == {(403, "read_only")}
        assert read_client.get_json("access") == {"may_write": False}
        assert read_client.get_json("job", "guarded")["cu"] == 3
        preview = read_client.post("job/plans/preview?job=guarded", json={"plan": DAY_NIGHT_PLAN})
    assert [period["cu"] for period in preview.json()["periods"]] == [30, 10]
    assert api.get_history("guarded") == []


def test_pages_and_probes_neither_require_nor_leak_the_token(service):
    for path in ("/", "/console/main.js", "/api/openapi.json", "/healthz", "/readyz", "/metrics"):
        response = service.get(path)
        assert response.status_code == 200
        assert WRITE_TOKEN not in response.text + service.log
        assert "frame-ancestors 'none'" in response.headers["content-security-policy"]


@pytest.mark.parametrize(
    "headers",
    [
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "https://other.example.com"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
    ids=json.dumps,
)
def test_cross_site_request_is_rejected_despite_valid_token(api, routes, headers):
    preflight_route = ("OPTIONS", "job/policy")
    assert collect_errors(api, [*routes, preflight_route], headers=headers) == {(403, "cross_site")}
    assert api.get_history("guarded") == []


@pytest.mark.parametrize("host", ["other.example.com", "localhost.example.com:80", "intranet"])
def test_unknown_host_header_is_rejected(service, api, routes, host):
    pages = [("GET", service.url + path) for path in ("/", "/metrics")]
    assert collect_errors(api, routes + pages, headers={"Host": host}) == {(403, "foreign_host")}


@pytest.mark.parametrize("host", ["localhost:8080", "[::1]:8080", "Autopilot.Example.com"])
def test_known_host_header_is_accepted(api, host):
    assert api.get("fleet", headers={"Host": host, "Origin": f"https://{host}"}).is_success


def test_oversized_or_malformed_body_is_rejected(api):
    def request_preview(request_body):
        headers = {"Content-Type": "application/json"}
        return api.post("job/plans/preview?job=guarded", content=request_body, headers=headers)

    max_size_body = json.dumps({"plan": DAY_NIGHT_PLAN}).encode().ljust(MAX_REQUEST_BYTES)
    assert request_preview(max_size_body).is_success
    assert get_error(request_preview(max_size_body + b" ")) == (413, "too_large")
    assert get_error(request_preview(iter([max_size_body, b" "]))) == (413, "too_large")
    for malformed_body in (b"{", b"[" * 100_000, b'{"plan": NaN}', b'"\\ud800"', b"\xff"):
        assert get_error(request_preview(malformed_body)) == (400, "not_json")


def test_only_one_concurrent_edit_succeeds(api):
    with ThreadPoolExecutor(8) as executor:
        responses = list(
            executor.map(lambda cpu: api.edit_policy("raced", 0, max_cpu=cpu), range(10, 18))
        )
    (accepted_policy,) = (response.json() for response in responses if response.is_success)
    assert {get_error(response) for response in responses if not response.is_success} == {
        (409, "conflict")
    }
    assert api.get_json("job/policy", "raced") == accepted_policy
    assert len(api.get_history("raced")) == 1


def test_every_editing_route_rejects_an_outdated_revision(api):
    api.save_plan("stale", "theirs").raise_for_status()
    query = {"job": "stale", "name": "theirs", "revision": 0}
    preview_body = {"plan": {"operators": {"count": {"chaining": "NEVER"}}}}
    review = api.post("job/resources/preview", params=query, json=preview_body).json()["review"]
    apply_body = preview_body | {"review": review, "revision": 0}
    responses = [
        api.edit_policy("stale", 0, mode="off"),
        api.save_plan("stale", "theirs", revision=0),
        api.delete("job/plans", params=query),
        api.post("job/plans/apply", params=query),
        api.post("job/plans/stop", params=query),
        api.post("job/resources/apply", params=query, json=apply_body),
    ]
    assert {get_error(response) for response in responses} == {(409, "conflict")}
    assert api.get_revision("stale") == 1


def test_policy_values_report_their_source_and_layers(service, api):
    async def save_annotation():
        async with open_runtime(service.settings) as runtime:
            policy = {"max_delay": "3 min", "max_cpu": 20}
            await save_annotations(runtime.store, ["layered"], {"layered": policy})

    asyncio.run(save_annotation())
    response = api.edit_policy("layered", max_delay="4m", **{"scale_up.gc": "off"})
    values_by_key = response.json()["values"]
    assert values_by_key["max_delay"] == {
        "value": "4m",
        "source": "edit",
        "layers": {"default": "1m", "settings": "2m", "annotation": "3m", "edit": "4m"},
    }
    keys = "max_cpu", "cooldown", "min_parallelism", "scale_up.gc"
    assert [(values_by_key[key]["value"], values_by_key[key]["source"]) for key in keys] == [
        (20, "annotation"),
        ("5m", "settings"),
        (1, "default"),
        ("off", "edit"),
    ]
    assert api.get_json("job", "layered")["max_delay"] == 240

    values_by_key = api.edit_policy("layered", unset=["max_delay"]).json()["values"]
    assert values_by_key["max_delay"]["source"] == "annotation"
    assert api.get_json("job", "layered")["max_delay"] == 180


def test_every_change_is_recorded_in_the_history(api):
    start_time = (datetime.now(UTC) + timedelta(days=1)).replace(microsecond=0).isoformat()

    def send_request(method, path, body=None):
        query = {"job": "recorded", "name": "calm", "start": start_time}
        query["revision"] = api.get_revision("recorded")
        return api.request(method, path, params=query, json=body).raise_for_status().json()

    def apply_resources(plan):
        review = send_request("POST", "job/resources/preview", {"plan": plan})["review"]
        body = {"plan": plan, "review": review, "revision": api.get_revision("recorded")}
        send_request("POST", "job/resources/apply", body)

    future_plan = {
        "periods": [{"repeat": "once", "date": "2099-01-01", "at": "09:00", "parallelism": 2}]
    }
    send_request("POST", "job/pause")
    api.edit_policy("recorded", max_cpu=32)
    api.edit_policy("recorded", unset=["max_cpu"])
    send_request("PUT", "job/plans", {"plan": future_plan})
    send_request("POST", "job/plans/apply")
    send_request("POST", "job/plans/stop")
    send_request("DELETE", "job/plans")
    send_request("POST", "job/announcements", {"start": start_time, "for": "1h", "factor": 3})
    send_request("DELETE", "job/announcements")
    send_request("POST", "job/resume")
    apply_resources({"operators": {"count": {"chaining": "NEVER"}}})
    apply_resources({"parallelism": 3})

    reasons = [
        event["reason"] for event in api.get_history("recorded") if event["kind"] != "dropped"
    ]
    expected = [
        "paused the job",
        "set max_cpu to 32",
        "unset max_cpu",
        "saved the plan calm",
        "applied the plan calm",
        "stopped the plan calm",
        "deleted the plan calm",
        "announced 3 times the usual load",
        "cancelled the load",
        "resumed the job",
        "stored a resource plan",
        "set read: parallelism to 3",
    ]
    for reason, expected_text in zip(reasons, expected, strict=True):
        assert reason.startswith(f"an API client at 127.0.0.1 {expected_text}")


def test_invalid_edit_reports_its_key_and_changes_nothing(api):
    for values_by_key, expected_text in [
        ({"max_dely": "1m"}, "did you mean max_delay"),
        ({"max_delay": "soon"}, "max_delay"),
        ({"min_parallelism": 9, "max_parallelism": 3}, "should not exceed max_parallelism"),
        ({"plans": {}}, "cannot be set here"),
    ]:
        response = api.edit_policy("guarded", max_cpu=5, **values_by_key)
        assert get_error(response) == (422, "invalid")
        assert expected_text in response.json()["message"]
    assert api.get_revision("guarded") == 0


def test_job_name_allows_special_characters_and_typo_gets_a_suggestion(api):
    assert api.get_json("job", SPECIAL_JOB_NAME)["job"] == SPECIAL_JOB_NAME
    response = api.get("job?job=gaurded")
    assert get_error(response) == (404, "unknown_job")
    assert "did you mean guarded" in response.json()["message"]


def test_cli_and_api_share_the_runtime_override(service, api):
    api.edit_policy("typed", max_delay="2m")
    conflict_result = invoke_cli(
        service, "policy", "set", "typed", "max_delay=9m", "--revision", "0"
    )
    assert "conflict on job typed (expected 0, found 1)" in str(conflict_result.exception)
    table = invoke_cli(service, "policy", "set", "typed", "scale_up.busy.above=70%").stdout
    assert re.search(r"max_delay\s+2m\s+edit\s+1m \(default\)", table)
    policy_view = json.loads(
        invoke_cli(service, "policy", "unset", "typed", "max_delay", "--json").stdout
    )
    assert policy_view == api.get_json("job/policy", "typed")
    assert policy_view["values"]["scale_up.busy.above"]["value"] == 0.7


def test_only_the_confirmed_recommendation_is_applied(service, api):
    advice = wait_until(lambda: api.get_json("job", "late")["advice"], "advice")
    other_allocation = {
        "parallelism": {
            id: parallelism + 50 for id, parallelism in advice["size"]["parallelism"].items()
        }
    }
    response = api.post("job/advice/apply?job=late", json={"size": other_allocation})
    assert get_error(response) == (409, "refused")
    assert "the advice has changed" in response.json()["message"]
    assert "--yes" in str(invoke_cli(service, "apply-advice", "late").exception)
    assert "issued" not in {event["kind"] for event in api.get_history("late")}

    result = json.loads(
        invoke_cli(service, "apply-advice", "late", "-y", "--wait=0", "--json").stdout
    )
    assert result["command"]["target"] == advice["size"]


def test_plots_contain_history_and_forecast(api):
    plots = api.get_json("job/plots", "late", minutes=60)
    known_rates = [rate for rate in plots["arrivals"] if rate is not None]
    assert len(known_rates) >= 28
    assert known_rates[-5] == pytest.approx(5000, rel=0.05)
    assert plots["forecast"][0]["mean"] == pytest.approx(5000, rel=0.05)
    assert plots["arrivals"][0] is None


def test_fuzzing_finds_no_server_error_or_schema_violation(service, tmp_path):
    """Must run last, since it pauses the fleet."""
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"query.job" = "fuzzed"\n')
    checks = (
        "not_a_server_error,status_code_conformance,content_type_conformance,"
        "response_schema_conformance"
    )
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{service.url}/api/openapi.json"]
    command += [
        "--header",
        f"Authorization: Bearer {WRITE_TOKEN}",
        "--checks",
        checks,
        "--seed",
        "7",
    ]
    command += ["--phases", "examples,fuzzing", "--max-examples", "6", "--max-redirects", "0"]
    command += ["--generation-database", "none", "--suppress-health-check", "all"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    assert int(re.search(r"(\d+) generated", process.stdout)[1]) > 100
    assert "Traceback" not in service.log
