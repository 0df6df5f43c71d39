"""The jobs of the run, and their policies."""

from typing import NamedTuple

INTERVAL_SECONDS = 2
COOLDOWN_SECONDS = 30
SLEEP_MS = 50


class Job(NamedTuple):
    name: str
    rates: tuple[float, ...]
    """The load cycles through these records/s. A subtask's capacity is 20 records/s."""
    max_parallelism: int
    """For the autoscaled jobs, lower than their highest rate requires."""


POLLED = Job("polled/fluctuating", (2, 22), 2)
OVERRIDDEN = Job("polled/overridden", (28, 2), 3)
INGESTED = Job("shipped/fluctuating-ingested", (22, 2), 2)
PLANNED = Job("polled/planned", (2,), 3)
PAUSED = Job("polled/paused", (13,), 2)
MONITORED = Job("polled/monitored", (13,), 2)
JOBS = {job.name: job for job in (POLLED, OVERRIDDEN, INGESTED, PLANNED, PAUSED, MONITORED)}

POLICY_SETTINGS = {
    "interval": f"{INTERVAL_SECONDS}s",
    # The default mode is autopilot, so only Redis stores that a job is paused or monitored.
    "defaults": {
        "mode": "autopilot",
        "strategy": "adaptive",
        "cooldown": f"{COOLDOWN_SECONDS}s",
        "change_timeout": "2m",
        "scale_up": {"busy": {"above": "50%", "for": "4s"}, "memory": "off", "gc": "off"},
        "scale_down": {"busy": {"below": "15%", "for": "4s"}},
    },
    # Likewise, only Redis stores the effective max_parallelism of OVERRIDDEN.
    "jobs": {job.name: {"max_parallelism": job.max_parallelism} for job in JOBS.values()}
    | {OVERRIDDEN.name: {"max_parallelism": 8}}
    | {PLANNED.name: {"max_parallelism": PLANNED.max_parallelism, "mode": "monitor"}},
}
