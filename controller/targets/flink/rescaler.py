"""Rescales a running job in place, through the adaptive scheduler's resource requirements."""

import asyncio
import math
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from controller.targets.base import RequestRejectedError, RequestSupersededError, TargetError
from controller.targets.flink.checkpoints import estimate_checkpoint_ms
from controller.targets.flink.cluster_reader import ClusterReader
from controller.targets.flink.responses import (
    Job,
    ParallelismBounds,
    ResourceRequirement,
    TriggerResponse,
    TriggerStatus,
)

# A checkpoint that completes before the new slots are allocated does not trigger the rescale.
_SLOT_ALLOCATION_SECONDS = 0.5
_COOLDOWN_MARGIN_SECONDS = 0.5
_MAX_CHECKPOINT_BACKOFF_SECONDS = 60
_PRE_RESCALE_CHECKPOINT_TIMEOUT_SECONDS = 10
_CHECKPOINT_POLL_INTERVAL_SECONDS = 0.1


@dataclass
class _PendingRescale:
    parallelism: Mapping[str, int]
    next_checkpoint_time: float
    checkpoint_count: int = 0


class Rescaler:
    """Flink stores the request, so another process can resume a rescale at any step."""

    def __init__(self, reader: ClusterReader) -> None:
        self._reader = reader
        self._client = reader.client
        self._pending_rescales: dict[str, _PendingRescale] = {}

    async def request_rescale(self, job_id: str, parallelism: Mapping[str, int]) -> None:
        job_reader = self._reader.get_job_reader(job_id)
        job, options = await job_reader.read_details(), await self._reader.read_options()
        if blocker := await job_reader.read_blocker(job, options):
            raise RequestRejectedError(blocker.reason)
        path = f"/jobs/{job_id}/resource-requirements"
        current_requirements = await self._client.get(path, dict[str, ResourceRequirement])
        if current_requirements.keys() != parallelism.keys():
            raise RequestRejectedError(
                "The job's vertices differ from those that the change was computed for."
            )
        # With a lower bound above 1, a job that lacks slots would not restart at all.
        desired_requirements = {
            vertex_id: ResourceRequirement(ParallelismBounds(1, upper_bound))
            for vertex_id, upper_bound in parallelism.items()
        }
        if desired_requirements == current_requirements:
            return
        if not options.rescales_at_checkpoint and job.parallelism != parallelism:
            await self._checkpoint_before_rescale(job)
        await self._client.request("PUT", path, object, desired_requirements)
        self._pending_rescales.pop(job_id, None)
        self._track_rescale(job_id, parallelism)

    async def advance_rescale(self, job_id: str, parallelism: Mapping[str, int]) -> bool:
        """Return True once the job runs at `parallelism`."""
        job = await self._reader.get_job_reader(job_id).read_details()
        path = f"/jobs/{job_id}/resource-requirements"
        if job.is_running_at(parallelism):
            self._pending_rescales.pop(job_id, None)
            return True
        try:
            requirements = await self._client.get(path, dict[str, ResourceRequirement])
        except TargetError:
            if job.is_running:
                raise
            return False
        upper_bounds = {
            vertex_id: requirement.parallelism.upper_bound
            for vertex_id, requirement in requirements.items()
        }
        if upper_bounds != parallelism:
            self._pending_rescales.pop(job_id, None)
            raise RequestSupersededError(
                "The job's resource requirements were overwritten: the job was redeployed, or"
                " another client requested a different parallelism"
            )
        if not job.is_running:
            return False
        rescale = self._track_rescale(job_id, parallelism)
        if time.monotonic() >= rescale.next_checkpoint_time:
            await self._trigger_rescale_checkpoint(job, rescale)
        return False

    def _track_rescale(self, job_id: str, parallelism: Mapping[str, int]) -> _PendingRescale:
        rescale = self._pending_rescales.get(job_id)
        if not rescale or rescale.parallelism != parallelism:
            rescale = _PendingRescale(parallelism, time.monotonic() + _SLOT_ALLOCATION_SECONDS)
            self._pending_rescales[job_id] = rescale
        return rescale

    async def _trigger_rescale_checkpoint(self, job: Job, rescale: _PendingRescale) -> None:
        """Trigger the checkpoint that Flink waits for, if it would start the rescale."""
        active_jobs = await self._reader.list_active_jobs()
        cluster = await self._reader.read_cluster_state(active_jobs, metrics=False)
        options = cluster.options
        uptime_seconds = (job.now - job.timestamps["RUNNING"]) / 1000
        is_in_cooldown = uptime_seconds < options.cooldown_seconds + _COOLDOWN_MARGIN_SECONDS
        if is_in_cooldown or not options.rescales_at_checkpoint:
            return
        extra_slot_count = job.count_slots(rescale.parallelism) - job.count_slots(job.parallelism)
        if extra_slot_count > cluster.free_slots:
            rescale.next_checkpoint_time = time.monotonic() + _SLOT_ALLOCATION_SECONDS
        elif await self._trigger_checkpoint(job, math.inf):
            # Retry with exponential backoff, after a rescale would be visible in the REST API.
            backoff_seconds = min(
                options.refresh_interval_seconds + 2 ** (rescale.checkpoint_count + 1),
                _MAX_CHECKPOINT_BACKOFF_SECONDS,
            )
            rescale.next_checkpoint_time = time.monotonic() + backoff_seconds
            rescale.checkpoint_count += 1

    async def _checkpoint_before_rescale(self, job: Job) -> None:
        """Where Flink rescales immediately, a recent checkpoint reduces the records to replay."""
        timeout_seconds = _PRE_RESCALE_CHECKPOINT_TIMEOUT_SECONDS
        with suppress(TimeoutError, TargetError):
            async with asyncio.timeout(timeout_seconds):
                if request_id := await self._trigger_checkpoint(job, timeout_seconds):
                    path = f"/jobs/{job.jid}/checkpoints/{request_id}"
                    while not (await self._client.get(path, TriggerStatus)).operation:  # noqa: ASYNC110
                        await asyncio.sleep(_CHECKPOINT_POLL_INTERVAL_SECONDS)

    async def _trigger_checkpoint(self, job: Job, max_duration_seconds: float) -> str | None:
        """Return the request id; None if rejected, or estimated to exceed the maximum duration."""
        deployment = await self._reader.get_job_reader(job.jid).read_deployment(job)
        # The rescale proceeds without this checkpoint, so a rejection is not an error.
        with suppress(RequestRejectedError):
            if deployment and (
                await estimate_checkpoint_ms(self._client, job, deployment.checkpoint_config)
                < max_duration_seconds * 1000
            ):
                path = f"/jobs/{job.jid}/checkpoints"
                return (await self._client.request("POST", path, TriggerResponse, {})).request_id
        return None
