"""A decision from a few snapshots of a job, for `autopilot advise`."""

from collections.abc import Sequence

from controller.policy.decide import DecisionResult, decide
from controller.policy.model.job_state import JobState
from schemas.config.base import merge_layers
from schemas.config.policy import Policy
from schemas.messages.snapshot import Snapshot


def evaluate_snapshots(snapshots: Sequence[Snapshot], policy: Policy) -> DecisionResult:
    """There is no history to forecast from, so the adaptive rules apply, with no durations."""
    scale_up, scale_down = policy.scale_up, policy.scale_down
    overrides = {
        "mode": "monitor",
        "strategy": "adaptive",
        "plan": None,
        "scale_up": {rule: {"for": 0} for rule in ("delay", "busy") if getattr(scale_up, rule)},
        "scale_down": {"busy": {"for": 0}} if scale_down.busy else {},
    }
    immediate_policy = Policy.model_validate(merge_layers(policy.dump_set_fields(), overrides))
    state = JobState(job=snapshots[0].job)
    for snapshot in snapshots:
        result = decide(snapshot, immediate_policy, state, snapshot.time.timestamp())
        state = result.state
    return result
