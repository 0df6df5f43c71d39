"""How the operator reads, validates and compares specs.

It imports nothing from the product, so that a misreading there cannot be repeated here.
"""

import copy
import enum
import re

from kubernetes.utils import parse_quantity

OVERRIDES_OPTION = "pipeline.jobvertex-parallelism-overrides"
OPERATOR_OPTION_PREFIXES = ("kubernetes.operator.", "job.autoscaler.")
_IGNORED_JOB_FIELDS = ("upgradeMode", "initialSavepointPath", "savepointRedeployNonce")
_FLINK_SIZE_PATTERN = re.compile(r"(\d+)\s*(?:([kmgt])b?|b)?", re.IGNORECASE)
_SECONDS_BY_UNIT = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600}


class ChangeType(enum.Enum):
    IGNORE = enum.auto()
    SCALE = enum.auto()
    UPGRADE = enum.auto()
    SAVEPOINT_REDEPLOY = enum.auto()


def flatten_options(options, prefix=""):
    flat_options = {}
    for key, value in options.items():
        if isinstance(value, dict):
            flat_options |= flatten_options(value, f"{prefix}{key}.")
        else:
            flat_options[prefix + key] = str(value).lower() if type(value) is bool else str(value)
    return flat_options


def get_options(spec):
    return flatten_options(spec.get("flinkConfiguration", {}))


def get_overrides(spec):
    entries = get_options(spec).get(OVERRIDES_OPTION, "").split(",")
    return {key: int(value) for key, value in (entry.split(":") for entry in entries if entry)}


def parse_seconds(text):
    number, unit = re.fullmatch(r"(\d+)\s*(\w+)", text).groups()
    return int(number) * _SECONDS_BY_UNIT[unit]


def parse_memory_bytes(text):
    """Flink's units take precedence over Kubernetes', so `1100M` is 1100 MiB."""
    if match := _FLINK_SIZE_PATTERN.fullmatch(str(text)):
        return int(match[1]) << 10 * " kmgt".index((match[2] or " ").lower())
    return int(parse_quantity(text))


def get_resources(spec, process):
    """Return the `cpu` and `memory` of `process`, which is `jobManager` or `taskManager`."""
    section = spec.get(process, {})
    resources = section.get("resources", {})
    requests = resources.get("limits", {}) | resources.get("requests", {})
    return requests or section.get("resource", {})


def build_cluster_options(spec, defaults):
    """Return the options that Flink receives. The operator's own are removed."""
    options = defaults | get_options(spec)
    for process in ("jobManager", "taskManager"):
        if memory := get_resources(spec, process).get("memory"):
            options[f"{process.lower()}.memory.process.size"] = (
                f"{parse_memory_bytes(memory) >> 20}m"
            )
    return {
        key: value for key, value in options.items() if not key.startswith(OPERATOR_OPTION_PREFIXES)
    }


def find_validation_error(spec):
    for process in ("jobManager", "taskManager"):
        memory = get_resources(spec, process).get("memory", "1g")
        try:
            parse_memory_bytes(memory)
        except ValueError:
            return f"{process} has an invalid memory size: {memory}"
    return None


def classify_change(old_spec, new_spec, *, is_native):
    nonce = new_spec.get("job", {}).get("savepointRedeployNonce")
    if nonce not in (None, old_spec.get("job", {}).get("savepointRedeployNonce")):
        return ChangeType.SAVEPOINT_REDEPLOY
    old_fields, new_fields = map(_get_compared_fields, (old_spec, new_spec))
    if old_fields == new_fields:
        return ChangeType.IGNORE
    for fields in (old_fields, new_fields):
        fields["flinkConfiguration"].pop(OVERRIDES_OPTION, None)
    return ChangeType.SCALE if is_native and old_fields == new_fields else ChangeType.UPGRADE


def is_suspended(spec):
    return spec.get("job", {}).get("state") == "suspended"


def replace_job_fields(spec, **fields):
    return spec | {"job": spec["job"] | fields}


def _get_compared_fields(spec):
    fields = copy.deepcopy(spec)
    fields["flinkConfiguration"] = {
        key: value
        for key, value in get_options(spec).items()
        if not key.startswith((*OPERATOR_OPTION_PREFIXES, "parallelism.default"))
    }
    job = {"state": "running"} | spec.get("job", {})
    fields["job"] = {key: value for key, value in job.items() if key not in _IGNORED_JOB_FIELDS}
    return fields
