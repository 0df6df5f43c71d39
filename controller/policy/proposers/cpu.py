"""Gives TaskManagers more CPU where more of them would not help, under every strategy."""

from controller.policy.context import DecisionContext
from controller.policy.model.proposal import Proposal, ProposalKind
from controller.policy.model.reason import Reason
from controller.policy.parameters.resources import (
    CPU_SATURATION_SECONDS,
    MAX_CPU_INCREASE_FACTOR,
    MIN_CPU_GAIN_FACTOR,
)
from controller.policy.rules.catch_up import check_lag_blocks_scale_down
from controller.policy.rules.shape.bounds import get_max_task_manager_cores, get_shape_bounds
from schemas.reason_codes import ReasonCode


def propose_cpu_increase(context: DecisionContext) -> Proposal | None:
    """The arbiter prefers a rescale, so this is issued only if the limits reject that."""
    state, config, topology = context.state, context.policy.shape, context.state.topology
    cpu, spec = state.estimates.resources.cpu, topology.resource_spec
    if not (config and cpu.saturated_since and check_lag_blocks_scale_down(context)):
        return None
    # Another limit than the request, such as the node's cores, would not grow with it.
    is_request_limited = (cpu.limit_cores or 0) >= spec.task_manager_cpu
    if (
        state.time - cpu.saturated_since < CPU_SATURATION_SECONDS
        or topology.is_shared_cluster
        or "task_manager_cpu" in topology.unreported_resources
        or not is_request_limited
        or state.metrics.jvm.usage.high_gc_since
        # The cluster may have had no room for the last change.
        or (state.changes.failed_change and state.changes.failed_change.is_active(context.now))
    ):
        return None
    sizer = context.sizer
    shortfall = sizer.size_job(sizer.arrival_rates, 1).shortfall
    if not (shortfall and shortfall.code is ReasonCode.CPU_BOUND):
        return None
    cores = min(
        spec.task_manager_cpu * MAX_CPU_INCREASE_FACTOR,
        get_shape_bounds(config, spec).cpu.upper,
        get_max_task_manager_cores(context, spec, context.current_parallelism),
    )
    if cores < spec.task_manager_cpu * MIN_CPU_GAIN_FACTOR:
        return None
    return Proposal(
        ProposalKind.CPU_INCREASE,
        (Reason(ReasonCode.CPU, shortfall.template),),
        context.current_parallelism,
        spec._replace(task_manager_cpu=cores),
    )
