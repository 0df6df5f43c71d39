"""Times every route of the HTTP API, from the request to the end of the response."""

from datetime import UTC, datetime, timedelta
from typing import Any

from benchmarks.timings.environment import (
    CONVERGED_JOB,
    EDITED_JOB,
    OVERLOADED_JOB,
    PLAN,
    Environment,
)
from deploy.local import LocalError

_ROUND_COUNT = 5


def measure_endpoints(environment: Environment) -> None:
    paths = environment.get_json("openapi.json")["paths"]
    for _ in range(_ROUND_COUNT):
        for path in (path for path in paths if "get" in paths[path]):
            _measure_request(environment, "GET", path, CONVERGED_JOB)
        _measure_edits(environment)
    _measure_rescales(environment)
    routes = {f"`{method.upper()} {path}`" for path in paths for method in paths[path]}
    if missing_routes := routes - environment.timings.keys():
        raise LocalError(f"These routes were not measured: {', '.join(sorted(missing_routes))}")


def _measure_request(
    environment: Environment, method: str, path: str, job: str, body: object = None, **query: Any
) -> Any:
    with environment.measure_time(f"`{method} {path}`"):
        url = environment.service.url + path
        response = environment.api.request(method, url, params={"job": job, **query}, json=body)
    if response.is_error:
        raise LocalError(f"{method} {path}: {response.text}")
    return response


def _measure_edits(environment: Environment) -> None:
    start = (datetime.now(UTC) + timedelta(days=1)).replace(microsecond=0).isoformat()
    future_plan = {
        "periods": [{"repeat": "once", "date": "2099-01-01", "at": "9:00", "parallelism": 2}]
    }
    hourly_plan = {
        "periods": [
            {"repeat": "daily", "at": f"{hour}:00", "parallelism": 1 + hour} for hour in range(24)
        ]
    }
    revision = environment.get_json("job/policy", EDITED_JOB)["revision"]
    requests: list[tuple[str, str, object]] = [
        ("PATCH", "job/policy", {"revision": revision, "set": {"max_cpu": 900 + revision}}),
        ("PUT", "job/plans", {"plan": future_plan}),
        ("POST", "job/plans/apply", None),
        ("POST", "job/plans/stop", None),
        ("DELETE", "job/plans", None),
        ("POST", "job/plans/preview", {"plan": PLAN}),
        ("POST", "job/plans/merge/preview", {"plan": hourly_plan, "max_changes": 5}),
        ("POST", "job/announcements", {"start": start, "for": "1h", "factor": 3}),
        ("DELETE", "job/announcements", None),
        *(
            ("POST", f"{scope}/{action}", None)
            for scope in ("job", "fleet")
            for action in ("pause", "resume")
        ),
    ]
    for method, path, body in requests:
        revision = environment.get_json("job/policy", EDITED_JOB)["revision"]
        _measure_request(
            environment,
            method,
            f"/api/{path}",
            EDITED_JOB,
            body,
            name="future",
            start=start,
            revision=revision,
        )


def _measure_rescales(environment: Environment) -> None:
    proposal = {"plan": {"parallelism": 5}}
    review = _measure_request(
        environment, "POST", "/api/job/resources/preview", EDITED_JOB, proposal
    ).json()["review"]
    preconditions = {
        "review": review,
        "revision": environment.get_json("job/policy", EDITED_JOB)["revision"],
    }
    _measure_request(
        environment, "POST", "/api/job/resources/apply", EDITED_JOB, proposal | preconditions
    )
    environment.wait_for_outcome(EDITED_JOB)
    allocation = environment.get_json("job", OVERLOADED_JOB)["advice"]["size"]
    _measure_request(
        environment, "POST", "/api/job/advice/apply", OVERLOADED_JOB, {"size": allocation}
    )
    environment.wait_for_outcome(OVERLOADED_JOB)
    environment.store_previous_allocation(EDITED_JOB)
    _measure_request(environment, "POST", "/api/job/revert", EDITED_JOB)
    environment.wait_for_outcome(EDITED_JOB)
