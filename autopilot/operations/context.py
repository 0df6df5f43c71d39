"""Builds a job's current `DecisionContext` from Redis, for the operations that analyze a job."""

import asyncio

from controller.policy.context import DecisionContext
from controller.policy.model.inputs import DecisionInputs
from controller.policy.observation.update import observe_outcome, observe_snapshot
from controller.state.control_state import read_control_state
from controller.state.job_state import load_state
from controller.state.job_status import read_snapshot
from schemas.errors import AutopilotError
from schemas.messages.snapshot import Snapshot
from schemas.reason_codes import ReasonCode
from streams.runtime.context import Runtime

_POLL_INTERVAL_SECONDS = 0.25
_RATES_TIMEOUT_INTERVALS = 3


class NoSnapshotError(AutopilotError):
    """No snapshot with the job's vertices has arrived."""


async def read_required_snapshot(runtime: Runtime, job: str) -> Snapshot:
    snapshot = await read_snapshot(runtime.store, job)
    if snapshot is None:
        raise NoSnapshotError(f"no snapshot of {job} has arrived; check that the job is running")
    return snapshot


async def load_decision_context(
    runtime: Runtime, job: str, *, should_wait_for_rates: bool = False
) -> DecisionContext:
    """Apply the latest snapshot to the stored state, which is up to a minute old.

    Rates need two snapshots of one run; `should_wait_for_rates` waits for the second one.
    """
    store = runtime.store
    control_state = await read_control_state(store, job)
    policy, _ = control_state.resolve_policy(runtime.settings)
    state = (await load_state(store, job)).state
    outcome = control_state.outcome
    inputs = DecisionInputs(pending_command=control_state.active_command, outcome=outcome)
    deadline = store.get_timestamp() + _RATES_TIMEOUT_INTERVALS * runtime.settings.interval
    while True:
        snapshot, now = await read_required_snapshot(runtime, job), store.get_timestamp()
        if snapshot.time.timestamp() > state.time:
            state = observe_snapshot(snapshot, policy, state, now, inputs)
        if not should_wait_for_rates:
            state = observe_outcome(outcome, state)
        context = DecisionContext(snapshot, policy, state, now, DecisionInputs())
        if not (should_wait_for_rates and now < deadline and _is_warming_up(context)):
            return context
        await asyncio.sleep(_POLL_INTERVAL_SECONDS)


def _is_warming_up(context: DecisionContext) -> bool:
    reason = context.missing_metrics_reason if context.state.run.running_since else None
    return reason is not None and reason.code == ReasonCode.WARMING_UP
