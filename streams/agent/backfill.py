"""Fetches jobs' traffic history from Prometheus in the background, for the agent to apply."""

import asyncio
import math
from collections.abc import Container

from msgspec.structs import replace
from prometheus_client import Counter

from controller.metrics.prometheus.client import PrometheusClient
from controller.metrics.prometheus.traffic import TrafficHistory, fetch_traffic_history
from controller.policy.model.history import backfill_arrival_rates
from controller.policy.model.job_state import JobState
from schemas.messages.snapshot import Snapshot
from schemas.units import MINUTE, WEEK
from streams.runtime.context import Runtime

_COMPONENT = "backfill"
_RETRY_INTERVAL_SECONDS = 5 * MINUTE
_POLL_INTERVAL_SECONDS = 1
_BACKFILLS = Counter("autopilot_backfills", "Jobs whose traffic history was read from Prometheus.")


class Backfill:
    def __init__(self, runtime: Runtime, assigned_jobs: Container[str]) -> None:
        self._runtime, self._assigned_jobs = runtime, assigned_jobs
        self._pending_requests: dict[str, Snapshot] = {}
        self._fetched_histories: dict[str, TrafficHistory] = {}
        self._next_request_times: dict[str, float] = {}

    def update_history(self, state: JobState, snapshot: Snapshot, now: float) -> JobState:
        """Return `state` with any fetched history, or queue a request for it. Never blocks."""
        job = snapshot.job
        if self._runtime.settings.prometheus is None:
            return state
        if traffic_history := self._fetched_histories.pop(job, None):
            _BACKFILLS.inc()
            chunks = backfill_arrival_rates(state.history.chunks, *traffic_history)
            return replace(state, history=replace(state.history, chunks=chunks))
        is_due = now >= self._next_request_times.get(job, 0)
        if is_due and snapshot.job_id and snapshot.running_since:
            self._next_request_times[job] = math.inf
            if min(state.history.chunks, default=now) > now - WEEK:
                self._pending_requests[job] = snapshot
        return state

    async def run(self) -> None:
        if config := self._runtime.settings.prometheus:
            async with PrometheusClient(config) as client:
                while True:
                    if self._pending_requests:
                        await self._process_next_request(client)
                    else:
                        await asyncio.sleep(_POLL_INTERVAL_SECONDS)
                    self._evict_unassigned_jobs()

    async def _process_next_request(self, client: PrometheusClient) -> None:
        """Requests are sequential, since a query over a week is expensive for the server."""
        supervisor, store = self._runtime.supervisor, self._runtime.store
        job = next(iter(self._pending_requests))
        snapshot = self._pending_requests.pop(job)
        try:
            traffic_history = await fetch_traffic_history(client, snapshot, store.get_timestamp())
            supervisor.report_healthy(_COMPONENT)
        except Exception as error:
            traffic_history = None
            supervisor.report_failure(_COMPONENT, error)
        if traffic_history:
            self._fetched_histories[job] = traffic_history
        else:
            self._next_request_times[job] = store.get_timestamp() + _RETRY_INTERVAL_SECONDS

    def _evict_unassigned_jobs(self) -> None:
        for job in [job for job in self._next_request_times if job not in self._assigned_jobs]:
            for values_by_job in (
                self._next_request_times,
                self._pending_requests,
                self._fetched_histories,
            ):
                values_by_job.pop(job, None)
