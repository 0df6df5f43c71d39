"""The part of a job's control state and policy that the job listing shows."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple
from weakref import WeakKeyDictionary

from pydantic import BaseModel, ConfigDict, Field

from controller.state.control_state import (
    EncodedControlState,
    JobControlState,
    decode_control_state,
    read_encoded_control_states,
)
from controller.state.policy_layers import PolicySource
from controller.state.records import Pause
from schemas.config.policy import Mode, Strategy
from schemas.config.settings import Settings
from schemas.messages.command import Command
from schemas.messages.snapshot import Blocker
from streams.runtime.context import Runtime


class LastAction(BaseModel):
    """The pending command (`issued`), or else the outcome of the latest command."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    kind: str
    time: datetime
    max_parallelism: tuple[int, int] = Field(alias="widest")
    """Before and after the change."""
    subtask_count: tuple[int, int] = Field(alias="subtasks")


class JobConfigSummary(NamedTuple):
    job: str
    mode: Mode
    mode_source: PolicySource
    strategy: Strategy
    plan: str | None
    max_delay: float
    pause: Pause | None
    last_action: LastAction | None
    policy_blocker: Blocker | None


# Policy validation dominates the cost of a listing, and control states rarely change.
_summary_cache: WeakKeyDictionary[Runtime, dict[EncodedControlState, JobConfigSummary]] = (
    WeakKeyDictionary()
)


async def read_config_summaries(runtime: Runtime, jobs: Sequence[str]) -> list[JobConfigSummary]:
    cached_summaries = _summary_cache.get(runtime, {})
    summaries = _summary_cache[runtime] = {
        encoded_state: cached_summaries.get(encoded_state)
        or summarize_config(decode_control_state(encoded_state), runtime.settings)
        for encoded_state in await read_encoded_control_states(runtime.store, jobs)
    }
    return list(summaries.values())


def summarize_config(control_state: JobControlState, settings: Settings) -> JobConfigSummary:
    policy, blocker = control_state.resolve_policy(settings)
    # With a blocker, `policy` comes from the settings file alone.
    effective_state = JobControlState(control_state.job) if blocker else control_state
    return JobConfigSummary(
        job=control_state.job,
        mode=policy.mode,
        mode_source=effective_state.get_policy_layers(settings).get_source("mode"),
        strategy=policy.strategy,
        plan=policy.plan,
        max_delay=policy.max_delay,
        pause=control_state.pause,
        last_action=_find_last_action(control_state),
        policy_blocker=blocker,
    )


def _find_last_action(control_state: JobControlState) -> LastAction | None:
    if command := control_state.active_command:
        return _build_last_action("issued", command.issued_at, command)
    if (outcome := control_state.outcome) and outcome.command:
        return _build_last_action(outcome.kind, outcome.time, outcome.command)
    return None


def _build_last_action(kind: str, time: datetime, command: Command) -> LastAction:
    old_parallelism = command.expected_allocation.parallelism.values()
    new_parallelism = command.target.parallelism.values()
    return LastAction(
        kind=kind,
        time=time,
        max_parallelism=(max(old_parallelism, default=0), max(new_parallelism, default=0)),
        subtask_count=(sum(old_parallelism), sum(new_parallelism)),
    )
