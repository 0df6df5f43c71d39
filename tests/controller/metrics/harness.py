"""Drives a `SnapshotBuilder` for a job with one source vertex. Times are relative to START_TIME."""

from msgspec.structs import replace

from benchmarks import shippers
from controller.metrics import names
from controller.metrics.samples import Sample
from controller.metrics.snapshots.builder import SnapshotBuilder
from schemas.messages.snapshot import Snapshot

START_TIME = 1_800_000_000
ENCODERS = shippers.SINGLE_SAMPLE_ENCODERS | {
    "otlp-proto": lambda metric: shippers.encode_otlp_proto([metric]),
    "otlp-json": lambda metric: shippers.encode_otlp_json([metric]),
}
"""By format name. Each encodes one metric as one message."""


def make_sample(metric, time, value, subtask_index=0, **fields):
    sample = Sample(metric, START_TIME + time, value, None, "tm_1", "host", "j1", "a")
    return replace(sample, subtask_index=subtask_index, **{"attempt_id": "first"} | fields)


def make_scrape(time, subtask_index=0, *, uptime_seconds=None, has_pending_records=True, **fields):
    """Return the samples of a subtask that reads 100 records/s at 50% utilization."""
    uptime_seconds = time if uptime_seconds is None else uptime_seconds
    rates = {
        names.RECORDS_IN: 100,
        names.RECORDS_OUT: 100,
        names.BUSY_TIME: 500,
        names.IDLE_TIME: 500,
        names.BACKPRESSURED_TIME: 0,
    }
    if has_pending_records:
        rates["pendingRecords"] = 1
    return [
        make_sample(metric, time, rate * uptime_seconds, subtask_index, **fields)
        for metric, rate in rates.items()
    ]


class BuilderHarness:
    def __init__(self, parallelism=2):
        self.builder, self.parallelism = SnapshotBuilder(10), parallelism
        self.running_since = START_TIME
        self.clock_skew_seconds = 0
        self.build_snapshot(0)

    def build_snapshot(self, time, *scrapes):
        """Add the samples of `scrapes`, and return the snapshot that is due at `time`, if any."""
        now = START_TIME + time
        graph = Snapshot(
            version=1,
            job="orders",
            job_id="j1",
            time=now + self.clock_skew_seconds,
            status="RUNNING" if self.running_since else "RESTARTING",
            running_since=self.running_since,
            operators=[{"id": "a", "parallelism": self.parallelism, "inputs": []}],
            task_managers=[{"id": "tm-1"}],
        )
        self.builder.set_graphs("cluster", [graph], now)
        self.builder.add_samples([*samples for samples in scrapes], now)
        return next((snapshot for _, snapshot in self.builder.build_due_snapshots(now)), None)

    def build_source(self, time, *scrapes):
        return self.build_snapshot(time, *scrapes).operators[0]
