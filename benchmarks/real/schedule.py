"""When each trial starts its jobs and steps its load.

Trials are staggered, because two cores cannot run, let alone restart, all jobs at once.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from benchmarks.real.recording import JobCopy
from schemas.units import MINUTE

# A third of the 10 s snapshot interval and of the 30 s checkpoint interval, or close to it.
PHASE_SHIFT_SECONDS = 40 / 3
_SUBMISSION_SECONDS = 10


@dataclass(frozen=True)
class Durations:
    """In seconds."""

    warmup: float = 150
    measurement: float = 5 * MINUTE
    trial_interval: float = 80
    apache_defaults_age: float = 21 * MINUTE
    """Apache's defaults decide nothing in a job's first 20 min."""
    aged_trial_interval: float = 10
    drain_timeout: float = 4 * MINUTE
    batch_interval: float = 2


class Trial(NamedTuple):
    """The copies of one workload in one run that share their input."""

    copies: list[JobCopy]
    start: float
    step: float
    end: float


def plan_trials(now: float, copies: Sequence[JobCopy], durations: Durations) -> list[Trial]:
    """The aged trials, which are idle for most of their time, come last and close together."""
    groups: dict[str, list[JobCopy]] = defaultdict(list)
    for copy in sorted(copies, key=lambda copy: copy.is_aged):
        groups[copy.trial_name].append(copy)
    trials, start = [], now
    for group in groups.values():
        warmup_seconds, interval_seconds = durations.warmup, durations.trial_interval
        if group[0].is_aged:
            warmup_seconds = durations.apache_defaults_age + _SUBMISSION_SECONDS
            interval_seconds = durations.aged_trial_interval
        step = start + warmup_seconds + (group[0].run_number - 1) * PHASE_SHIFT_SECONDS
        trials.append(Trial(group, start, step, step + durations.measurement))
        start += interval_seconds
    return trials
