"""A job's metric history and its forecast, as series to plot."""

import asyncio
import math

import numpy as np
from pydantic import BaseModel

from autopilot.operations.job_names import read_job_control_state
from controller.policy.model import history
from controller.policy.model.job_state import JobState
from controller.policy.proposers.predictive.forecast_intervals import get_forecast_intervals
from controller.state.events import MAX_HISTORY_LENGTH, read_history
from controller.state.job_state import load_state
from schemas.messages.base import Message
from schemas.units import MINUTE, WEEK
from streams.runtime.context import Runtime

MAX_PLOT_MINUTES = int(WEEK / MINUTE)
_MAX_POINT_COUNT = 720


class Forecast(Message):
    start: float
    end: float
    mean: float
    high: float
    """With 90% probability, the arrival rate stays below this from now until `end`."""


class ChangeMarker(BaseModel):
    time: float
    kind: str
    reason: str


class Plots(Message):
    """Times are Unix timestamps. Each point is the maximum over its step's minutes, or null."""

    now: float
    start: float
    step: float
    arrivals: list[float | None]
    delay: list[float | None]
    cu: list[float | None]
    changes: list[ChangeMarker]
    forecast: list[Forecast]
    """Empty while the history is too short."""


async def get_job_plots(runtime: Runtime, job_name: str, duration_minutes: int) -> Plots:
    control_state = await read_job_control_state(runtime, job_name)
    store, job = runtime.store, control_state.job
    policy, _ = control_state.resolve_policy(runtime.settings)
    state, now = (await load_state(store, job)).state, store.get_timestamp()
    minutes_per_point = math.ceil(duration_minutes / _MAX_POINT_COUNT)
    step_seconds = minutes_per_point * history.STEP_SECONDS
    start_time, end_time = (
        (now - duration_minutes * MINUTE) // step_seconds * step_seconds,
        (now // step_seconds + 1) * step_seconds,
    )
    series = history.get_series(_flush_current_minute(state), start_time, end_time)
    forecast_intervals = await asyncio.to_thread(get_forecast_intervals, state, policy)
    return Plots(
        now=now,
        start=start_time,
        step=step_seconds,
        arrivals=_downsample_max(series.arrival_rates, minutes_per_point),
        delay=_downsample_max(series.lag_seconds, minutes_per_point),
        cu=_downsample_max(series.cu, minutes_per_point),
        changes=[
            ChangeMarker(time=event.time.timestamp(), kind=event.kind, reason=event.reason)
            for event in reversed(await read_history(store, job, MAX_HISTORY_LENGTH))
            if event.kind in ("applied", "failed") and event.time.timestamp() >= start_time
        ],
        forecast=[
            Forecast(
                start=interval.start,
                end=interval.end,
                mean=interval.mean_rate,
                high=interval.high_rate,
            )
            for interval in forecast_intervals
            if interval.end > now
        ],
    )


def _flush_current_minute(state: JobState) -> history.HistoryChunks:
    """Return the history including its incomplete last minute."""
    chunks, current_minute = state.history.chunks, state.history.current_minute
    next_minute_start = current_minute.start + history.STEP_SECONDS
    return history.record_sample(chunks, current_minute, next_minute_start, None, None, 0)[0]


def _downsample_max(minute_values: history.FloatArray, bucket_size: int) -> list[float | None]:
    peaks = np.fmax.reduce(minute_values.reshape(-1, bucket_size), axis=1)
    return [round(peak, 2) if math.isfinite(peak) else None for peak in peaks.tolist()]
