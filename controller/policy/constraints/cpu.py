"""Fits TaskManager CPU to its measured use, in changes that restart the job anyway.

This is for the strategies that do not choose the whole shape.
"""

import math

from msgspec.structs import replace

from controller.policy.constraints.exemptions import Constraint, is_subject_to
from controller.policy.constraints.gate import requires_restart
from controller.policy.context import DecisionContext
from controller.policy.model.proposal import Proposal
from controller.policy.model.reason import Reason
from controller.policy.parameters.memory import (
    CPU_STEP_CORES,
    MAX_CPU_UTILIZATION,
    MIN_CPU_CORES,
    MIN_CPU_UTILIZATION,
    TARGET_CPU_UTILIZATION,
)
from controller.policy.rules.shape.bounds import get_max_task_manager_cores
from controller.policy.rules.shape.search import is_shape_optimized
from controller.policy.sizing.cost import count_billed_task_managers


def fit_cpu(proposal: Proposal, context: DecisionContext) -> Proposal:
    state, topology = context.state, context.state.topology
    cpu_peak = state.metrics.jvm.cpu_peak
    if not (cpu_peak and topology.is_resizable and is_subject_to(proposal, Constraint.CPU_FIT)):
        return proposal
    if not (shape := context.policy.shape) or is_shape_optimized(context):
        return proposal
    is_reported = {"task_manager_cpu", "task_manager_memory"}.isdisjoint(
        topology.unreported_resources
    )
    if not (is_reported and requires_restart(proposal, context)):
        return proposal
    resource_spec = proposal.resource_spec or topology.resource_spec
    current_cores = target_cores = resource_spec.task_manager_cpu
    peak_cores = max(cpu_peak.current_day_cores, cpu_peak.previous_day_cores or 0)
    step_count = math.ceil(peak_cores / TARGET_CPU_UTILIZATION / CPU_STEP_CORES)
    desired_cores = max(MIN_CPU_CORES, step_count * CPU_STEP_CORES)
    task_manager_count = count_billed_task_managers(state, proposal.parallelism)
    if peak_cores > current_cores * MAX_CPU_UTILIZATION:
        max_cores = get_max_task_manager_cores(context, resource_spec, proposal.parallelism)
        target_cores = max(current_cores, min(desired_cores, max_cores))
    elif (
        peak_cores < current_cores * MIN_CPU_UTILIZATION
        # A decrease needs a whole day of samples, and as many TaskManagers to share the work.
        and cpu_peak.previous_day_cores is not None
        and task_manager_count >= count_billed_task_managers(state, context.current_parallelism)
        and not context.scale_down_blocker
    ):
        target_cores = min(current_cores, desired_cores)
    # A bound stops a change, and causes none.
    target_cores = min(target_cores, max(current_cores, shape.max_cpu or math.inf))
    target_cores = max(target_cores, min(current_cores, shape.min_cpu or 0))
    if target_cores == current_cores:
        return proposal
    template = t"a TaskManager has used up to {peak_cores:.2g} of its {current_cores:g} cores"
    return replace(
        proposal,
        reasons=(*proposal.reasons, Reason(proposal.code, template)),
        resource_spec=resource_spec._replace(task_manager_cpu=target_cores),
    )
