"""Spreads growing heap state over more TaskManagers, before the memory rules must redeploy."""

import math

from controller.policy.context import DecisionContext
from controller.policy.model.proposal import Proposal, ProposalKind
from controller.policy.model.reason import Reason
from controller.policy.parameters.resources import (
    HEAP_NOISE_RATIO,
    HEAP_SCALE_UP_MARGIN_RATIO,
    HEAP_WINDOW_SECONDS,
)
from controller.policy.rules.shape.search import is_shape_optimized
from controller.policy.sizing.heap_model import get_max_live_ratio
from schemas.reason_codes import ReasonCode


def propose_heap_scale_up(context: DecisionContext) -> Proposal | None:
    """This applies where the strategy chooses the shape, which leaves little spare heap."""
    state, usage = context.state, context.state.estimates.resources
    peak = usage.memory.heap_peaks.get(usage.task_manager_count)
    if peak is None or state.time - peak.time > HEAP_WINDOW_SECONDS:
        return None
    max_ratio = get_max_live_ratio(state)
    if peak.value < max_ratio + HEAP_SCALE_UP_MARGIN_RATIO:
        return None
    if not (context.policy.scale_up.memory and is_shape_optimized(context)):
        return None
    sizer, current_parallelism = context.sizer, context.current_parallelism
    heap = sizer.resource_model and sizer.resource_model.heap
    if not heap or heap.fixed_ratio + 2 * HEAP_NOISE_RATIO >= max_ratio:
        return None  # It is not state, so more TaskManagers would not divide it.
    count = math.ceil(usage.task_manager_count * peak.value / max_ratio)
    filled_parallelism = sizer.fill_slots(
        current_parallelism, count * state.topology.resource_spec.slots
    )
    parallelism = {
        id: max(current_parallelism[id], filled_parallelism[id]) for id in current_parallelism
    }
    if parallelism == current_parallelism:
        return None
    reason = Reason(ReasonCode.MEMORY, t"live data fills {peak.value:.0%} of a TaskManager's heap")
    return Proposal(ProposalKind.HEAP_SCALE_UP, (reason,), parallelism)
