"""Keeps a FlinkBlueGreenDeployment's allocation across releases.

Autopilot patches the active child, because any change of the template would run both children at
once. A release rebuilds the child from the template, so the allocation is saved on the parent.
"""

from collections.abc import Iterable
from typing import Literal

from controller.targets.kubernetes.resource import FlinkResource
from controller.targets.kubernetes.spec import (
    FLINK_CONFIG_PREFIX,
    OVERRIDES_KEY,
    SLOTS_KEY,
    Spec,
    SpecValues,
)
from schemas.messages.allocation import JobAllocation
from schemas.messages.base import Message

ALLOCATION_ANNOTATION = "flink-autopilot/size"
_PARALLELISM_KEY_PREFIXES = ("job.parallelism", "taskManager.replicas", OVERRIDES_KEY)
_RESOURCE_KEY_PREFIXES = (
    "taskManager.resource",
    "jobManager.resource",
    f"{FLINK_CONFIG_PREFIX}taskmanager.memory.",
    f"{FLINK_CONFIG_PREFIX}jobmanager.memory.",
    SLOTS_KEY,
)


class SavedAllocation(Message):
    version: Literal[1] = 1
    allocation: JobAllocation
    template_parallelism: SpecValues
    template_resources: SpecValues


def build_saved_allocation(child: FlinkResource, option_keys: Iterable[str]) -> SavedAllocation:
    """Return the child's allocation, with the options in `option_keys` and those saved before."""
    template = _get_template(child)
    if previous_record := child.owner.parse_annotation(ALLOCATION_ANNOTATION, SavedAllocation):
        option_keys = {*option_keys, *previous_record.allocation.options}
    options = {key: child.spec.values.get(FLINK_CONFIG_PREFIX + key) for key in sorted(option_keys)}
    return SavedAllocation(
        allocation=JobAllocation(
            parallelism=child.spec.overrides,
            resources=child.spec.parse_resources(),
            options={key: str(value) for key, value in options.items() if value is not None},
        ),
        template_parallelism=template.select_values(_PARALLELISM_KEY_PREFIXES),
        template_resources=template.select_values(_RESOURCE_KEY_PREFIXES),
    )


def read_saved_allocation(child: FlinkResource) -> JobAllocation | None:
    """Parallelism or resources that a release has changed in the template take precedence."""
    if not (record := child.owner.parse_annotation(ALLOCATION_ANNOTATION, SavedAllocation)):
        return None
    template, allocation = _get_template(child), record.allocation
    if template.select_values(_PARALLELISM_KEY_PREFIXES) != record.template_parallelism:
        allocation = allocation.model_copy(update={"parallelism": {}})
    if template.select_values(_RESOURCE_KEY_PREFIXES) != record.template_resources:
        allocation = JobAllocation(parallelism=allocation.parallelism)
    return allocation


def _get_template(child: FlinkResource) -> Spec:
    return Spec(child.owner.get_field("spec", "template", "spec") or {})
