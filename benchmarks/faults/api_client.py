"""Administers the fleet through the HTTP API, and records each read and write of a setting."""

import itertools
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import httpx

from benchmarks.faults.jobs import MONITORED, OVERRIDDEN, PAUSED, PLANNED
from benchmarks.faults.recording import AccessType, DataLoss, Recording, SettingAccess
from benchmarks.faults.worker import Worker
from deploy.local import wait_until


class ApiClient:
    def __init__(self, workers: Sequence[Worker], recording: Recording) -> None:
        self._workers, self._recording = itertools.cycle(workers), recording
        self._http = httpx.Client(timeout=5, trust_env=False)
        self._sequence = itertools.count(1)
        # The accesses to one setting must be recorded in the order in which they occur.
        self._lock = threading.RLock()

    def get_fleet(self) -> Any:
        return _retry_request(lambda: self._send_request("GET", "fleet"))

    def write_overrides(self) -> None:
        """Write the settings that only Redis stores."""
        _retry_request(
            lambda: self._send_write("pause", True, "POST", "job/pause", job=PAUSED.name)
        )
        _retry_request(lambda: self._set_policy_value(MONITORED.name, "mode", "monitor"))
        max_parallelism = OVERRIDDEN.max_parallelism
        _retry_request(
            lambda: self._set_policy_value(OVERRIDDEN.name, "max_parallelism", max_parallelism)
        )

    def recover_from_data_loss(self, lost_at: float) -> None:
        """Follow the instructions in the service's data loss message."""
        self.write_overrides()
        self._recording.data_losses.append(DataLoss(lost_at, time.time()))
        self.resume_fleet()

    def resume_fleet(self) -> None:
        _retry_request(lambda: self._send_request("POST", "fleet/resume"))

    def try_edit_policy(self) -> None:
        """Write a new value once, and ignore HTTP errors."""
        with suppress(httpx.HTTPError):
            self._set_policy_value(PAUSED.name, "max_cpu", 100.0 + next(self._sequence))

    def apply_plan(self, parallelism: int) -> None:
        _retry_request(lambda: self._replace_plan(parallelism))

    def read_overrides(self) -> None:
        for job, key in ((MONITORED, "mode"), (OVERRIDDEN, "max_parallelism"), (PAUSED, "max_cpu")):
            _retry_request(partial(self._read_policy_value, job.name, key))
        status = _retry_request(lambda: self._send_request("GET", "job", job=PAUSED.name))
        self._record_access("pause", "read", bool(status["paused"]))

    def _read_policy_value(self, job: str, key: str) -> int:
        """Record the value of `key`, and return the policy's revision."""
        with self._lock:
            policy = self._send_request("GET", "job/policy", job=job)
            self._record_access(f"{job} {key}", "read", policy["values"][key]["value"])
            return int(policy["revision"])

    def _set_policy_value(self, job: str, key: str, value: object) -> None:
        with self._lock:
            body = {"revision": self._read_policy_value(job, key), "set": {key: value}}
            self._send_write(f"{job} {key}", value, "PATCH", "job/policy", body, job=job)

    def _replace_plan(self, parallelism: int) -> None:
        job = PLANNED.name
        plan_list = self._send_request("GET", "job/plans", job=job)
        schedules = [plan["periods"][0]["when"] for plan in plan_list["plans"]]
        self._record_access("plan", "read", schedules)
        if plan_list["applied"]:
            revision = plan_list["revision"]
            plan_list = self._send_request("POST", "job/plans/stop", job=job, revision=revision)
        # The only period is always active. Its trigger time distinguishes it from earlier plans.
        trigger_time = time.strftime("%H:%M", time.gmtime(60 * next(self._sequence)))
        period = {"repeat": "daily", "at": trigger_time, "parallelism": parallelism}
        body = {"plan": {"periods": [period]}}
        query = {"job": job, "name": "shift", "revision": plan_list["revision"], "apply": True}
        self._send_write("plan", [f"daily at {trigger_time}"], "PUT", "job/plans", body, **query)

    def _send_write(self, setting: str, value: object, *request: Any, **query: Any) -> None:
        self._record_access(setting, "sent", value)
        self._send_request(*request, **query)
        self._record_access(setting, "confirmed", value)

    def _record_access(self, setting: str, access_type: AccessType, value: object) -> None:
        access = SettingAccess(time.time(), setting, access_type, str(value))
        self._recording.setting_accesses.append(access)

    def _send_request(self, method: str, path: str, body: object = None, **query: Any) -> Any:
        url = f"{next(self._workers).url}/api/{path}"
        return self._http.request(method, url, params=query, json=body).raise_for_status().json()


def _retry_request[T](send_request: Callable[[], T]) -> T:
    last_error = None

    def try_request() -> list[T]:
        """The list makes a falsy result count as success."""
        nonlocal last_error
        try:
            return [send_request()]
        except httpx.HTTPError as error:
            last_error = error
            time.sleep(0.5)
            return []

    try:
        return wait_until(try_request, "the API")[0]
    except TimeoutError as error:
        raise TimeoutError(f"{error} Last error: {last_error}") from None
