"""Reduces a recording to metrics per job."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import numpy as np

from benchmarks.real.autoscalers import AUTOPILOT_BROKER
from benchmarks.real.delay import Floats, compute_delays, read_probe_log, read_timestamps
from benchmarks.real.recording import (
    Completeness,
    Deployment,
    HostSample,
    JobCopy,
    Measurement,
    Setup,
    StatusSample,
    Submission,
    read_records,
)
from benchmarks.real.workloads import MAX_DELAY_SECONDS
from schemas.units import HOUR, MINUTE

ABSOLUTE_TOLERANCE_SECONDS = 15
RELATIVE_TOLERANCE = 0.2
MAX_SNAPSHOT_AGE_SECONDS = 30
OVERDUE_DELAY_SECONDS = 2 * MAX_DELAY_SECONDS
OVERDUE_DURATION_SECONDS = MINUTE
# Autopilot cannot report on a job before it has read it twice.
DISCOVERY_SECONDS = 30


@dataclass(frozen=True)
class Series:
    """`values` at `times`, which are one second apart."""

    times: Floats
    values: Floats

    def interpolate_value(self, time: float) -> float:
        return float(np.interp(time, self.times, self.values))

    def get_values_between(self, start: float, end: float) -> Floats:
        return self.values[(self.times >= start) & (self.times < end)]


@dataclass(frozen=True)
class JobResult:
    copy: JobCopy
    lag_violation_seconds: float
    max_delay_seconds: float
    slots: list[int]
    """At the start of the measured interval, and after each rescale in it."""
    slot_hours: float
    failures: list[str] = field(default_factory=list)
    completeness: Completeness | None = None
    age_at_step_seconds: float = 0
    accuracy: Counter[bool] = field(default_factory=Counter)
    """Samples with access to the broker, by whether they were within the tolerance."""
    overdue_health: Counter[tuple[str, str | None]] = field(default_factory=Counter)
    """Samples after a minute at twice the limit, by service and reported health."""

    @property
    def rescale_count(self) -> int:
        return len(self.slots) - 1

    @property
    def is_complete(self) -> bool:
        if not (result := self.completeness):
            return False
        has_duplicates = self.copy.workload.is_exactly_once and result.duplicate_count
        return not (result.missing_count or result.unexpected_count or has_duplicates)


@dataclass(frozen=True)
class Results:
    setup: Setup
    jobs: list[JobResult]
    host_samples: list[HostSample]
    """The samples within measured intervals."""


def load_results(root: Path) -> Results:
    """Leaves out jobs whose measured interval did not end."""
    (setup,), samples = read_records(root, Setup), read_records(root, HostSample)
    jobs: list[JobResult] = []
    measured_samples: dict[float, HostSample] = {}
    for copy in setup.list_copies(root):
        for interval in read_records(copy.directory, Measurement):
            jobs.append(load_job_result(copy, interval))
            measured_samples |= {
                sample.time: sample
                for sample in samples
                if interval.step < sample.time < interval.end
            }
    return Results(setup, jobs, list(measured_samples.values()))


def load_job_result(copy: JobCopy, interval: Measurement) -> JobResult:
    directory = copy.directory
    (submission,) = read_records(directory, Submission)
    timestamps_ms = read_timestamps(copy.batches_path)
    first_id = int(np.searchsorted(timestamps_ms, submission.start_timestamp_ms))
    times = np.arange(np.floor(submission.time), interval.end + 1)

    def compute_probe_delays(probe: str) -> Floats:
        return compute_delays(timestamps_ms, first_id, read_probe_log(directory / probe), times)

    delay = source_lag = Series(times, compute_probe_delays("work"))
    if "$read_" in copy.workload.query:
        lags = [compute_probe_delays(f"read_{table}") for table in copy.workload.inputs]
        source_lag = Series(times, np.max(lags, axis=0))
    measured_delays = delay.get_values_between(interval.start, interval.end)
    deployments = read_records(directory, Deployment)
    failures = {
        time: trace for deployment in deployments for time, trace in deployment.failures.items()
    }
    slots, slot_hours = compute_slots(deployments, interval)
    first_sample_time = max(interval.start, submission.time + DISCOVERY_SECONDS)
    samples = [
        sample
        for sample in read_records(directory, StatusSample)
        if first_sample_time <= sample.time < interval.end
    ]
    return JobResult(
        copy,
        lag_violation_seconds=float(np.sum(measured_delays > MAX_DELAY_SECONDS)),
        max_delay_seconds=float(measured_delays.max(initial=0)),
        slots=slots,
        slot_hours=slot_hours,
        failures=list(failures.values()),
        completeness=next(iter(read_records(directory, Completeness)), None),
        age_at_step_seconds=interval.step - submission.time,
        accuracy=Counter(
            is_accurate(sample, source_lag)
            for sample in samples
            if sample.service == AUTOPILOT_BROKER.name
        ),
        overdue_health=Counter(
            (sample.service, sample.status.health)
            for sample in samples
            if is_overdue(delay, sample.time)
        ),
    )


def compute_slots(
    deployments: Sequence[Deployment], interval: Measurement
) -> tuple[list[int], float]:
    """Return `JobResult.slots` and `slot_hours`. The slot count is the highest parallelism."""
    changes: list[Deployment] = []
    for deployment in deployments:
        if deployment.state != "RUNNING" or deployment.time >= interval.end:
            continue
        if deployment.time <= interval.start:
            changes = [deployment]
        elif not changes or deployment.parallelism != changes[-1].parallelism:
            changes.append(deployment)
    slots = [max(change.parallelism.values()) for change in changes] or [0]
    boundaries = pairwise([interval.start, *(change.time for change in changes[1:]), interval.end])
    spans = zip(slots, boundaries, strict=True)
    return slots, sum(count * (end - start) for count, (start, end) in spans) / HOUR


def is_accurate(sample: StatusSample, source_lag: Series) -> bool:
    """Compare at the time of the sample's snapshot. A missing or stale delay is inaccurate."""
    delay, read_at = sample.status.delay, sample.status.read_at
    if delay is None or not read_at or sample.time - read_at.timestamp() > MAX_SNAPSHOT_AGE_SECONDS:
        return False
    actual = source_lag.interpolate_value(read_at.timestamp())
    return abs(delay - actual) <= max(ABSOLUTE_TOLERANCE_SECONDS, RELATIVE_TOLERANCE * actual)


def is_overdue(delay: Series, time: float) -> bool:
    """Whether the delay was at least twice the limit throughout the minute before `time`."""
    start = time - OVERDUE_DURATION_SECONDS
    if start < delay.times[0]:
        return False
    return bool(delay.get_values_between(start, time).min() >= OVERDUE_DELAY_SECONDS)
