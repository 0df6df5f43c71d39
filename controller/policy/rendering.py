"""Turns the result of the stages into a `Decision`, with its code and its text."""

import math
from collections.abc import Iterable
from datetime import UTC, datetime

from controller.policy.constraints.gate import GateResult, get_allocation, requires_restart
from controller.policy.constraints.safety import find_permanent_blocker
from controller.policy.context import DecisionContext
from controller.policy.model.messages import MAX_LISTED_VERTICES, render_message
from controller.policy.model.proposal import Proposal, ProposalKind, Selection
from controller.policy.model.reason import Reason
from controller.policy.model.strategy_state import StrategyState
from controller.policy.sizing.resource_changes import (
    format_flink_options,
    list_resource_changes,
)
from schemas.messages.decision import Decision, Recommendation
from schemas.messages.snapshot import Blocker
from schemas.reason_codes import ReasonCode

_REPLACED_BY_MEMORY_HOLD = {
    ReasonCode.STEADY,
    ReasonCode.WATCHING,
    ReasonCode.WARMING_UP,
    ReasonCode.NOT_RUNNING,
    ReasonCode.NO_SAVING,
    ReasonCode.MEMORY_PRESSURE,
}
# That no change would be possible matters more than that none is needed.
_REPLACED_BY_BLOCKER = {
    ReasonCode.STEADY,
    ReasonCode.WATCHING,
    ReasonCode.WARMING_UP,
    ReasonCode.CONVERGED,
    ReasonCode.SCHEDULED,
}
_KEPT_AFTER_CONVERGENCE = {
    ReasonCode.OFF,
    ReasonCode.PENDING,
    ReasonCode.SILENT,
    ReasonCode.NOT_RUNNING,
    ReasonCode.MISSING_METRICS,
    ReasonCode.OUT_OF_ORDER,
}


def render_hold(selection: Selection, context: DecisionContext) -> Decision:
    """Return the decision for a `selection` without proposals."""
    hold, snapshot = selection.hold, context.snapshot
    assert hold
    if selection.memory_hold and hold.code in _REPLACED_BY_MEMORY_HOLD:
        hold = selection.memory_hold
    text = render_message(hold.reason.template)
    if hold.causes:
        text = f"{_render_reasons(hold.causes)}, but {text}"
    code, text = _apply_convergence(hold.code, text, selection.strategy_state)
    if snapshot and code in _REPLACED_BY_BLOCKER:
        blocker = (
            find_permanent_blocker(snapshot, context.policy) or context.inputs.external_blocker
        )
        code, text = (blocker.code, blocker.reason) if blocker else (code, text)
    job, time = context.state.job, _get_decision_time(context)
    return Decision(job=job, time=time, action="hold", code=code, reason=text)


def render_change(
    result: GateResult, strategy_state: StrategyState, context: DecisionContext
) -> Decision:
    """Return the change, or if it is blocked, a hold that recommends it."""
    proposal, blocker = result
    job, time = context.state.job, _get_decision_time(context)
    allocation, text = get_allocation(proposal, context), _describe_change(proposal, context)
    if blocker is None:
        return Decision(
            job=job,
            time=time,
            action="resize" if proposal.is_resize else "rescale",
            parallelism=allocation.parallelism,
            resources=allocation.resources,
            options=allocation.options or None,
            code=proposal.code,
            reason=text,
            origin=proposal.origin,
        )
    recommendation = Recommendation(size=allocation, code=proposal.code, reason=text)
    cause = blocker.reason if isinstance(blocker, Blocker) else render_message(blocker.template)
    code, text = _apply_convergence(blocker.code, f"{text}; not applied: {cause}", strategy_state)
    return Decision(
        job=job, time=time, action="hold", code=code, reason=text, advice=recommendation
    )


def _get_decision_time(context: DecisionContext) -> datetime:
    return context.snapshot.time if context.snapshot else datetime.fromtimestamp(context.now, UTC)


def _apply_convergence(code: str, text: str, strategy_state: StrategyState) -> tuple[str, str]:
    convergence = strategy_state.convergence
    if not (convergence and convergence.is_converged) or code in _KEPT_AFTER_CONVERGENCE:
        return code, text
    return ReasonCode.CONVERGED, f"converged, so `autopilot plan recommend` has plans; {text}"


def _render_reasons(reasons: Iterable[Reason]) -> str:
    return "; ".join(render_message(reason.template) for reason in reasons)


def _describe_change(proposal: Proposal, context: DecisionContext) -> str:
    state, topology = context.state, context.state.topology
    resource_spec = proposal.resource_spec or topology.resource_spec
    changes = _describe_rescale(proposal, context) + [
        f"{label} {old_value} -> {new_value}"
        for label, old_value, new_value in list_resource_changes(
            topology.resource_spec, resource_spec
        )
    ]
    if proposal.options or (proposal.resource_spec and not topology.is_resizable):
        changes.append(f"set {format_flink_options(topology.resource_spec, proposal)}")
    clauses = [": ".join(filter(None, (", ".join(changes), _render_reasons(proposal.reasons))))]
    if proposal.binding_limits:
        clauses.append(f"limited: {_render_reasons(proposal.binding_limits)}")
    old_cu, new_cu = state.get_cost().cu, topology.get_cost(proposal.parallelism, resource_spec).cu
    is_same_cost = round(old_cu, 1) == round(new_cu, 1)
    clauses.append(f"still {new_cu:.4g} CU" if is_same_cost else f"{old_cu:.4g} -> {new_cu:.4g} CU")
    if requires_restart(proposal, context):
        clauses.append("redeploys the job with its state")
    return "; ".join(clauses)


def _describe_rescale(proposal: Proposal, context: DecisionContext) -> list[str]:
    """List the vertices that change most."""
    current_parallelism, target_parallelism = context.current_parallelism, proposal.parallelism
    changed_ids = sorted(
        (id for id in current_parallelism if target_parallelism[id] != current_parallelism[id]),
        key=lambda id: -abs(target_parallelism[id] - current_parallelism[id]),
    )
    descriptions, previous_direction = [], None
    for id in changed_ids[:MAX_LISTED_VERTICES]:
        direction = (
            "scale up " if target_parallelism[id] > current_parallelism[id] else "scale down "
        )
        prefix = "" if direction == previous_direction else direction
        name = context.graph[id].name
        descriptions.append(
            render_message(
                t"{prefix}{name:vertex} {current_parallelism[id]} -> {target_parallelism[id]}"
            )
        )
        previous_direction = direction
    if changed_ids and proposal.origin == "strategy" and proposal.kind is not ProposalKind.SHAPE:
        sizer, id = context.sizer, changed_ids[0]
        input_rate = sizer.get_input_rates(sizer.arrival_rates).get(id)
        if id in sizer.capacity_models and input_rate is not None:
            utilization = input_rate / sizer.capacity_models[id](target_parallelism[id])
            label, model = "utilization", sizer.resource_model
            cpu_capacity = model.get_cpu_capacity(target_parallelism) if model else math.inf
            if (cpu_utilization := sum(sizer.arrival_rates.values()) / cpu_capacity) > utilization:
                label, utilization = "CPU utilization", cpu_utilization
            descriptions[0] += f" ({utilization:.0%} {label} at the current rate)"
    if unlisted_count := len(changed_ids[MAX_LISTED_VERTICES:]):
        descriptions.append(f"and {unlisted_count} more")
    return descriptions
