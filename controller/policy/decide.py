"""The decision pipeline: observe, propose, arbitrate, limit and gate, each once per snapshot."""

from typing import NamedTuple

from msgspec.structs import replace

from controller.policy.arbiter import arbitrate
from controller.policy.constraints.gate import gate
from controller.policy.constraints.limit_stage import limit
from controller.policy.context import DecisionContext
from controller.policy.model.inputs import DecisionInputs
from controller.policy.model.job_state import JobState
from controller.policy.model.proposal import Proposal, Selection, create_hold
from controller.policy.observation.update import observe_job
from controller.policy.propose import propose
from controller.policy.rendering import render_change, render_hold
from schemas.config.policy import Policy
from schemas.messages.decision import Decision
from schemas.messages.snapshot import Snapshot
from schemas.reason_codes import ReasonCode

NO_INPUTS = DecisionInputs()
_OUT_OF_ORDER = create_hold(ReasonCode.OUT_OF_ORDER, t"a later snapshot has been processed")


class DecisionResult(NamedTuple):
    decision: Decision
    state: JobState
    """It does not include the decided change: `record_issued` adds that."""
    context: DecisionContext
    proposal: Proposal | None = None
    """The change that `decision` issues or recommends."""


def decide(
    snapshot: Snapshot | None,
    policy: Policy,
    state: JobState,
    now: float,
    inputs: DecisionInputs = NO_INPUTS,
) -> DecisionResult:
    """`snapshot` is None if the job's metrics have stopped."""
    if snapshot and snapshot.time.timestamp() <= state.time:
        context = DecisionContext(snapshot, policy, state, now, inputs)
        decision = render_hold(Selection(state.strategy_state, hold=_OUT_OF_ORDER), context)
        return DecisionResult(decision, state, context)

    state = observe_job(snapshot, policy, state, now, inputs)
    context = DecisionContext(snapshot, policy, state, now, inputs)
    selection = propose(context)
    selection = arbitrate(selection)
    selection = limit(selection, context)
    gate_result = gate(selection, context)

    state = replace(state, strategy_state=selection.strategy_state)
    if gate_result is None:
        return DecisionResult(render_hold(selection, context), state, context)
    decision = render_change(gate_result, state.strategy_state, context)
    return DecisionResult(decision, state, context, gate_result.proposal)
