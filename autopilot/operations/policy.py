"""Reading and editing individual keys of a job's policy."""

import copy
import json
from collections.abc import Mapping, Sequence
from typing import Any

from autopilot.operations.overrides import read_state_for_update, replace_runtime_override
from autopilot.operations.policy_values import (
    RULE_PATHS,
    KeyPath,
    PolicyValue,
    iterate_leaves,
    parse_key_path,
    resolve_policy_values,
)
from schemas.config.base import merge_layers
from schemas.config.policy import Policy
from schemas.errors import InputError, validate_model
from schemas.messages.base import Message
from streams.runtime.context import Runtime

# Keys that only a dedicated CLI command may set.
_COMMAND_BY_RESERVED_KEY = {
    **dict.fromkeys(("plan", "plans", "plan_applied_at", "fixed_plan"), "plan"),
    "resource_plan": "resources",
}


class PolicyView(Message):
    job: str
    revision: int
    """Counts the job's edits, including those of plans and resources."""
    fault: str | None
    """Why the layers do not form a valid policy. The job is held until they do."""
    values: dict[str, PolicyValue]
    """By key, such as `scale_up.busy.above`. A rule's own key is `on` or `off`."""


async def read_policy(runtime: Runtime, job_name: str) -> PolicyView:
    control_state = await read_state_for_update(runtime, job_name)
    policy, blocker = control_state.resolve_policy(runtime.settings)
    layers = control_state.get_policy_layers(runtime.settings).dump_layers()
    return PolicyView(
        job=control_state.job,
        revision=control_state.override_revision,
        fault=blocker.reason if blocker else None,
        values={
            ".".join(path): value
            for path, value in resolve_policy_values(policy, layers).items()
            if path[0] not in _COMMAND_BY_RESERVED_KEY
        },
    )


async def edit_policy(
    runtime: Runtime,
    job_name: str,
    values_by_key: Mapping[str, Any],
    unset_keys: Sequence[str],
    revision: int | None,
    actor: str,
) -> PolicyView:
    """Update the runtime override at `revision`, or the current one if `revision` is None."""
    if not (values_by_key or unset_keys):
        raise InputError("the edit is empty; give a key to set or to unset")
    control_state = await read_state_for_update(runtime, job_name, revision)
    lower_layers = control_state.get_policy_layers(runtime.settings)._replace(runtime_override={})
    inherited_values = dict(iterate_leaves(merge_layers(*lower_layers.dump_layers().values())))
    override = copy.deepcopy(control_state.override_values)
    for key in unset_keys:
        _unset_key(override, parse_key_path(key), inherited_values)
    for key, value in values_by_key.items():
        override = merge_layers(override, _build_layer(key, value))
    descriptions = [
        f"set {key} to {format_policy_value(value)}" for key, value in values_by_key.items()
    ]
    descriptions += [f"unset {key}" for key in unset_keys]
    reason = f"{actor} {', '.join(descriptions)}"
    await replace_runtime_override(runtime, control_state, override, reason)
    return await read_policy(runtime, control_state.job)


def format_policy_value(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _build_layer(key: str, value: Any) -> dict[str, Any]:
    """Return a validated policy layer that sets only `key`."""
    for segment in reversed(parse_key_path(key)):
        value = {segment: value}
    layer = validate_model(Policy, value, "policy").dump_set_fields()
    for section in layer:
        if command := _COMMAND_BY_RESERVED_KEY.get(section):
            raise InputError(f"{section} cannot be set here; use `autopilot {command}`")
    return layer


def _unset_key(
    override: dict[str, Any], path: KeyPath, inherited_values: Mapping[KeyPath, Any]
) -> None:
    """Delete `path` from `override`, along with the parents that become empty."""
    nodes: list[Any] = [override]
    for segment in path:
        if not isinstance(nodes[-1], dict) or segment not in nodes[-1]:
            raise InputError(f"{'.'.join(path)} has no edit; `autopilot policy get` lists them")
        nodes.append(nodes[-1][segment])
    for depth in reversed(range(len(path))):
        del nodes[depth][path[depth]]
        parent_path = path[:depth]
        # An empty rule still means `on`, which matters if a lower layer disables the rule.
        if nodes[depth] or (
            parent_path in RULE_PATHS and inherited_values.get(parent_path) == "off"
        ):
            return
