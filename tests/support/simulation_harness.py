"""Runs `decide` on a simulated job, whose snapshots a test may mutate."""

from controller.policy.issuing import decide_and_record
from controller.policy.model.inputs import DecisionInputs
from controller.policy.model.job_state import JobState
from controller.simulation.simulator import Simulator
from schemas.config.job_model import JobModel
from schemas.config.policy import Policy
from schemas.messages.snapshot import Snapshot

COUNTERS = ("records_in", "records_out", "busy_ms", "backpressured_ms", "idle_ms")
HIGH_LIMITS_POLICY = {
    "mode": "autopilot",
    "max_cpu": 1000,
    "max_memory": "4000GiB",
    "scale_down": {"busy": {"for": "20m"}},
}


def build_source(parallelism=2, **fields):
    return {"name": "read", "capacity": 50_000, "parallelism": parallelism} | fields


def build_vertex(name, parallelism, sender="read", ship="rebalance", ratio=1, **fields):
    edge = {"from": sender, "ship": ship, "ratio": ratio}
    return {"name": name, "capacity": 1000, "parallelism": parallelism, "inputs": [edge]} | fields


def find_vertex(snapshot, id):
    return next(vertex for vertex in snapshot["operators"] if vertex["id"] == id)


class SimulationHarness:
    def __init__(self, strategy, operators, rate, policy=None, **model):
        self.policy = Policy.model_validate(
            HIGH_LIMITS_POLICY | {"strategy": strategy} | (policy or {})
        )
        job_model = JobModel.model_validate({"operators": operators, "downtime": "10s"} | model)
        self.rate = rate
        self.simulator = Simulator(job_model, self._get_rate, max_delay=self.policy.max_delay)
        self.state, self.inputs = JobState(job="job"), DecisionInputs()
        self.decisions = []
        self.applies_changes = True

    def _get_rate(self, elapsed_seconds):
        return self.rate(elapsed_seconds) if callable(self.rate) else self.rate

    @property
    def parallelism(self):
        return self.simulator.parallelism

    @property
    def last_decision(self):
        return self.decisions[-1]

    def run_for(self, seconds, mutate_snapshot=None):
        """Return the changes that were decided within `seconds`."""
        start_index = len(self.decisions)
        for _ in range(int(seconds // 10)):
            self.simulator.advance(10)
            snapshot = self.simulator.take_snapshot()
            if mutate_snapshot:
                fields = snapshot.model_dump()
                mutate_snapshot(fields)
                snapshot = Snapshot.model_validate(fields)
            now = snapshot.time.timestamp()
            decision, self.state = decide_and_record(
                snapshot, self.policy, self.state, now, self.inputs
            )
            self.decisions.append(decision)
            if decision.action != "hold" and self.applies_changes:
                self.simulator.request_allocation(decision.allocation)
        return [decision for decision in self.decisions[start_index:] if decision.action != "hold"]

    def get_reasons(self, code):
        return [decision.reason for decision in self.decisions if decision.code == code]
