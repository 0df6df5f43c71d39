"""Reports a job that was redeployed without its state."""

import structlog

from controller.state.client import StateStore
from controller.state.events import append_event
from controller.state.records import build_event
from controller.targets.base import StateNotRestoredError
from schemas.reason_codes import ReasonCode
from streams.runtime import instrumentation

log = structlog.get_logger()


async def report_state_loss(store: StateStore, job: str, error: StateNotRestoredError) -> None:
    """Write the log, the alert's metric and the history, without waiting for a rollback."""
    log.error(str(error), job=job, code=str(ReasonCode.NOT_RESTORED))
    instrumentation.STATE_LOSS_TIMESTAMP.labels(job, error.restore_path).set_to_current_time()
    event = build_event(job, store.get_datetime(), "noted", ReasonCode.NOT_RESTORED, str(error))
    await append_event(store, event)
