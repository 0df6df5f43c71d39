"""A job's external control state: pauses, overrides, announcements and commands."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic_core import to_json

from controller.state.client import StateStore
from controller.state.policy_layers import PolicyLayers
from controller.state.records import (
    Announcements,
    Pause,
    PendingCommand,
    PolicyOverride,
    PreviousAllocation,
    UnsupportedFormatError,
    build_event,
    decode_record,
    encode_record,
)
from schemas.config.policy import Policy
from schemas.config.settings import Settings
from schemas.errors import AutopilotError, InputError
from schemas.messages.command import Command
from schemas.messages.event import Event
from schemas.messages.snapshot import Blocker
from schemas.reason_codes import ReasonCode

# By Redis hash: the field of `JobControlState`, and its type.
_FIELDS_BY_HASH: dict[str, tuple[str, type[BaseModel]]] = {
    "pause": ("pause", Pause),
    "edit": ("runtime_override", PolicyOverride),
    "annotation": ("annotation", PolicyOverride),
    "announcements": ("announcements", Announcements),
    "slot": ("pending_command", PendingCommand),
    "outcome": ("outcome", Event),
    "previous": ("previous_allocation", PreviousAllocation),
}


class RevisionConflictError(AutopilotError):
    """The job has changed since the caller read it."""


class JobControlState(NamedTuple):
    job: str
    revision: int = 0
    """Increases whenever another field changes, except for the pending command's phase."""
    pause: Pause | None = None
    runtime_override: PolicyOverride | None = None
    annotation: PolicyOverride | None = None
    announcements: Announcements | None = None
    pending_command: PendingCommand | None = None
    outcome: Event | None = None
    previous_allocation: PreviousAllocation | None = None
    format_error: str | None = None

    @property
    def active_command(self) -> Command | None:
        return self.pending_command.command if self.pending_command else None

    @property
    def override_values(self) -> dict[str, Any]:
        return self.runtime_override.policy if self.runtime_override else {}

    @property
    def override_revision(self) -> int:
        return self.runtime_override.revision if self.runtime_override else 0

    def get_policy_layers(self, settings: Settings) -> PolicyLayers:
        annotation = self.annotation.policy if self.annotation else {}
        return PolicyLayers(settings, self.job, annotation, self.override_values)

    def resolve_policy(self, settings: Settings) -> tuple[Policy, Blocker | None]:
        """Return the policy, or the settings file's policy and a blocker if a layer is invalid."""
        if self.format_error:
            blocker = Blocker(code=ReasonCode.UNREADABLE, reason=self.format_error)
            return settings.resolve_policy(self.job), blocker
        layers = self.get_policy_layers(settings)
        try:
            return layers.resolve_policy(), None
        except InputError as error:
            sources = " or ".join(source for source, layer in layers.overrides.items() if layer)
            reason = f"correct the job's {sources}: {'; '.join(str(error).splitlines())}"
            blocker = Blocker(code=ReasonCode.BAD_POLICY, reason=reason)
            return settings.resolve_policy(self.job), blocker


class EncodedControlState(NamedTuple):
    """A job's control state as stored. It is hashable, so it can key a cache."""

    job: str
    revision: int
    encoded_records: tuple[bytes, ...]


class OverrideUpdate(NamedTuple):
    """A new runtime override, with its entry for the job's history."""

    override: PolicyOverride
    event: Event


async def read_control_state(store: StateStore, job: str) -> JobControlState:
    (control_state,) = await read_control_states(store, [job])
    return control_state


async def read_control_states(store: StateStore, jobs: Sequence[str]) -> list[JobControlState]:
    return list(map(decode_control_state, await read_encoded_control_states(store, jobs)))


async def read_encoded_control_states(
    store: StateStore, jobs: Sequence[str]
) -> list[EncodedControlState]:
    hash_names = to_json(list(_FIELDS_BY_HASH))
    rows = await store.run_script("read_control_states", hash_names, to_json(jobs))
    return [
        EncodedControlState(job, revision, tuple(encoded_records))
        for job, (revision, *encoded_records) in zip(jobs, rows, strict=True)
    ]


def decode_control_state(encoded_state: EncodedControlState) -> JobControlState:
    fields: dict[str, Any] = {}
    hash_records = zip(_FIELDS_BY_HASH.items(), encoded_state.encoded_records, strict=True)
    for (hash_name, (field, model)), encoded_record in hash_records:
        try:
            fields[field] = decode_record(model, encoded_record, f"this job's `{hash_name}` record")
        except UnsupportedFormatError as error:
            fields["format_error"] = str(error)
    return JobControlState(encoded_state.job, encoded_state.revision, **fields)


async def list_overridden_jobs(store: StateStore) -> set[str]:
    """Return the jobs that have a pause or a runtime override, running or not."""
    paused_jobs = await store.execute_command("HKEYS", "pause")
    edited_jobs = await store.execute_command("HKEYS", "edit")
    return {job.decode() for job in paused_jobs + edited_jobs if job}


async def save_pause(store: StateStore, job: str, code: str, reason: str) -> bool:
    """Return False if `job` was already paused."""
    pause = Pause(time=store.get_datetime(), code=code, reason=reason)
    event = pause.build_event(job)
    return await compare_and_set_control_value(store, "pause", job, b"", pause, event)


async def delete_pause(store: StateStore, job: str, reason: str) -> bool:
    """Return False if `job` was not paused."""
    encoded_record, pause = await read_control_value(store, "pause", job)
    if not pause:
        return False
    event = build_event(job, store.get_datetime(), "resumed", ReasonCode.RESUMED, reason)
    return await compare_and_set_control_value(store, "pause", job, encoded_record, None, event)


def check_override_revision(job: str, expected_revision: int, actual_revision: int) -> None:
    if actual_revision != expected_revision:
        raise RevisionConflictError(
            f"revision conflict on job {job} (expected {expected_revision}, "
            f"found {actual_revision}); reload and retry"
        )


def build_override_update(
    store: StateStore, job: str, policy: Mapping[str, Any], revision: int, reason: str
) -> OverrideUpdate:
    """Build the successor of the runtime override at `revision`."""
    return OverrideUpdate(
        PolicyOverride(revision=revision + 1, policy=dict(policy)),
        build_event(job, store.get_datetime(), "edited", ReasonCode.EDITED, reason),
    )


async def save_runtime_override(
    store: StateStore, job: str, policy: Mapping[str, Any], revision: int, reason: str
) -> PolicyOverride:
    """Replace the runtime override that the caller read at `revision` (0 if there was none)."""
    update = build_override_update(store, job, policy, revision, reason)
    await save_override_update(store, job, update)
    return update.override


async def save_override_update(store: StateStore, job: str, update: OverrideUpdate) -> None:
    """Raises `RevisionConflictError` unless `update` succeeds the stored override."""
    override, event = update
    while True:
        encoded_record, stored_override = await read_control_value(store, "edit", job)
        check_override_revision(
            job, override.revision - 1, stored_override.revision if stored_override else 0
        )
        if await compare_and_set_control_value(store, "edit", job, encoded_record, override, event):
            return


async def save_annotations(
    store: StateStore, jobs: Sequence[str], annotations: Mapping[str, dict[str, Any]]
) -> None:
    """Store the annotation of each of `jobs`, or delete it if `annotations` has none."""
    stored_values = await store.execute_command("HMGET", "annotation", *jobs) if jobs else []
    for job, stored_value in zip(jobs, stored_values, strict=True):
        encoded_record = stored_value or b""
        annotation = PolicyOverride(policy=annotations[job]) if annotations.get(job) else None
        if encode_record(annotation) == encoded_record:
            continue
        try:
            decode_record(PolicyOverride, encoded_record, "an annotation")
        except UnsupportedFormatError:
            continue  # The job's agent holds the job, and reports the error.
        reason = f"the policy annotation was {'changed' if annotation else 'removed'}"
        event = build_event(job, store.get_datetime(), "edited", ReasonCode.ANNOTATION, reason)
        await compare_and_set_control_value(
            store, "annotation", job, encoded_record, annotation, event
        )


async def read_control_value(store: StateStore, hash_name: str, job: str) -> tuple[bytes, Any]:
    """Return the job's record in `hash_name`, both encoded and decoded."""
    encoded_record = await store.execute_command("HGET", hash_name, job) or b""
    _, model = _FIELDS_BY_HASH[hash_name]
    description = f"the `{hash_name}` record of {job or 'the fleet'}"
    return encoded_record, decode_record(model, encoded_record, description)


async def compare_and_set_control_value(
    store: StateStore,
    hash_name: str,
    job: str,
    expected_value: bytes,
    record: BaseModel | None,
    event: Event,
) -> bool:
    """If the stored value is `expected_value`, replace it with `record` and append `event`."""
    arguments = hash_name, job, expected_value, encode_record(record), encode_record(event)
    return bool(await store.run_script("compare_and_set", *arguments))
