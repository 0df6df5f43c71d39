"""Determines which plan controls a job."""

from controller.policy.model.job_state import JobState
from schemas.config.policy import Policy


def get_active_plan_name(policy: Policy, state: JobState) -> str | None:
    """A fixed plan takes effect at the first deployment after it was saved."""
    if policy.mode == "scheduled":
        return policy.plan
    fixed_plan = policy.fixed_plan
    if fixed_plan is None or policy.mode != "autopilot":
        return None
    is_redeployed = state.topology.deployed_at > fixed_plan.saved_at.timestamp()
    return fixed_plan.plan if is_redeployed else None
