"""Prometheus metrics. Labels have low cardinality, except `job`, whose series end with the job."""

import time
from collections.abc import Callable, Iterator

from prometheus_client import REGISTRY, Counter, Gauge, Histogram, disable_created_metrics
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from controller.policy.status.gauges import ResourceGauges
from controller.state.job_health import assess_health, is_stale
from controller.state.records import JobStatus

disable_created_metrics()  # type: ignore[no-untyped-call]

COLLECTED_SNAPSHOTS = Counter(
    "autopilot_collected_snapshots", "Snapshots read from a cluster.", ["cluster"]
)
CONSUMED_SNAPSHOTS = Counter(
    "autopilot_consumed_snapshots", "Messages consumed from the metrics topic."
)
DROPPED_SNAPSHOTS = Counter(
    "autopilot_dropped_snapshots", "Valid snapshots that were dropped.", ["cause"]
)
COMMANDS = Counter("autopilot_commands", "Commands, by outcome.", ["outcome"])
STATE_CONFLICTS = Counter(
    "autopilot_state_conflicts", "Compare-and-set conflicts on a job's state."
)
COMMAND_LATENCY = Histogram(
    "autopilot_command_latency_seconds",
    "Time from issuing a command until the cluster accepts the request.",
    buckets=(0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60),
)
COMPONENT_UP = Gauge("autopilot_up", "Whether a role or a dependency is healthy.", ["part"])
LAST_CONSUMED_TIMESTAMP = Gauge(
    "autopilot_last_consumed_timestamp_seconds",
    "Time of the role's latest consumed message.",
    ["role"],
)
STATE_LOSS_TIMESTAMP = Gauge(
    "autopilot_state_loss_timestamp_seconds",
    "When the job was found running without the state in `path`.",
    ["job", "path"],
)
FLEET_PAUSED = Gauge("autopilot_fleet_paused", "Whether all jobs are paused.")

_JOB_GAUGES = {
    "arrivals": ("arrivals_per_second", "Arrival rate at the job's sources."),
    "backlog": ("backlog_records", "Pending records at the job's sources."),
    "delay": ("delay_seconds", "Source lag: the age of the oldest pending record."),
    "buffer_delay": ("buffer_delay_seconds", "Time that a record spends in network buffers."),
    "cu": ("cu", "Compute units allocated to the job."),
}
_RESOURCE_GAUGES = {
    "cpu_utilization": ("cpu_utilization_ratio", "CPU use of the busiest TaskManager."),
    "cpu_seconds_per_record": ("record_cpu_seconds", "CPU time per source record."),
    "live_heap_ratio": ("live_heap_ratio", "Live data in the fullest TaskManager heap."),
}


class JobMetricsCollector(Collector):
    """Builds the job metrics at each scrape from the statuses of this process's agent."""

    def __init__(self) -> None:
        self.statuses: dict[str, JobStatus] = {}
        self.resource_usages: dict[str, ResourceGauges | None] = {}
        self.clock: Callable[[], float] = time.time
        self.interval = 0.0
        """Seconds between snapshots. The agent sets it, and `clock` to Redis's."""

    def remove_job(self, job: str) -> None:
        self.statuses.pop(job, None)
        self.resource_usages.pop(job, None)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        statuses = list(self.statuses.items())
        # Staleness is evaluated here: an agent that is stalled or disconnected updates no status.
        now = self.clock()
        fresh_statuses = [
            (job, status) for job, status in statuses if not is_stale(status, now, self.interval)
        ]
        for field, (name, description) in _JOB_GAUGES.items():
            family = GaugeMetricFamily(f"autopilot_job_{name}", description, labels=["job"])
            # A job with stale metrics still has its compute units allocated.
            for job, status in statuses if field == "cu" else fresh_statuses:
                if (value := getattr(status, field)) is not None:
                    family.add_metric([job], value)
            yield family
        for field, (name, description) in _RESOURCE_GAUGES.items():
            family = GaugeMetricFamily(f"autopilot_job_{name}", description, labels=["job"])
            for job, _ in fresh_statuses:
                usage = self.resource_usages.get(job)
                if usage and (value := getattr(usage, field)) is not None:
                    family.add_metric([job], value)
            yield family
        timestamp_family = GaugeMetricFamily(
            "autopilot_job_read_timestamp_seconds", "Time of the latest snapshot.", labels=["job"]
        )
        decision_family = GaugeMetricFamily(
            "autopilot_job_decision", "The latest decision.", labels=["job", "mode", "code"]
        )
        health_family = GaugeMetricFamily(
            "autopilot_job_health", "1 for the job's current health.", labels=["job", "health"]
        )
        for job, status in statuses:
            health_family.add_metric([job, assess_health(status, now, self.interval).value], 1)
            decision_family.add_metric([job, status.mode, status.decision.code], 1)
            if status.read_at:
                timestamp_family.add_metric([job], status.read_at.timestamp())
        yield from (timestamp_family, decision_family, health_family)


JOB_METRICS = JobMetricsCollector()
REGISTRY.register(JOB_METRICS)
