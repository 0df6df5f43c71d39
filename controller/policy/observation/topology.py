"""Updates a job's graph, resources and options from a snapshot."""

from controller.policy.model.capabilities import can_resize
from controller.policy.model.graph import Graph
from controller.policy.model.job_state import Topology
from schemas.cost import ResourceSpec
from schemas.messages.allocation import ProcessResources, Resources
from schemas.messages.snapshot import Snapshot

_UNREPORTED_PROCESS = ProcessResources()


def update_topology(previous_topology: Topology, graph: Graph, snapshot: Snapshot) -> Topology:
    """Keep the values that `snapshot` omits. Return `previous_topology` if nothing changed."""
    resource_spec, unreported_resources = (
        previous_topology.resource_spec,
        previous_topology.unreported_resources,
    )
    if resources := snapshot.resources:
        resource_spec = ResourceSpec.from_resources(resources)
        unreported_resources = _get_unreported_resources(resources)
    topology = Topology(
        graph=graph,
        resource_spec=resource_spec,
        unreported_resources=unreported_resources,
        options=previous_topology.options if snapshot.options is None else snapshot.options,
        job_id=previous_topology.job_id,
        deployed_at=previous_topology.deployed_at,
        is_shared_cluster=bool(snapshot.control and snapshot.control.shared),
        is_resizable=can_resize(snapshot),
    )
    return previous_topology if topology == previous_topology else topology


def _get_unreported_resources(resources: Resources) -> tuple[str, ...]:
    task_manager = resources.task_manager or _UNREPORTED_PROCESS
    job_manager = resources.job_manager or _UNREPORTED_PROCESS
    resource_values = (
        resources.slots_per_task_manager,
        task_manager.cpu,
        task_manager.memory,
        job_manager.cpu,
        job_manager.memory,
    )
    if None not in resource_values:
        return ()
    fields = zip(ResourceSpec._fields, resource_values, strict=True)
    return tuple(field for field, value in fields if not value)
