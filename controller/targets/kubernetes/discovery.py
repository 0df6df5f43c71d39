"""Finds the resource that runs each job of a namespace."""

from controller.targets.flink.client import gather_all
from controller.targets.kubernetes.client import (
    BLUE_GREEN_DEPLOYMENTS,
    DEPLOYMENTS,
    SESSION_JOBS,
    KubernetesClient,
    KubernetesObject,
)
from controller.targets.kubernetes.resource import FlinkResource
from schemas.config.kubernetes import DNS_LABEL_PATTERN


async def list_job_resources(
    client: KubernetesClient, label_selector: str, name: str | None = None
) -> list[FlinkResource]:
    """Return the resources of all jobs, or of those named `name`, FlinkDeployments first."""
    if name is not None and not all(map(DNS_LABEL_PATTERN.fullmatch, name.split("."))):
        return []
    deployment_bodies, session_job_bodies, parent_bodies = await gather_all(
        [
            client.list_objects(DEPLOYMENTS, label_selector, name),
            client.list_objects(SESSION_JOBS, label_selector, name),
            # Operators before 1.14 lack this kind.
            client.list_optional_objects(BLUE_GREEN_DEPLOYMENTS, label_selector, name),
        ]
    )
    deployments = _wrap_objects(DEPLOYMENTS, deployment_bodies)
    session_jobs = _wrap_objects(SESSION_JOBS, session_job_bodies)
    parents = _wrap_objects(BLUE_GREEN_DEPLOYMENTS, parent_bodies)
    # Session clusters and blue/green children have neither their job's name nor its labels.
    all_deployments = deployments
    if (session_jobs or parents) and (name or label_selector):
        all_deployments = _wrap_objects(DEPLOYMENTS, await client.list_objects(DEPLOYMENTS))
    clusters = {cluster.name: cluster for cluster in all_deployments if not cluster.has_job}
    for session_job in session_jobs:
        session_job.session_cluster = clusters.get(session_job.get_field("spec", "deploymentName"))
    parent_uids = {parent.uid for parent in parents}
    resources = [
        *(deployment for deployment in deployments if deployment.parent_uid not in parent_uids),
        *filter(None, (_find_active_child(parent, all_deployments) for parent in parents)),
        *session_jobs,
    ]
    return [resource for resource in resources if resource.has_job]


def _wrap_objects(plural: str, bodies: list[KubernetesObject]) -> list[FlinkResource]:
    return [
        FlinkResource(plural, body)
        for body in bodies
        if "deletionTimestamp" not in body["metadata"]
    ]


def _find_active_child(
    parent: FlinkResource, deployments: list[FlinkResource]
) -> FlinkResource | None:
    """During a release, the old child is the active one until the operator deletes it."""
    state = parent.get_field("status", "blueGreenState") or ""
    is_green_active = state.endswith("GREEN") != state.startswith("TRANSITIONING")
    active_name = f"{parent.name}-{'green' if is_green_active else 'blue'}"
    children = [deployment for deployment in deployments if deployment.parent_uid == parent.uid]
    # An aborted release leaves its child suspended.
    child = min(
        children, key=lambda child: (child.is_suspended, child.name != active_name), default=None
    )
    if child:
        child.parent = parent
    return child
