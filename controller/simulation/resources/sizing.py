"""The parallelism that a traffic rate needs on the TaskManagers of the job model."""

import math

from controller.policy.model.graph import ParallelismByVertex
from controller.simulation.job import Job
from controller.simulation.resources.deployment import build_deployment
from controller.simulation.resources.placement import Placement

# Above this, garbage collection takes a noticeable part of the CPU.
_MAX_SIZED_HEAP_RATIO = 0.75
_SEARCH_GROWTH_FACTOR = 1.05
# More slots must lower the overload by this factor to be preferred.
_MIN_IMPROVEMENT_FACTOR = 1.01


def size_job(job: Job, traffic_rate: float, utilization: float = 1) -> ParallelismByVertex:
    """Return the lowest parallelism at which no subtask and no CPU exceeds `utilization`.

    The state must fit too. If no parallelism suffices, return the least overloaded one.
    """
    thread_parallelism = job.size_for_rate(traffic_rate, utilization)
    if not job.model.has_resource_usage:
        return thread_parallelism
    deployment = build_deployment(job.resource_spec, job.model.options)
    best_parallelism, min_overload = thread_parallelism, math.inf
    # Widening the narrow vertices first spreads their load without more TaskManagers.
    min_parallelism = 1
    while min_overload > 1 and min_parallelism <= _SEARCH_GROWTH_FACTOR * max(
        vertex.max_useful_parallelism for vertex in job.vertices
    ):
        parallelism = job.grant_parallelism(
            {
                vertex.name: max(
                    thread_parallelism[vertex.name],
                    min(min_parallelism, vertex.max_useful_parallelism),
                )
                for vertex in job.vertices
            }
        )
        placement = Placement(job, parallelism, deployment)
        overload = _compute_overload(placement, traffic_rate, utilization)
        if overload <= 1 or overload * _MIN_IMPROVEMENT_FACTOR < min_overload:
            best_parallelism, min_overload = parallelism, overload
        min_parallelism = max(min_parallelism + 1, int(min_parallelism * _SEARCH_GROWTH_FACTOR))
    return best_parallelism


def _compute_overload(placement: Placement, traffic_rate: float, utilization: float) -> float:
    """Return the highest usage of a thread, a CPU or a memory pool, as a ratio of its target."""
    deployment, job = placement.deployment, placement.job
    subtask_rates = placement.loads * traffic_rate
    cores = placement.sum_by_task_manager(subtask_rates * placement.cpu_seconds).max()
    heap_bytes = placement.compute_live_heap([traffic_rate] * len(job.vertices)).max()
    return float(
        max(
            (subtask_rates * placement.busy_seconds).max() / utilization,
            (cores + job.model.jvm.idle_cpu)
            / deployment.resource_spec.task_manager_cpu
            / utilization,
            heap_bytes / deployment.task_manager_heap_bytes / _MAX_SIZED_HEAP_RATIO,
            placement.network_ratios.max(),
        )
    )
