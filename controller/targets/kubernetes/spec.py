"""A resource's spec as flat dotted keys, and the keys that hold a job's allocation."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from schemas.config.base import merge_layers
from schemas.errors import InputError
from schemas.messages.allocation import ProcessResources, Resources
from schemas.units import MIB

FLINK_CONFIG_PREFIX = "flinkConfiguration."
OVERRIDES_KEY = f"{FLINK_CONFIG_PREFIX}pipeline.jobvertex-parallelism-overrides"
SLOTS_KEY = f"{FLINK_CONFIG_PREFIX}taskmanager.numberOfTaskSlots"
_PROCESS_KEY_BY_FIELD = {"task_manager": "taskManager", "job_manager": "jobManager"}
_QUANTITY_PATTERN = re.compile(r"(\d*\.?\d+(?:[eE][-+]?\d{1,2})?)([mkMGTPE]|[KMGTPE]i)?")
_MULTIPLIER_BY_SUFFIX: dict[str, float] = {
    "": 1,
    "m": 1e-3,
    **{prefix: 1000**power for power, prefix in enumerate("kMGTPE", start=1)},
    **{f"{prefix}i": 1024**power for power, prefix in enumerate("KMGTPE", start=1)},
}
_FLINK_MEMORY_PATTERN = re.compile(
    r"(\d+)\s*(b|bytes|[kmgt]b?|(?:kibi|mebi|gibi|tebi)bytes)?", re.IGNORECASE
)

type KeyPath = tuple[str, ...]
SpecValues = dict[str, Any]
"""By dotted key. In a patch, None deletes the key."""


class Spec:
    """Flink options may be nested or dotted, so one dotted key can have several key paths."""

    def __init__(self, document: Mapping[str, Any]) -> None:
        self._document = document
        self.values: SpecValues = {}
        self._paths_by_key: dict[str, list[KeyPath]] = {}
        for path, value in _iterate_leaves(document, ()):
            key = ".".join(path)
            self.values[key] = value
            self._paths_by_key.setdefault(key, []).append(path)

    @property
    def overrides(self) -> dict[str, int]:
        """Parallelism by vertex id. Raises `InputError` if the option is malformed."""
        return _parse_overrides(self.values.get(OVERRIDES_KEY))

    @property
    def is_stateless(self) -> bool:
        return self.get_lowercase("job.upgradeMode") in ("", "stateless")

    def select_values(self, key_prefixes: tuple[str, ...]) -> SpecValues:
        return {key: value for key, value in self.values.items() if key.startswith(key_prefixes)}

    def get_lowercase(self, key: str) -> str:
        return str(self.values.get(key, "")).strip().lower()

    def get_path(self, key: str) -> KeyPath:
        if key in self._paths_by_key:
            return self._paths_by_key[key][0]
        return tuple(key.split(".", 1 if key.startswith(FLINK_CONFIG_PREFIX) else -1))

    def diff_values(self, values: SpecValues) -> SpecValues:
        """Return the `values` that differ from the spec's after normalization.

        The operator redeploys on any textual change, so an equivalent value must not be written.
        """
        return {
            key: value
            for key, value in values.items()
            if _normalize_value(key, value) != _normalize_value(key, self.values.get(key))
        }

    def diff_options(self, options: Mapping[str, str]) -> dict[str, str]:
        changed_values = self.diff_values(build_option_values(options))
        return {
            key.removeprefix(FLINK_CONFIG_PREFIX): value for key, value in changed_values.items()
        }

    def build_merge_patch(self, values: SpecValues) -> dict[str, Any]:
        """Return a merge patch that sets `values` and leaves one path for each of their keys."""
        patch: dict[str, Any] = {}
        for key, value in values.items():
            deletions = dict.fromkeys(self._paths_by_key.get(key, []))
            for path, node in (deletions | {self.get_path(key): value}).items():
                for name in reversed(path):
                    node = {name: node}
                patch = merge_layers(patch, node or {})
        return patch

    def with_values(self, values: SpecValues) -> Spec:
        return Spec(merge_layers(self._document, self.build_merge_patch(values)))

    def parse_resources(self, defaults: Resources | None = None) -> Resources:
        """Return CPU, memory and slots, from `defaults` where the spec does not set them."""
        fields: dict[str, Any] = {"slots_per_task_manager": self.values.get(SLOTS_KEY)}
        try:
            for field, process in _PROCESS_KEY_BY_FIELD.items():
                cpu = self._parse_amount(process, "cpu")
                memory = self._parse_amount(process, "memory")
                fields[field] = ProcessResources(cpu=cpu, memory=memory and f"{round(memory)}b")
            layers = (defaults or Resources(), Resources.model_validate(fields))
        except ValueError:
            raise InputError("the spec has an invalid CPU, memory or slot value") from None
        return Resources.model_validate(
            merge_layers(*(layer.model_dump(exclude_none=True) for layer in layers))
        )

    def build_resize_values(self, current: Resources, desired: Resources) -> SpecValues:
        values: SpecValues = {}
        if desired.slots_per_task_manager not in (None, current.slots_per_task_manager):
            values[SLOTS_KEY] = str(desired.slots_per_task_manager)
        for field, process in _PROCESS_KEY_BY_FIELD.items():
            for resource_name in ("cpu", "memory"):
                current_amount = getattr(getattr(current, field), resource_name, None)
                desired_amount = getattr(getattr(desired, field), resource_name, None)
                if desired_amount and desired_amount != current_amount:
                    values |= self._build_amount_values(process, resource_name, desired_amount)
        return values

    def parse_requirements(self, process: str, resource_name: str) -> dict[str, float]:
        """Return the request and then the limit by key, where they are set."""
        keys = (f"{process}.resources.{bound}.{resource_name}" for bound in ("requests", "limits"))
        return {
            key: _parse_requirement(key, self.values[key]) for key in keys if key in self.values
        }

    def _parse_amount(self, process: str, resource_name: str) -> float | None:
        if requirements := self.parse_requirements(process, resource_name):
            return next(iter(requirements.values()))
        if not (text := self.get_lowercase(f"{process}.resource.{resource_name}")):
            return None
        return float(text) if resource_name == "cpu" else _parse_memory(text)

    def _build_amount_values(self, process: str, resource_name: str, amount: float) -> SpecValues:
        if not any(key.startswith(f"{process}.resources.") for key in self.values):
            memory_text = f"{amount // MIB}m" if amount % MIB == 0 else f"{amount}b"
            value = amount if resource_name == "cpu" else memory_text
            return {f"{process}.resource.{resource_name}": value}
        requirements = self.parse_requirements(process, resource_name) or {
            f"{process}.resources.requests.{resource_name}": amount
        }
        # The limit keeps its ratio to the request.
        current_amount = next(iter(requirements.values()))
        return {
            key: _format_quantity(amount * (quantity / current_amount), resource_name)
            for key, quantity in requirements.items()
        }


def build_option_values(options: Mapping[str, str]) -> SpecValues:
    return {FLINK_CONFIG_PREFIX + key: value for key, value in options.items()}


def format_overrides(parallelism_by_vertex: Mapping[str, int]) -> str:
    return ",".join(
        f"{vertex_id}:{parallelism}"
        for vertex_id, parallelism in sorted(parallelism_by_vertex.items())
    )


def _parse_overrides(value: object) -> dict[str, int]:
    """Accept both `a:4,b:8` and `{a: '4', b: '8'}`."""
    entries = re.sub(r"""[\s{}'"]""", "", str(value or "")).split(",")
    matches = [re.fullmatch(r"(\w+):(\d{1,9})", entry) for entry in entries if entry]
    if not all(matches):
        raise InputError(f"{OVERRIDES_KEY} must have the form `<vertex id>:4,<vertex id>:8`")
    return {match[1]: int(match[2]) for match in matches if match}


def _iterate_leaves(node: Mapping[str, Any], parent_path: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
    for name, value in node.items():
        path = (*parent_path, name)
        if isinstance(value, Mapping) and ".".join(path) != OVERRIDES_KEY:
            if name != "podTemplate":
                yield from _iterate_leaves(value, path)
        elif value is not None:
            yield path, value


def _normalize_value(key: str, value: object) -> object:
    try:
        if key == OVERRIDES_KEY:
            return _parse_overrides(value)
        return _parse_requirement(key, value) if ".resources." in key else float(str(value))
    except ValueError, InputError:
        return str(value).lower() if isinstance(value, bool) else value


def _parse_requirement(key: str, value: object) -> float:
    return _parse_memory(value) if key.endswith(".memory") else parse_quantity(value)


def _parse_memory(value: object) -> float:
    """The operator tries Flink's binary units first, so `1G` is 2^30 but `1.5G` is 1.5e9."""
    text = str(value).strip()
    if match := _FLINK_MEMORY_PATTERN.fullmatch(text):
        return int(match[1]) << 10 * "bkmgt".index((match[2] or "b")[0].lower())
    return parse_quantity("".join(text.split()).upper().removesuffix("B").replace("I", "i"))


def parse_quantity(value: object) -> float:
    """In a Kubernetes quantity, `m` is 10^-3 and `G` is 10^9, unlike in a Flink memory size."""
    if not (match := _QUANTITY_PATTERN.fullmatch(str(value).strip())):
        raise ValueError(value)
    return round(float(match[1]) * _MULTIPLIER_BY_SUFFIX[match[2] or ""], 3)


def _format_quantity(amount: float, resource_name: str) -> str:
    if resource_name == "cpu":
        return f"{round(amount * 1000)}m"
    byte_count = math.ceil(amount)
    return f"{byte_count // MIB}Mi" if byte_count % MIB == 0 else str(byte_count)
