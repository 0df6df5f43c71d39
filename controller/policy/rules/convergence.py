"""Tracks whether the stable strategy has converged."""

from controller.policy.model.changes import ChangeState
from controller.policy.model.strategy_state import ConvergenceState
from controller.policy.parameters.scaling import MAX_CONVERGENCE_GAP_SECONDS
from schemas.config.policy import Policy


def update_convergence(
    previous_state: ConvergenceState | None,
    changes: ChangeState,
    policy: Policy,
    exceeds_max_delay: bool,
    now: float,
) -> ConvergenceState:
    if previous_state is None or previous_state.mode != policy.mode:
        previous_state = ConvergenceState(policy.mode, now, now, now)
    gap_seconds = now - previous_state.observed_at
    unobserved_seconds = gap_seconds if gap_seconds > MAX_CONVERGENCE_GAP_SECONDS else 0
    since = max(previous_state.since + unobserved_seconds, changes.external_restart_at or 0)
    quiet_since = max(
        previous_state.quiet_since + unobserved_seconds, since, changes.changed_at or 0
    )
    config = policy.convergence
    is_due = now - quiet_since >= config.quiet or now - since >= config.total
    return ConvergenceState(policy.mode, since, quiet_since, now, is_due and not exceeds_max_delay)
