"""Keeps a rescale within what the TaskManagers' CPU, heap and network memory allow."""

import math
from bisect import bisect_right

from msgspec.structs import replace

from controller.policy.context import DecisionContext
from controller.policy.model.flink_memory import InvalidMemoryConfigError
from controller.policy.model.graph import ParallelismByVertex, align_forward_chains
from controller.policy.model.proposal import Proposal
from controller.policy.model.reason import Reason
from controller.policy.parameters.resources import MIN_CPU_GAIN_FACTOR, NETWORK_HEADROOM_FACTOR
from controller.policy.sizing.memory_pools import POOLS_BY_OOM_KIND, add_to_pool
from controller.policy.sizing.network_memory import get_required_network_bytes
from schemas.reason_codes import ReasonCode

type LimitedParallelism = tuple[ParallelismByVertex, Reason]


def keep_heap_state(
    parallelism: ParallelismByVertex, context: DecisionContext
) -> LimitedParallelism | None:
    """Limit a scale-down to the fewest TaskManagers that hold the job's live data."""
    model, current_parallelism = context.sizer.resource_model, context.current_parallelism
    if model is None or model.can_hold_heap(parallelism):
        return None
    min_count = model.min_task_manager_count
    slot_count = min_count * context.state.topology.resource_spec.slots
    filled_parallelism = context.sizer.fill_slots(current_parallelism, slot_count)
    limited_parallelism = {
        id: max(parallelism[id], min(current_parallelism[id], filled_parallelism[id]))
        for id in parallelism
    }
    template = t"the job's live heap may not fit on fewer than {min_count} TaskManagers"
    return limited_parallelism, Reason(ReasonCode.HEAP_STATE, template)


def check_cpu_gain(parallelism: ParallelismByVertex, context: DecisionContext) -> Reason | None:
    """Reject a scale-up that adds no CPU to a job whose CPU is saturated."""
    cpu, current_parallelism = context.state.estimates.resources.cpu, context.current_parallelism
    if cpu.saturated_since is None or (model := context.sizer.resource_model) is None:
        return None
    if any(parallelism[id] < current_parallelism[id] for id in parallelism):
        return None
    capacity = model.get_cpu_capacity(current_parallelism)
    has_more_task_managers = model.count_task_managers(parallelism) > model.count_task_managers(
        current_parallelism
    )
    min_gain_factor = 1 if has_more_task_managers else MIN_CPU_GAIN_FACTOR
    if math.isinf(capacity) or model.get_cpu_capacity(parallelism) > capacity * min_gain_factor:
        return None
    return context.sizer.find_cpu_shortfall(current_parallelism, math.inf)


def add_network_memory(proposal: Proposal, context: DecisionContext) -> Proposal:
    """Enlarge the network pool in the same change, if the new parallelism would exhaust it."""
    topology, redeployed_at = context.state.topology, context.state.changes.redeployed_at
    # Until a redeployment is allowed, the part of the scale-up that fits is better than none.
    can_redeploy = (
        redeployed_at is None or context.now - redeployed_at >= context.policy.restart_interval
    )
    if not (topology.is_resizable and can_redeploy) or not (
        missing_bytes := _get_missing_bytes(proposal.parallelism, context)
    ):
        return proposal
    assert topology.memory_layout
    pool_bytes, resource_spec = topology.memory_layout.network, topology.resource_spec
    increment_bytes = int((pool_bytes + missing_bytes) * NETWORK_HEADROOM_FACTOR) - pool_bytes
    try:
        process_size, options = add_to_pool(
            POOLS_BY_OOM_KIND["network"],
            increment_bytes,
            resource_spec.task_manager_memory,
            topology.options,
        )
    except InvalidMemoryConfigError:
        return proposal
    if (shape := context.policy.shape) and process_size > (shape.max_memory or math.inf):
        return proposal
    reason = Reason(proposal.code, t"that parallelism needs more network buffers")
    return replace(
        proposal,
        reasons=(*proposal.reasons, reason),
        resource_spec=resource_spec._replace(task_manager_memory=process_size),
        options=options,
    )


def fit_network_memory(
    parallelism: ParallelismByVertex, context: DecisionContext
) -> LimitedParallelism | None:
    """Limit a scale-up to the highest parallelism for which the network buffers suffice."""
    if not _get_missing_bytes(parallelism, context):
        return None
    current_parallelism = context.current_parallelism

    def cap_parallelism(cap: int) -> ParallelismByVertex:
        return align_forward_chains(
            context.graph,
            {id: min(parallelism[id], max(cap, current_parallelism[id])) for id in parallelism},
        )

    caps = range(1, max(parallelism.values()))
    cap = bisect_right(caps, 0, key=lambda cap: _get_missing_bytes(cap_parallelism(cap), context))
    template = t"a higher parallelism needs more network buffers than a TaskManager has"
    return cap_parallelism(cap), Reason(ReasonCode.NETWORK_MEMORY, template)


def _get_missing_bytes(parallelism: ParallelismByVertex, context: DecisionContext) -> int:
    """A running job disproves a shortage, and on a session cluster the pool is not its own."""
    topology = context.state.topology
    layout, slots = topology.memory_layout, topology.resource_spec.slots
    if layout is None or topology.is_shared_cluster or "slots" in topology.unreported_resources:
        return 0
    missing_bytes = get_required_network_bytes(topology, parallelism, slots) - layout.network
    if missing_bytes <= 0:
        return 0
    current_bytes = get_required_network_bytes(topology, context.current_parallelism, slots)
    return missing_bytes if current_bytes <= layout.network else 0
