"""Checks the results against the goals."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from benchmarks.real.autoscalers import AUTOPILOT, AUTOPILOT_BROKER, AUTOSCALERS
from benchmarks.real.results import (
    ABSOLUTE_TOLERANCE_SECONDS,
    RELATIVE_TOLERANCE,
    JobResult,
    Results,
)

MAX_LATE_RATIO = 0.5
MIN_ACCURATE_RATIO = 0.95


class Goal(NamedTuple):
    autoscaler: str
    description: str
    actual: str
    is_met: bool | None
    """None if the selected autoscalers and durations cannot test it."""


def select_jobs(jobs: Sequence[JobResult], autoscaler: str) -> list[JobResult]:
    return [job for job in jobs if job.copy.autoscaler.name == autoscaler]


def sum_costs(jobs: Sequence[JobResult]) -> tuple[float, int]:
    """Return the seconds over the limit and the number of rescales."""
    return sum(job.lag_violation_seconds for job in jobs), sum(job.rescale_count for job in jobs)


def check_goals(results: Results) -> Iterator[Goal]:
    names, jobs = results.setup.autoscalers, results.jobs
    baselines = [name for name in names if not AUTOSCALERS[name].is_autopilot]
    baseline = min(baselines, key=lambda name: sum_costs(select_jobs(jobs, name)), default=None)
    for name in (name for name in names if AUTOSCALERS[name].is_autopilot):
        yield from _compare_with_baseline(jobs, name, baseline)
        own_jobs = select_jobs(jobs, name)
        failure_count = sum(len(job.failures) for job in own_jobs)
        yield Goal(name, "No job fails", f"{failure_count} failures", not failure_count)
        complete_count = sum(job.is_complete for job in own_jobs)
        actual = f"{complete_count} of {len(own_jobs)} jobs"
        yield Goal(name, "Results are complete", actual, complete_count == len(own_jobs))
    if AUTOPILOT_BROKER.name in names or any(job.accuracy for job in jobs):
        yield _check_accuracy(jobs)
    if AUTOPILOT.name in names:
        yield _check_health(jobs)


def _compare_with_baseline(
    jobs: Sequence[JobResult], name: str, baseline: str | None
) -> Iterator[Goal]:
    lag_violation_seconds, rescale_count = sum_costs(select_jobs(jobs, name))
    late_goal = "At most half the better baseline's time over the limit"
    rescale_goal = "No more rescales than that baseline"
    if not baseline:
        yield Goal(name, late_goal, f"{lag_violation_seconds:.0f} s", None)
        yield Goal(name, rescale_goal, str(rescale_count), None)
        return
    baseline_seconds, baseline_count = sum_costs(select_jobs(jobs, baseline))
    actual = f"{lag_violation_seconds:.0f} s; {baseline}: {baseline_seconds:.0f} s"
    yield Goal(name, late_goal, actual, lag_violation_seconds <= MAX_LATE_RATIO * baseline_seconds)
    actual = f"{rescale_count}; {baseline}: {baseline_count}"
    yield Goal(name, rescale_goal, actual, rescale_count <= baseline_count)


def _check_accuracy(jobs: Sequence[JobResult]) -> Goal:
    counts = sum((job.accuracy for job in jobs), Counter[bool]())
    ratio = counts[True] / max(1, counts.total())
    description = (
        f"Reported delay is within {ABSOLUTE_TOLERANCE_SECONDS} s or {RELATIVE_TOLERANCE:.0%} "
        f"of the true source lag in {MIN_ACCURATE_RATIO:.0%} of samples"
    )
    actual = f"{ratio:.1%} of {counts.total()} samples"
    return Goal(AUTOPILOT_BROKER.name, description, actual, ratio >= MIN_ACCURATE_RATIO)


def count_overdue_samples(jobs: Sequence[JobResult], service: str) -> tuple[int, int]:
    """Return how many of `service`'s samples of overdue jobs were `healthy`, and their total."""
    counts = sum((job.overdue_health for job in jobs), Counter[tuple[str, str | None]]())
    total_count = sum(count for (name, _), count in counts.items() if name == service)
    return counts[service, "healthy"], total_count


def _check_health(jobs: Sequence[JobResult]) -> Goal:
    healthy_count, total_count = count_overdue_samples(jobs, AUTOPILOT.name)
    description = "No job reads `healthy` after a minute at twice its limit"
    actual = f"{healthy_count} of {total_count} samples"
    return Goal(AUTOPILOT.name, description, actual, not healthy_count if total_count else None)
