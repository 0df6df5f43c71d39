"""python -m benchmarks.timings

The service, Kafka, Redis and Chromium are real, and the jobs are simulated.
"""

import sys
from statistics import median

from benchmarks.timings.commands import measure_commands
from benchmarks.timings.endpoints import measure_endpoints
from benchmarks.timings.environment import Timings, start_environment
from benchmarks.timings.pages import measure_pages
from deploy.local import Kafka, Redis
from deploy.local.process import exit_cleanly

SCALES = 1, 10
GOALS = [
    ("`autopilot --help`", 1, 0.5),
    ("`autopilot validate`", 1, 0.5),
    ("`autopilot simulate`", 10, 30),
]
"""The label, the scale and the maximum median in seconds."""


def measure_scale(scale: int) -> Timings:
    with Kafka() as kafka, Redis() as redis, start_environment(kafka, redis, scale) as environment:
        measure_pages(environment)
        measure_endpoints(environment)
        measure_commands(environment)
        return environment.timings


with exit_cleanly():
    timings_by_scale = {scale: measure_scale(scale) for scale in SCALES}
print("| Median, in ms | Small | Tenfold |\n|---|---:|---:|")
for label in timings_by_scale[1]:
    cells = (f"| {1000 * median(timings[label]):,.0f}" for timings in timings_by_scale.values())
    print("|", label, *cells, "|")
missed_goals = [
    label
    for label, scale, max_seconds in GOALS
    if median(timings_by_scale[scale][label]) > max_seconds
]
if missed_goals:
    sys.exit(f"Missed goals: {', '.join(missed_goals)}")
