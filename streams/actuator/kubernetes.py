"""The actuator's work on Kubernetes resources outside commands."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from pydantic import ValidationError

from controller.commands.allocations import get_current_allocation
from controller.commands.issuer import issue_command
from controller.policy.model.graph import align_forward_chains, build_graph
from controller.state.checked_deployments import read_checked_deployment, save_checked_deployment
from controller.state.control_state import JobControlState, read_control_states
from controller.state.job_status import read_statuses
from controller.state.lease import LeaseUnavailableError
from controller.state.pending_commands import (
    ClaimRejectedError,
    acquire_job_lease,
    build_command,
    read_pending_command,
)
from controller.state.records import FLEET, JobStatus
from controller.targets.base import StateNotRestoredError, TargetError
from controller.targets.kubernetes.events import ResourceEvent, convert_history_event
from controller.targets.kubernetes.resource import FlinkResource
from controller.targets.kubernetes.state_guard import STATE_GUARD_ANNOTATION
from controller.targets.kubernetes.target import KubernetesTarget
from schemas.errors import InputError
from schemas.messages.event import Event
from schemas.reason_codes import DESCRIPTIONS, ReasonCode, ReasonGroup
from schemas.units import HOUR, MINUTE
from streams.actuator.state_loss import report_state_loss
from streams.actuator.validation import validate_command
from streams.runtime.context import Runtime

_MAINTENANCE_INTERVAL_SECONDS = 10
_MIN_HOLD_SECONDS = 5 * MINUTE
_EVENT_TTL_SECONDS = HOUR  # The API server's default.
_EVENT_TIMEOUT_SECONDS = 5
_REAPPLY_RETRY_SECONDS = HOUR
_BLOCKING_CODES = DESCRIPTIONS[ReasonGroup.PERSISTENT_HOLD].keys() - {
    ReasonCode.MONITOR,
    ReasonCode.OFF,
}


async def record_history_events(runtime: Runtime, encoded_events: Sequence[bytes]) -> None:
    """Copy changes to Kubernetes Events. A slow API server must not delay the events topic."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_EVENT_TIMEOUT_SECONDS):
            for encoded_event in encoded_events:
                with suppress(ValidationError):
                    event = Event.model_validate_json(encoded_event)
                    target = runtime.get_target(event.job) if event.job else None
                    resource_event = convert_history_event(event)
                    if event.job and resource_event and isinstance(target, KubernetesTarget):
                        await target.record_event(event.job, resource_event)


async def maintain_namespace(runtime: Runtime, namespace: str) -> None:
    target = runtime.clusters[namespace].target
    assert isinstance(target, KubernetesTarget)
    await runtime.supervisor.run_periodically(
        f"maintenance of {namespace}",
        NamespaceMaintainer(runtime, target).maintain_jobs,
        _MAINTENANCE_INTERVAL_SECONDS,
    )


class NamespaceMaintainer:
    """Removes abandoned guards, reapplies reset allocations, and reports lasting holds."""

    def __init__(self, runtime: Runtime, target: KubernetesTarget) -> None:
        self._runtime, self._store, self._target = runtime, runtime.store, target
        self._holds_by_job: dict[str, tuple[str, float]] = {}
        """The hold's code, and the time at which its next Event is due."""

    async def maintain_jobs(self) -> None:
        resources = await self._target.read_resources()
        fleet_control, *job_controls = await read_control_states(self._store, [FLEET, *resources])
        for job_control in job_controls:
            # A job's own errors show in its status.
            with suppress(TargetError, InputError, LeaseUnavailableError, ClaimRejectedError):
                await self._maintain_job(resources[job_control.job], job_control, fleet_control)
        statuses = await read_statuses(self._store)
        await self._report_holds(
            {job: status for job in resources if isinstance(status := statuses.get(job), JobStatus)}
        )

    async def _maintain_job(
        self, resource: FlinkResource, job_control: JobControlState, fleet_control: JobControlState
    ) -> None:
        if job_control.pending_command:
            return
        policy, _ = job_control.resolve_policy(self._runtime.settings)
        if resource.get_annotation(STATE_GUARD_ANNOTATION):
            await self._release_guard(job_control.job)
        elif policy.applies_changes and not self._has_failed_to_reapply(job_control):
            await self._reapply_allocation(resource, job_control, fleet_control)

    async def _release_guard(self, job: str) -> None:
        async with acquire_job_lease(self._store, job):
            if await read_pending_command(self._store, job):
                return
            try:
                await self._target.release_abandoned_guard(job)
            except StateNotRestoredError as error:
                await report_state_loss(self._store, job, error)

    def _has_failed_to_reapply(self, job_control: JobControlState) -> bool:
        outcome = job_control.outcome
        return bool(
            outcome
            and outcome.command
            and (outcome.kind, outcome.command.code) == ("failed", ReasonCode.REAPPLY)
            and self._store.get_timestamp() - outcome.time.timestamp() < _REAPPLY_RETRY_SECONDS
        )

    async def _reapply_allocation(
        self, resource: FlinkResource, job_control: JobControlState, fleet_control: JobControlState
    ) -> None:
        if job_control.pause or fleet_control.pause:
            return
        checked_deployment_key = await read_checked_deployment(self._store, job_control.job)
        if not (check := await self._target.check_drift(resource, checked_deployment_key)):
            return
        if not check.drift:
            await save_checked_deployment(self._store, job_control.job, check.deployment_key)
            return
        runtime, (snapshot, allocation, reason) = self._runtime, check.drift
        # A release may have added a vertex to a FORWARD chain.
        parallelism = align_forward_chains(build_graph(snapshot, {}), allocation.parallelism)
        allocation = allocation.model_copy(update={"parallelism": parallelism})
        current_allocation = get_current_allocation(snapshot, allocation)
        # As for a rollback, an allocation that has run is exempt from the limits.
        command = build_command(
            self._store,
            snapshot.job,
            "rollback",
            current_allocation,
            allocation,
            ReasonCode.REAPPLY,
            f"{reason}; reapplying the previous allocation",
        )
        now = self._store.get_datetime()
        blocker = validate_command(command, snapshot, job_control, None, runtime.settings, now)
        if blocker or allocation == current_allocation:
            return
        await issue_command(
            self._store,
            runtime.kafka_client,
            runtime.settings,
            command,
            snapshot=snapshot,
            control_revision=job_control.revision,
        )

    async def _report_holds(self, statuses: dict[str, JobStatus]) -> None:
        now, previous_holds = self._store.get_timestamp(), self._holds_by_job
        self._holds_by_job = {}
        for job, status in statuses.items():
            code, reason = status.decision.code, status.decision.reason
            if code not in _BLOCKING_CODES or status.mode not in ("autopilot", "scheduled"):
                continue
            previous_code, due_time = previous_holds.get(job, ("", 0.0))
            if code != previous_code:
                due_time = now + _MIN_HOLD_SECONDS
            if now >= due_time:
                # Every actuator derives the same key, so only one Event is stored.
                period_index = int(now // _EVENT_TTL_SECONDS)
                event = ResourceEvent(
                    "ScalingBlocked", f"{code}: {reason}", f"{code}/{period_index}"
                )
                await self._target.record_event(job, event)
                due_time = (period_index + 1) * _EVENT_TTL_SECONDS
            self._holds_by_job[job] = code, due_time
