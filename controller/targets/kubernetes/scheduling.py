"""Checks a redeployment's pods against LimitRanges, ResourceQuotas and node sizes.

The old pods are deleted before the new ones are created, so pods that cannot be scheduled mean an
outage. What RBAC hides is not checked. Sidecars are not counted, so each amount is a lower bound.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import product
from typing import NamedTuple

from controller.targets.flink.client import gather_all
from controller.targets.kubernetes.client import (
    LIMIT_RANGES,
    NODES,
    RESOURCE_QUOTAS,
    KubernetesClient,
    KubernetesObject,
)
from controller.targets.kubernetes.resource import FlinkResource, get_nested
from controller.targets.kubernetes.spec import FLINK_CONFIG_PREFIX, Spec, parse_quantity
from schemas.cost import count_slots
from schemas.messages.allocation import JobAllocation, Resources
from schemas.messages.snapshot import Snapshot
from schemas.units import format_bytes

_RESOURCE_NAMES = ("cpu", "memory")
_SCOPES_OF_ALL_FLINK_PODS = {"NotTerminating", "NotBestEffort"}
_TOLERANCE = 1e-6


class PodGroup(NamedTuple):
    process: str
    pod_count: int
    amounts: dict[str, float]
    """For each pod, by a quota's key, such as `requests.cpu` or `limits.memory`."""
    node_selector: Mapping[str, str]


async def find_scheduling_failure(
    client: KubernetesClient,
    resource: FlinkResource,
    snapshot: Snapshot,
    allocation: JobAllocation,
    *,
    should_check_nodes: bool,
) -> str | None:
    """Return why the pods of `allocation` cannot be scheduled, or None."""
    current_allocation = JobAllocation(parallelism=snapshot.parallelism)
    current_groups = list(_build_pod_groups(resource, snapshot, current_allocation))
    desired_groups = list(_build_pod_groups(resource, snapshot, allocation))
    resized_groups = [
        desired_group
        for desired_group, current_group in zip(desired_groups, current_groups, strict=True)
        if desired_group.amounts != current_group.amounts
    ]
    limit_ranges, quotas = await gather_all(
        map(client.list_optional_objects, (LIMIT_RANGES, RESOURCE_QUOTAS))
    )
    failures = [
        *_check_limit_ranges(limit_ranges, resized_groups),
        *_check_quotas(quotas, _sum_usage(current_groups), _sum_usage(desired_groups)),
    ]
    if should_check_nodes and resized_groups and not failures:
        failures += _check_nodes(await client.list_optional_objects(NODES), resized_groups)
    return next(iter(failures), None)


def _build_pod_groups(
    resource: FlinkResource, snapshot: Snapshot, allocation: JobAllocation
) -> Iterator[PodGroup]:
    spec, current_resources = resource.spec, snapshot.resources or Resources()
    resize_values = spec.build_resize_values(current_resources, allocation.resources or Resources())
    resources = spec.with_values(resize_values).parse_resources(current_resources)
    slot_count = count_slots(
        (vertex.slot_sharing_group, allocation.parallelism[vertex.id])
        for vertex in snapshot.operators
    )
    task_manager_count = math.ceil(slot_count / (resources.slots_per_task_manager or 1))
    if resource.is_standalone:
        task_manager_count = spec.values.get("taskManager.replicas", task_manager_count)
    for process, pod_count, process_resources in (
        ("taskManager", task_manager_count, resources.task_manager),
        ("jobManager", resource.job_manager_count, resources.job_manager),
    ):
        amounts: dict[str, float] = {}
        for name in _RESOURCE_NAMES:
            if request := getattr(process_resources, name, None):
                amounts[f"requests.{name}"] = request
                amounts[f"limits.{name}"] = request * _get_limit_factor(spec, process, name)
        node_selector: dict[str, str] = {}
        for path in (("spec",), ("spec", process)):
            node_selector |= resource.get_field(*path, "podTemplate", "spec", "nodeSelector") or {}
        yield PodGroup(process[0].upper() + process[1:], pod_count, amounts, node_selector)


def _get_limit_factor(spec: Spec, process: str, resource_name: str) -> float:
    match list(spec.parse_requirements(process, resource_name).values()):
        case [request, limit]:
            return limit / request
    key = f"{FLINK_CONFIG_PREFIX}kubernetes.{process.lower()}.{resource_name}.limit-factor"
    return float(spec.values.get(key, 1))


def _sum_usage(groups: list[PodGroup]) -> dict[str, float]:
    usage: dict[str, float] = Counter()  # type: ignore[assignment]
    for group in groups:
        for key, amount in (group.amounts | {"pods": 1}).items():
            usage[key] += amount * group.pod_count
    return usage


def _check_limit_ranges(
    limit_ranges: list[KubernetesObject], groups: list[PodGroup]
) -> Iterator[str]:
    for limit_range, group, name in product(limit_ranges, groups, _RESOURCE_NAMES):
        if not (request := group.amounts.get(f"requests.{name}")):
            continue
        source = f"LimitRange {limit_range['metadata']['name']}"
        for rule in get_nested(limit_range, "spec", "limits") or []:
            limit = group.amounts[f"limits.{name}"]
            max_text, min_text = get_nested(rule, "max", name), get_nested(rule, "min", name)
            if max_text and limit > parse_quantity(max_text) + _TOLERANCE:
                yield (
                    f"a {group.process} would have a {name} limit of {_format_amount(name, limit)},"
                    f" and {source} allows at most {max_text}"
                )
            # Sidecars may raise a pod's total to its minimum.
            if rule["type"] == "Container" and min_text and request < parse_quantity(min_text):
                yield (
                    f"a {group.process} would have a {name} request of"
                    f" {_format_amount(name, request)}, and {source} requires at least {min_text}"
                )


def _check_quotas(
    quotas: list[KubernetesObject],
    current_usage: Mapping[str, float],
    desired_usage: Mapping[str, float],
) -> Iterator[str]:
    for quota in quotas:
        spec = quota.get("spec", {})
        if spec.get("scopeSelector") or set(spec.get("scopes", [])) - _SCOPES_OF_ALL_FLINK_PODS:
            continue
        for key, hard_text in spec.get("hard", {}).items():
            usage_key = f"requests.{key}" if key in _RESOURCE_NAMES else key.removeprefix("count/")
            job_amount, desired_amount = current_usage[usage_key], desired_usage[usage_key]
            if desired_amount <= job_amount:
                continue
            used_amount = parse_quantity(get_nested(quota, "status", "used", key) or 0)
            available_amount = parse_quantity(hard_text) - max(used_amount - job_amount, 0)
            if desired_amount > available_amount + _TOLERANCE:
                yield (
                    f"the job would need {_format_amount(key, desired_amount)} of {key}, and"
                    f" ResourceQuota {quota['metadata']['name']} leaves it"
                    f" {_format_amount(key, max(available_amount, 0))}"
                )


def _check_nodes(nodes: list[KubernetesObject], groups: list[PodGroup]) -> Iterator[str]:
    for group in groups:
        allocatable_amounts = [
            allocatable
            for node in nodes
            if group.node_selector.items() <= node["metadata"].get("labels", {}).items()
            and (allocatable := get_nested(node, "status", "allocatable"))
        ]
        requests = {name: group.amounts.get(f"requests.{name}", 0) for name in _RESOURCE_NAMES}
        # Without a matching node, a node pool may have been scaled to zero.
        if allocatable_amounts and not any(
            all(
                amount <= parse_quantity(allocatable.get(name, 0))
                for name, amount in requests.items()
            )
            for allocatable in allocatable_amounts
        ):
            yield (
                f"a {group.process} would request {requests['cpu']:g} CPU and"
                f" {format_bytes(requests['memory'])}, which no node can allocate (if larger nodes"
                " are provisioned on demand, set `kubernetes.check_nodes: false`)"
            )


def _format_amount(key: str, amount: float) -> str:
    return format_bytes(amount) if key.endswith("memory") else f"{amount:g}"
