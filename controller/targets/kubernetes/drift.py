"""Finds the allocation that a job had before a restart or a blue/green release reset it."""

from typing import NamedTuple

from controller.targets.base import AllocationDrift
from controller.targets.kubernetes.blue_green import read_saved_allocation
from controller.targets.kubernetes.patches import LAST_CHANGE_ANNOTATION
from controller.targets.kubernetes.resource import FlinkResource
from schemas.config.base import merge_layers
from schemas.fields import MAX_PARALLELISM
from schemas.messages.allocation import JobAllocation, Resources
from schemas.messages.snapshot import Snapshot


class DriftCheck(NamedTuple):
    deployment_key: str
    """Changes with each restart or release that can reset the allocation."""
    drift: AllocationDrift | None


def read_expected_allocation(resource: FlinkResource) -> JobAllocation:
    """The result may omit vertices, and list some that the job no longer has."""
    # A release replaces the child's annotations too.
    is_rebuilt = resource.parent and resource.get_annotation(LAST_CHANGE_ANNOTATION) is None
    allocation = read_saved_allocation(resource) if is_rebuilt else None
    allocation = allocation or JobAllocation(parallelism={})
    parallelism = resource.spec.overrides | allocation.parallelism
    return allocation.model_copy(update={"parallelism": parallelism})


def find_drift(
    resource: FlinkResource,
    snapshot: Snapshot,
    expected_allocation: JobAllocation,
    upper_bounds: dict[str, int] | None,
) -> AllocationDrift | None:
    """`upper_bounds` is the adaptive scheduler's target, which a job without slots stays below."""
    is_in_spec = expected_allocation == JobAllocation(parallelism=resource.spec.overrides)
    if is_in_spec and not upper_bounds:
        return None  # Other schedulers cannot rescale, and a restart would ignore the spec again.
    requested_parallelism = upper_bounds or snapshot.parallelism
    parallelism = {
        vertex.id: min(
            expected_allocation.parallelism.get(vertex.id, requested_parallelism[vertex.id]),
            vertex.max_parallelism or MAX_PARALLELISM,
        )
        for vertex in snapshot.operators
    }
    resources = None
    if expected_allocation.resources and snapshot.resources:
        layers = (snapshot.resources, expected_allocation.resources)
        resources = Resources.model_validate(
            merge_layers(*(layer.model_dump(exclude_none=True) for layer in layers))
        )
    options = resource.spec.diff_options(expected_allocation.options)
    if resources == snapshot.resources:
        resources = None
    if parallelism == requested_parallelism and not (resources or options):
        return None
    return AllocationDrift(
        snapshot,
        JobAllocation(parallelism=parallelism, resources=resources, options=options),
        "Flink started the job without the parallelism overrides in its spec (FLINK-38770)"
        if is_in_spec
        else "a blue/green release reset the job to its template's allocation",
    )
