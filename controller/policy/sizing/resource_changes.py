"""The differences between two resource specs, as text and as Flink options."""

from typing import NamedTuple

from controller.policy.model.flink_memory import format_flink_size
from controller.policy.model.proposal import Proposal
from schemas.cost import ResourceSpec
from schemas.units import format_bytes


class _Field(NamedTuple):
    label: str
    flink_option: str
    is_bytes: bool = False


# In the order of the fields of `ResourceSpec`.
_FIELDS = (
    _Field("slots per TaskManager", "taskmanager.numberOfTaskSlots"),
    _Field("TaskManager CPU", "kubernetes.taskmanager.cpu.amount"),
    _Field("TaskManager memory", "taskmanager.memory.process.size", is_bytes=True),
    _Field("JobManager CPU", "kubernetes.jobmanager.cpu.amount"),
    _Field("JobManager memory", "jobmanager.memory.process.size", is_bytes=True),
)


def list_resource_changes(
    current_spec: ResourceSpec, target_spec: ResourceSpec
) -> list[tuple[str, str, str]]:
    """Return the label, the old value and the new value of each field that differs."""
    return [
        (field.label, format_bytes(old_value), format_bytes(new_value))
        if field.is_bytes
        else (field.label, f"{old_value:g}", f"{new_value:g}")
        for field, old_value, new_value in zip(_FIELDS, current_spec, target_spec, strict=True)
        if old_value != new_value
    ]


def get_flink_options(current_spec: ResourceSpec, target_spec: ResourceSpec) -> dict[str, str]:
    """Return the options that turn `current_spec` into `target_spec`."""
    return {
        field.flink_option: format_flink_size(int(new_value))
        if field.is_bytes
        else f"{new_value:g}"
        for field, old_value, new_value in zip(_FIELDS, current_spec, target_spec, strict=True)
        if old_value != new_value
    }


def format_flink_options(current_spec: ResourceSpec, proposal: Proposal) -> str:
    options = (
        get_flink_options(current_spec, proposal.resource_spec or current_spec) | proposal.options
    )
    return ", ".join(f"`{key}: {value}`" for key, value in options.items())
