"""Measures the demo job's end-to-end lag from its input and output topics."""

import time
from collections import deque
from typing import NamedTuple

from deploy.local.demo_job import DemoJob


class Lag(NamedTuple):
    backlog_records: int
    """Records that Kafka has acknowledged and that are not yet in the job's output."""
    delay_seconds: float
    """The age of the oldest of them, overestimated by at most the measurement interval."""


class LagMeter:
    """Independent of Flink's metrics and of Autopilot."""

    def __init__(self, job: DemoJob) -> None:
        self._job = job
        self._input_samples = deque([(time.monotonic(), dict[str, int]())])

    def measure_lag(self) -> Lag:
        samples, now = self._input_samples, time.monotonic()
        input_counts = self._job.load.get_delivered_counts()
        samples.append((now, input_counts))
        output_counts = self._job.read_output_counts()
        # The first sample is the latest one whose records have all been processed.
        while len(samples) > 1 and all(
            output_counts.get(key, 0) >= count for key, count in samples[1][1].items()
        ):
            samples.popleft()
        backlog_records = sum(input_counts.values()) - sum(output_counts.values())
        return Lag(max(0, backlog_records), now - samples[0][0])
