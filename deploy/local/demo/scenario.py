"""The demo's load stages, and the scaling that each one expects."""

import time
from collections.abc import Callable
from typing import NamedTuple

from autopilot.operations.status import JobDetail
from deploy.local.autopilot import Autopilot
from deploy.local.demo_job import DemoJob, JobOptions
from deploy.local.lag_meter import Lag, LagMeter
from deploy.local.process import LocalError, wait_until
from schemas.messages.event import Event
from schemas.reason_codes import ReasonCode

BASE_RATE = 275
STEP_FACTOR = 4
_STEADY_SECONDS = 10
# A scale-up does not wait for the warm-up to end, so the scenario does not either.
_MEASURED_CODES = (ReasonCode.WARMING_UP, ReasonCode.LEARNING, ReasonCode.STEADY)


def build_job_options(name: str) -> JobOptions:
    """A subtask processes about 500 records/s."""
    return JobOptions(name=name, sleep_ms=2)


def build_settings(job_name: str) -> dict[str, object]:
    """The default strategy. `interval` and `max_delay` only shorten the run."""
    return {"interval": "2s", "jobs": {job_name: {"mode": "autopilot", "max_delay": "20s"}}}


class ScalingError(LocalError):
    """The job was not scaled as expected."""


class DemoSample(NamedTuple):
    stage: str
    rate: float
    lag: Lag
    parallelism: dict[str, int]
    status: JobDetail
    changes: list[Event]
    """The outcome event of each change to the job."""

    @property
    def slot_count(self) -> int:
        return max(self.parallelism.values())

    @property
    def is_caught_up(self) -> bool:
        return self.lag.backlog_records < self.rate


class DemoScenario:
    """Each stage takes one sample per second, until its condition holds or it times out."""

    def __init__(
        self,
        job: DemoJob,
        autopilot: Autopilot,
        on_sample: Callable[[DemoSample], None],
        timeout_seconds: float = 180,
    ) -> None:
        self._job, self._autopilot, self._on_sample = job, autopilot, on_sample
        self._timeout_seconds = timeout_seconds
        self._lag_meter = LagMeter(job)

    def start_load(self) -> DemoSample:
        self._job.load.rate = BASE_RATE
        self._wait_until(
            "waiting for Autopilot to measure the job",
            lambda sample: sample.is_caught_up and sample.status.code in _MEASURED_CODES,
        )
        return self._hold_load()

    def increase_load(self, previous_sample: DemoSample) -> DemoSample:
        self._job.load.rate = BASE_RATE * STEP_FACTOR
        self._wait_until(
            f"the load is up {STEP_FACTOR}-fold; waiting for a scale-up",
            lambda sample: (
                sample.slot_count > previous_sample.slot_count
                and len(sample.changes) > len(previous_sample.changes)
            ),
        )
        self._wait_until("waiting for the backlog to drain", lambda sample: sample.is_caught_up)
        current_sample = self._hold_load()
        if (change_count := len(current_sample.changes) - len(previous_sample.changes)) > 1:
            raise ScalingError(f"The scale-up took {change_count} changes; expected 1.")
        return current_sample

    def decrease_load(self, previous_sample: DemoSample) -> DemoSample:
        self._job.load.rate = BASE_RATE
        return self._wait_until(
            "the load is down again; waiting for a scale-down",
            lambda sample: (
                sample.slot_count < previous_sample.slot_count
                and len(sample.changes) > len(previous_sample.changes)
            ),
        )

    def verify_counts(self) -> int:
        """Stop the load, check the job's count of each key, and return the total."""
        self._job.load.stop()
        expected_counts = self._job.load.get_delivered_counts()
        try:
            wait_until(
                lambda: self._job.read_output_counts() == expected_counts, "the last records", 30
            )
        except TimeoutError:
            raise ScalingError(
                f"The job's counts by key differ from its input: {sum(expected_counts.values()):,} "
                f"records produced, {sum(self._job.read_output_counts().values()):,} counted."
            ) from None
        return sum(expected_counts.values())

    def _hold_load(self) -> DemoSample:
        end_time = time.monotonic() + _STEADY_SECONDS
        return self._wait_until(
            "the job's throughput matches the input rate", lambda _: time.monotonic() > end_time
        )

    def _wait_until(self, stage: str, condition: Callable[[DemoSample], bool]) -> DemoSample:
        deadline = time.monotonic() + self._timeout_seconds
        while not condition(sample := self._take_sample(stage)):
            if time.monotonic() > deadline:
                raise ScalingError(
                    f"Timed out after {self._timeout_seconds:g} s: {stage}. "
                    f"Autopilot's last decision: {sample.status.reason}"
                )
            time.sleep(1)
        return sample

    def _take_sample(self, stage: str) -> DemoSample:
        job, autopilot = self._job, self._autopilot
        changes = [
            event
            for event in autopilot.get_history(job.name)
            if event.kind in ("applied", "failed")
        ]
        lag, status = self._lag_meter.measure_lag(), autopilot.get_status(job.name)
        sample = DemoSample(stage, job.load.rate, lag, job.get_parallelism(), status, changes)
        self._on_sample(sample)
        return sample
