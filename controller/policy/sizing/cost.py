"""What an allocation costs on a job's cluster."""

import math

from controller.policy.model.graph import ParallelismByVertex, build_graph, count_slots
from controller.policy.model.job_state import JobState
from schemas.cost import Cost, ResourceSpec
from schemas.messages.allocation import JobAllocation
from schemas.messages.snapshot import Snapshot


def get_billed_spec(snapshot: Snapshot, allocation: JobAllocation) -> ResourceSpec:
    """On a session cluster, a job pays for its slots and not for whole TaskManagers."""
    resource_spec = ResourceSpec.from_resources(allocation.resources or snapshot.resources)
    is_shared = snapshot.control and snapshot.control.shared
    return resource_spec.to_single_slot() if is_shared else resource_spec


def get_allocation_cost(snapshot: Snapshot, allocation: JobAllocation) -> Cost:
    parallelism = snapshot.parallelism | allocation.parallelism
    slot_count = count_slots(build_graph(snapshot, {}), parallelism)
    return get_billed_spec(snapshot, allocation).get_cost(slot_count)


def count_billed_task_managers(state: JobState, parallelism: ParallelismByVertex) -> float:
    """The result is fractional on a session cluster."""
    topology = state.topology
    task_manager_count = count_slots(topology.graph, parallelism) / topology.resource_spec.slots
    return task_manager_count if topology.is_shared_cluster else math.ceil(task_manager_count)
