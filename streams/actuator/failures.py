"""Counts a job's failures while its command is pending, when the core cannot roll it back."""

from controller.commands.allocations import has_allocation
from controller.policy.model.restart_loop import estimate_failure_rate, is_caused_by_change
from controller.state.client import StateStore
from controller.state.job_state import load_state
from controller.state.records import UnsupportedFormatError
from schemas.messages.command import Command
from schemas.messages.snapshot import Snapshot
from schemas.reason_codes import ROLLBACK_CODES


class FailureTracker:
    """Failure totals differ between processes, so a resumed command counts from 0."""

    def __init__(self, store: StateStore, command: Command) -> None:
        self.failure_count = 0
        self._store, self._command = store, command
        self._started_at = store.get_timestamp()
        self._previous_snapshot: Snapshot | None = None
        self._baseline_rate: float | None = None

    def record_snapshot(self, snapshot: Snapshot) -> None:
        if snapshot.failures is None:
            return
        previous, self._previous_snapshot = self._previous_snapshot, snapshot
        has_old_allocation = has_allocation(snapshot, self._command.expected_allocation)
        is_unchanged = has_old_allocation and not has_allocation(snapshot, self._command.target)
        if previous is None or (snapshot.running_since and is_unchanged):
            self.failure_count, self._started_at = 0, self._store.get_timestamp()
            return
        increase = snapshot.failures - (previous.failures or 0)
        # A redeployment resets the total.
        is_reset = increase < 0 or snapshot.job_id != previous.job_id
        self.failure_count += int(snapshot.failures if is_reset else increase)

    async def detect_restart_loop(self) -> bool:
        """A rollback is exempt, since reverting it would restore the allocation that failed."""
        if self._command.code in ROLLBACK_CODES or not self.failure_count:
            return False
        if self._baseline_rate is None:
            self._baseline_rate = await self._load_baseline_rate()
        elapsed_seconds = self._store.get_timestamp() - self._started_at
        return is_caused_by_change(self.failure_count, elapsed_seconds, self._baseline_rate)

    async def _load_baseline_rate(self) -> float:
        try:
            state = (await load_state(self._store, self._command.job)).state
        except UnsupportedFormatError:
            return 0.0
        issued_at = self._command.issued_at.timestamp()
        return estimate_failure_rate(state.changes.failure_times, issued_at)
