"""The policy annotation, with which a job's owner tunes it within the settings' limits."""

import math
from functools import lru_cache
from typing import Any

from schemas.config.policy import Policy
from schemas.config.settings import Settings
from schemas.config.shape import ShapeConfig
from schemas.config.yaml_loader import parse_yaml
from schemas.errors import InputError, validate_model

POLICY_ANNOTATION = "flink-autopilot/policy"
MAX_POLICY_CHARACTERS = 32_768
_SOURCE_NAME = f"the annotation {POLICY_ANNOTATION}"


def parse_policy_annotation(text: str, job: str, settings: Settings) -> dict[str, Any]:
    """Return the policy layer in `text`. Raises `InputError` if it is invalid or relaxes limits."""
    if isinstance(layer := _parse_layer(text), str):
        raise InputError(layer)
    base_policy, policy = settings.resolve_policy(job), settings.resolve_policy(job, layer)
    if keys := _find_relaxed_limits(base_policy, policy):
        raise InputError(
            f"{_SOURCE_NAME} may not relax {', '.join(keys)}; change that in the settings file"
        )
    return layer


@lru_cache(maxsize=8192)
def _parse_layer(text: str) -> dict[str, Any] | str:
    """Return the layer or an error message, because `lru_cache` does not cache exceptions."""
    if len(text) > MAX_POLICY_CHARACTERS:
        return f"{_SOURCE_NAME} has more than {MAX_POLICY_CHARACTERS:,} characters; shorten it"
    try:
        document = parse_yaml(text, _SOURCE_NAME)
        return validate_model(Policy, document, _SOURCE_NAME).dump_set_fields()
    except InputError as error:
        return str(error)


def _find_relaxed_limits(base_policy: Policy, policy: Policy) -> list[str]:
    """A limit that neither policy sets is not compared, as its default depends on the strategy."""
    base_limits, limits = base_policy.limits, policy.limits
    is_relaxed_by_key = {
        "max_cpu": (base_policy.max_cpu or policy.max_cpu) and limits.cpu > base_limits.cpu,
        "max_memory": (
            (base_policy.max_memory or policy.max_memory) and limits.memory > base_limits.memory
        ),
        "max_parallelism": limits.min_parallelism > base_limits.max_parallelism
        or (
            (base_policy.configured_max_parallelism or policy.configured_max_parallelism)
            and limits.max_parallelism > base_limits.max_parallelism
        ),
        "advanced.resources.memory-scale-up.max": (
            policy.advanced.max_process_memory > base_policy.advanced.max_process_memory
        ),
        "shape": _is_shape_relaxed(base_policy.shape, policy.shape),
        "quiet_hours": any(period not in policy.quiet_hours for period in base_policy.quiet_hours),
        # A key is a vertex name or a vertex id, so any added entry could override an existing one.
        "operators": base_policy.operators and policy.operators != base_policy.operators,
    }
    return [key for key, is_relaxed in is_relaxed_by_key.items() if is_relaxed]


def _is_shape_relaxed(base_shape: ShapeConfig | None, shape: ShapeConfig | None) -> bool:
    """Only an upper bound of the settings file protects the cluster."""
    if base_shape is None or shape is None:
        return base_shape is not None and bool(base_shape.max_memory)
    return any(
        base_value and (value or math.inf) > base_value
        for base_value, value in (
            (base_shape.max_cpu, shape.max_cpu),
            (base_shape.max_memory, shape.max_memory),
        )
    )
