"""Runs `decide` on snapshots whose every value a test can set.

    harness = SnapshotHarness(strategy="adaptive")
    harness.heap_ratio = 0.97
    change = harness.run_until_change(10 * MINUTE)

The job is `read` -> `count` -> `write`. No backlog accumulates; `SimulationHarness` models that.
"""

from datetime import UTC, datetime

import msgspec

from controller.policy.context import DecisionContext
from controller.policy.issuing import decide_and_record
from controller.policy.model.inputs import DecisionInputs
from controller.policy.model.job_state import JobState
from schemas.config.policy import Policy
from schemas.messages.snapshot import Snapshot
from tests.support.outcomes import build_outcome

MONDAY = datetime(2027, 1, 4, tzinfo=UTC).timestamp()
VERTEX_INPUTS = {
    "read": [],
    "count": [{"from": "read", "ship": "HASH"}],
    "write": [{"from": "count"}],
}


def build_resources(memory="4GiB", cpu=1, slots=1):
    return {
        "slots_per_task_manager": slots,
        "task_manager": {"cpu": cpu, "memory": memory},
        "job_manager": {"cpu": 1, "memory": "4GiB"},
    }


def to_datetime(seconds):
    return datetime.fromtimestamp(seconds, UTC)


class SnapshotHarness:
    def __init__(self, *, start=MONDAY, step=10, count=2, **policy):
        self.set_policy(**policy)
        self.now, self.step_seconds = start, step
        self.state, self.inputs = JobState(job="job"), DecisionInputs()
        self.parallelism = {"read": 1, "count": count, "write": 1}
        self.rate, self.pending_records = 1000.0, 0.0
        self.subtask_capacity = {"read": 4000, "count": 2000 / count, "write": 4000}
        self.hot_key_share = {}  # The share of a vertex's records in its first subtask.
        self.heap_ratio, self.cpu_cores = 0.5, None
        self.gc_ratio = self.job_manager_gc_ratio = 0.01
        self.snapshot_fields = {"resources": build_resources(), "oom_count": 0, "failures": 0}
        self.vertex_fields = {"read": {"partitions": 64}, "count": {}, "write": {}}
        self.is_silent, self.applies_changes = False, True
        self.decisions = []
        self._jvm_counters = [0.0, 0.0, 0.0]
        self.restart(age_seconds=600)

    def set_policy(self, **policy):
        self.policy = Policy.model_validate({"mode": "autopilot", "strategy": "adaptive"} | policy)

    @property
    def changes(self):
        return [decision for decision in self.decisions if decision.action != "hold"]

    @property
    def last_decision(self):
        return self.decisions[-1]

    @property
    def context(self):
        return DecisionContext(
            self.build_snapshot(), self.policy, self.state, self.now, self.inputs
        )

    def restart(self, age_seconds=0, **parallelism):
        self.parallelism |= parallelism
        self._running_since = self.now - age_seconds
        self._counters = {
            id: [[0.0, 0.0] for _ in range(subtask_count)]
            for id, subtask_count in self.parallelism.items()
        }

    def run_for(self, seconds):
        for _ in range(round(seconds / self.step_seconds)):
            self.run_step()
        return self.last_decision

    def run_until_change(self, seconds):
        """Return the first change, if any, and set `elapsed_seconds` to the time until it."""
        start_time = self.now
        while self.now - start_time < seconds:
            if self.run_step().action != "hold":
                self.elapsed_seconds = self.now - start_time
                return self.last_decision
        return None

    def run_step(self):
        self._advance_counters()
        snapshot = None if self.is_silent else self.build_snapshot()
        decision, self.state = decide_and_record(
            snapshot, self.policy, self.state, self.now, self.inputs
        )
        self.decisions.append(decision)
        if decision.action != "hold" and self.applies_changes:
            self.restart(**decision.parallelism)
            if decision.resources:
                self.snapshot_fields["resources"] = decision.resources.model_dump()
            if decision.options:
                self.snapshot_fields["options"] = (
                    self.snapshot_fields.get("options", {}) | decision.options
                )
        return decision

    def save_and_load(self):
        self.state = msgspec.msgpack.decode(msgspec.msgpack.encode(self.state), type=JobState)

    def report_outcome(self, kind, decision):
        time = to_datetime(self.now + 1)
        outcome = build_outcome(decision, kind, time=time, size=decision.allocation)
        self.inputs = DecisionInputs(outcome=outcome)

    def build_snapshot(self):
        gc_ms, job_manager_gc_ms, cpu_ms = self._jvm_counters
        task_manager = {"id": "tm-1", "memory_used": self.heap_ratio, "gc_ms": gc_ms}
        fields = {
            "version": 1,
            "job": "job",
            "time": to_datetime(self.now),
            "status": "RUNNING",
            "running_since": to_datetime(self._running_since),
            "checkpoints": "aligned",
            "operators": [self._build_vertex(id) for id in self.parallelism],
            "task_managers": [
                task_manager | {"cpu_ms": None if self.cpu_cores is None else cpu_ms}
            ],
            "job_manager": {"memory_used": 0.2, "gc_ms": job_manager_gc_ms},
        }
        return Snapshot.model_validate(fields | self.snapshot_fields)

    def _advance_counters(self):
        self.now += self.step_seconds
        for index, ratio in enumerate(
            (self.gc_ratio, self.job_manager_gc_ratio, self.cpu_cores or 0)
        ):
            self._jvm_counters[index] += ratio * self.step_seconds * 1000
        for id, subtasks in self._counters.items():
            hot_share = self.hot_key_share.get(id, 0)
            for index, counters in enumerate(subtasks):
                rate = self.rate * ((1 - hot_share) / len(subtasks) + hot_share * (index == 0))
                counters[0] += rate * self.step_seconds
                counters[1] += min(1, rate / self.subtask_capacity[id]) * self.step_seconds * 1000

    def _build_vertex(self, id):
        record_counts, busy_ms = map(list, zip(*self._counters[id], strict=True))
        return {
            "id": id,
            "name": id,
            "parallelism": self.parallelism[id],
            "max_parallelism": 128,
            "inputs": VERTEX_INPUTS[id],
            "pending_records": None if VERTEX_INPUTS[id] else self.pending_records,
            "records_in": record_counts,
            "records_out": record_counts,
            "busy_ms": busy_ms,
            "backpressured_ms": [0] * len(busy_ms),
            "idle_ms": [(self.now - self._running_since) * 1000 - value_ms for value_ms in busy_ms],
        } | self.vertex_fields[id]
