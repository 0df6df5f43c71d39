"""A policy key by key: each layer's value, and the layer that takes precedence."""

from collections.abc import Iterator, Mapping
from typing import Any

from controller.state.policy_layers import PolicySource
from schemas.config.base import merge_layers
from schemas.config.policy import Policy
from schemas.config.rules import ScaleDownRules, ScaleUpRules
from schemas.messages.base import Message
from schemas.units import serialize_bytes, serialize_duration

KeyPath = tuple[str, ...]

RULE_PATHS = {
    (section, rule)
    for section, rules in (("scale_up", ScaleUpRules), ("scale_down", ScaleDownRules))
    for rule in rules.model_fields.keys() - {"oom"}
}


class PolicyValue(Message):
    value: Any
    """The effective value."""
    source: PolicySource
    """The layer that takes precedence."""
    layers: dict[PolicySource, Any]
    """The value in each layer that sets this key, lowest precedence first."""


def resolve_policy_values(
    policy: Policy, layers: Mapping[PolicySource, Mapping[str, Any]]
) -> dict[KeyPath, PolicyValue]:
    values_by_path: dict[KeyPath, dict[PolicySource, Any]] = {
        path: {"default": value} for path, value in iterate_leaves(_build_default_layer(policy))
    }
    for source, layer in layers.items():
        for path, value in iterate_leaves(layer):
            values_by_path.setdefault(path, {})[source] = value
            if path in RULE_PATHS and value == "off":
                # Disabling a rule discards the parameters that lower layers have set for it.
                for other_path, values_by_source in values_by_path.items():
                    if other_path[:-1] == path:
                        values_by_path[other_path] = {"default": values_by_source.get("default")}
    return {
        path: _build_policy_value(values_by_source)
        for path, values_by_source in values_by_path.items()
    }


def iterate_leaves(layer: Mapping[str, Any], prefix: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yield each scalar with its path, and each rule as `on` or `off`."""
    for key, value in layer.items():
        path = (*prefix, key)
        if path in RULE_PATHS:
            yield path, "off" if value is None else "on"
        elif not isinstance(value, Mapping):
            yield path, value
        if isinstance(value, Mapping):
            yield from iterate_leaves(value, path)


def parse_key_path(key: str) -> KeyPath:
    """Split `key` at dots, except within `advanced` keys and operator names."""
    section, separator, remainder = key.partition(".")
    if separator and section == "advanced":
        return section, remainder
    if separator and section == "operators":
        return section, *remainder.rsplit(".", 1)
    return tuple(key.split(".", 3))


def _build_policy_value(values_by_source: dict[PolicySource, Any]) -> PolicyValue:
    source = next(reversed(values_by_source))
    return PolicyValue(value=values_by_source[source], source=source, layers=values_by_source)


def _build_default_layer(policy: Policy) -> dict[str, Any]:
    """Some defaults depend on the strategy, and some on `max_delay`."""
    default_policy = Policy(strategy=policy.strategy)
    limits, max_delay = default_policy.limits, serialize_duration(policy.max_delay)
    derived_defaults = {
        "strategy": Policy().strategy,
        "max_cpu": limits.cpu,
        "max_memory": serialize_bytes(limits.memory),
        "max_parallelism": limits.max_parallelism,
        "cooldown": serialize_duration(limits.cooldown),
        "scale_up": {"delay": {"above": max_delay}},
        "advanced": {"delay-detector.scale-up.threshold": max_delay},
    }
    return merge_layers(default_policy.model_dump(mode="json"), derived_defaults)
