"""A job's runtime override: the policy layer that the CLI and the API edit."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from autopilot.operations.job_names import read_job_control_state
from autopilot.operations.pause import read_effective_pause
from controller.state.control_state import (
    JobControlState,
    check_override_revision,
    save_runtime_override,
)
from controller.state.records import Pause
from schemas.config.policy import Mode, Policy
from schemas.errors import AutopilotError, InputError, validate_model
from streams.runtime.context import Runtime


class OverrideResult(BaseModel):
    job: str
    revision: int
    edit: dict[str, Any]
    """All values set at run time. They override the annotation and the settings file."""
    mode: Mode
    paused: Pause | None


async def read_state_for_update(
    runtime: Runtime, job_name: str, expected_revision: int | None = None
) -> JobControlState:
    """Return the job's control state, if its runtime override is at `expected_revision`."""
    control_state = await read_job_control_state(runtime, job_name)
    if expected_revision is not None:
        job, actual_revision = control_state.job, control_state.override_revision
        check_override_revision(job, expected_revision, actual_revision)
    return control_state


def validate_override(
    runtime: Runtime, control_state: JobControlState, override_values: Mapping[str, Any]
) -> tuple[dict[str, Any], Policy]:
    """Return `override_values` normalized, and the policy with them as the runtime override."""
    key_prefix = f"jobs.{control_state.job}"
    normalized_values = validate_model(Policy, override_values, key_prefix).dump_set_fields()
    current_policy, _ = control_state.resolve_policy(runtime.settings)
    plan_name = normalized_values.get("plan", current_policy.plan)
    if normalized_values.get("mode") == "autopilot" and plan_name:
        raise AutopilotError(
            f"Autopilot and scheduled tuning exclude each other; stop the plan {plan_name} first "
            "with `autopilot plan stop`"
        )
    layers = control_state.get_policy_layers(runtime.settings)
    try:
        policy = layers._replace(runtime_override=normalized_values).resolve_policy()
        return normalized_values, policy
    except InputError as error:
        # The override is not in the settings file, so the path within that file would mislead.
        raise InputError(str(error).replace(f"{key_prefix}.", "")) from None


async def replace_runtime_override(
    runtime: Runtime,
    control_state: JobControlState,
    override_values: Mapping[str, Any],
    reason: str,
) -> OverrideResult:
    """Replace the override in `control_state`. Raises `RevisionConflictError` if it has changed."""
    job, revision = control_state.job, control_state.override_revision
    normalized_values, policy = validate_override(runtime, control_state, override_values)
    override = await save_runtime_override(runtime.store, job, normalized_values, revision, reason)
    return OverrideResult(
        job=job,
        revision=override.revision,
        edit=normalized_values,
        mode=policy.mode,
        paused=await read_effective_pause(runtime, job),
    )


async def set_mode(runtime: Runtime, job_name: str, mode: str | None, actor: str) -> OverrideResult:
    """With `mode` None, unset it, so that the annotation or the settings file determines it."""
    control_state = await read_state_for_update(runtime, job_name)
    override_values = {
        key: value for key, value in control_state.override_values.items() if key != "mode"
    }
    if mode is not None:
        override_values["mode"] = mode
    reason = f"{actor} set the mode to {mode or 'that of the settings'}"
    return await replace_runtime_override(runtime, control_state, override_values, reason)
