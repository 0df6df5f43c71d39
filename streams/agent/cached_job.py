"""An agent's in-memory state of one job."""

import random
from dataclasses import dataclass
from datetime import datetime

from controller.policy.model.inputs import DecisionInputs
from controller.policy.model.job_state import JobState
from controller.state.client import StateStore
from controller.state.control_state import JobControlState, read_control_state
from controller.state.job_state import StoredJobState, load_state
from controller.state.job_status import read_status
from controller.state.records import Saving, UnsupportedFormatError, to_datetime
from schemas.config.policy import Policy
from schemas.config.settings import Settings
from schemas.messages.decision import Decision, Recommendation
from schemas.messages.snapshot import Blocker
from schemas.units import MINUTE

SAVE_INTERVAL_SECONDS = MINUTE


@dataclass(slots=True, kw_only=True)
class CachedJob:
    name: str
    partition: int
    stored_state: StoredJobState
    state: JobState
    control_state: JobControlState
    policy: Policy
    received_at: float
    next_save_at: float
    policy_blocker: Blocker | None = None
    """Set while the control state is invalid or unreadable."""
    format_blocker: Blocker | None = None
    """Set if the stored state or status is unreadable. It is neither used nor overwritten."""
    clock_skew_blocker: Blocker | None = None
    """Set if the latest snapshot was dropped for its timestamp."""
    is_reportable: bool = False
    """False if the stored status is unreadable."""
    snapshot_time: datetime | None = None
    snapshot_interval_seconds: float = 0
    """Seconds between the last two snapshot timestamps."""
    encoded_snapshot: bytes = b""
    """The latest snapshot, until it has been reported."""
    decided_at: float = 0
    decision: Decision | None = None
    last_recommendation: Recommendation | None = None
    last_recommendation_at: float = 0
    reported_cu: float | None = None
    saving: Saving | None = None
    saving_minute: int | None = None
    """The minute of the history for which `saving` was computed."""

    def set_control_state(self, control_state: JobControlState, settings: Settings) -> None:
        self.control_state = control_state
        self.policy, self.policy_blocker = control_state.resolve_policy(settings)

    def build_inputs(self, blocker: Blocker | None, cu_quota: float | None) -> DecisionInputs:
        pause, announcements = self.control_state.pause, self.control_state.announcements
        return DecisionInputs(
            external_blocker=self.policy_blocker or blocker or (pause.blocker if pause else None),
            pending_command=self.control_state.active_command,
            outcome=self.control_state.outcome,
            announcements=announcements.entries if announcements else (),
            cu_quota=cu_quota,
        )

    def build_hold(self, blocker: Blocker, now: float) -> Decision:
        return Decision(
            job=self.name,
            time=to_datetime(now),
            action="hold",
            code=blocker.code,
            reason=blocker.reason,
        )


async def read_job(store: StateStore, settings: Settings, name: str, partition: int) -> CachedJob:
    now, initial_state = store.get_timestamp(), JobState(job=name)
    control_state = await read_control_state(store, name)
    policy, policy_blocker = control_state.resolve_policy(settings)
    job = CachedJob(
        name=name,
        partition=partition,
        stored_state=StoredJobState(initial_state),
        state=initial_state,
        control_state=control_state,
        policy=policy,
        policy_blocker=policy_blocker,
        received_at=now,
        # Jitter, so that jobs that are loaded together are not saved together.
        next_save_at=now + SAVE_INTERVAL_SECONDS * random.random(),
    )
    try:
        if status := await read_status(store, name):
            job.received_at, job.snapshot_time = status.received_at.timestamp(), status.read_at
            job.last_recommendation, job.reported_cu = status.decision.advice, status.cu
        job.is_reportable = True
        job.stored_state = await load_state(store, name)
        job.state = job.stored_state.state
    except UnsupportedFormatError as error:
        job.format_blocker = error.blocker
    return job
