"""Adapts the decision core to the `Scaler` protocol."""

from collections import Counter

from controller.policy.issuing import decide_and_record
from controller.policy.model.inputs import DecisionInputs
from controller.policy.model.job_state import JobState
from schemas.config.policy import Policy
from schemas.messages.allocation import JobAllocation
from schemas.messages.decision import Decision
from schemas.messages.snapshot import Snapshot


class AutopilotScaler:
    """`policy`, `inputs` and `state` may be replaced between two calls of `run_simulation`."""

    def __init__(self, job: str, policy: Policy, interval: float = 10, *, keep_holds: bool = True):
        self.policy, self.interval = policy, interval
        self.state = JobState(job=job)
        self.inputs = DecisionInputs()
        self.decisions: list[Decision] = []
        self.reason_code_counts: Counter[str] = Counter()
        self._keep_holds = keep_holds

    @property
    def changes(self) -> list[Decision]:
        return [decision for decision in self.decisions if decision.action != "hold"]

    def process_snapshot(self, snapshot: Snapshot) -> JobAllocation | None:
        now = snapshot.time.timestamp()
        decision, self.state = decide_and_record(
            snapshot, self.policy, self.state, now, self.inputs
        )
        self.reason_code_counts[decision.code] += 1
        is_hold = decision.action == "hold"
        if self._keep_holds or not is_hold:
            self.decisions.append(decision)
        return None if is_hold else decision.allocation
