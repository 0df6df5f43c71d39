"""A job's arrival rate, lag and CU by the minute, in chunks that are stored separately."""

from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from schemas.units import DAY, HOUR

STEP_SECONDS = 60
CHUNK_SECONDS = int(6 * HOUR)
RETENTION_SECONDS = int(8 * DAY)
_COLUMN_COUNT = 3
_VALUE_DTYPE = np.dtype("<f4")
_ROW_BYTES = _COLUMN_COUNT * _VALUE_DTYPE.itemsize
_UNKNOWN_CHUNK = np.full(
    (CHUNK_SECONDS // STEP_SECONDS, _COLUMN_COUNT), np.nan, _VALUE_DTYPE
).tobytes()

HistoryChunks = dict[int, bytes]
"""Chunks by start time, each with one little-endian float32 row per minute; NaN is unknown."""
FloatArray = NDArray[np.float64]


class MinuteAggregate(Struct, frozen=True):
    """The row of the current minute."""

    start: int = 0
    arrival_rate_sum: float = 0.0
    sample_count: int = 0
    """The number of samples in `arrival_rate_sum`."""
    max_lag_seconds: float | None = None
    cu: float | None = None


class CatchUp(Struct, frozen=True):
    """A period in which the arrival rate is only estimated, and so is not recorded yet."""

    start: float
    records_read: float

    def get_mean_throughput(self, time: float) -> float:
        """This is at most the mean arrival rate, and equal to it once the job has caught up."""
        return self.records_read / (time - self.start)


class HistorySeries(NamedTuple):
    start: int
    arrival_rates: FloatArray
    lag_seconds: FloatArray
    cu: FloatArray


def record_sample(
    chunks: HistoryChunks,
    minute: MinuteAggregate,
    time: float,
    arrival_rate: float | None,
    lag_seconds: float | None,
    cu: float,
) -> tuple[HistoryChunks, MinuteAggregate]:
    start = _floor_to_step(time)
    if start != minute.start:
        if minute.cu is not None:
            chunks = _append_row(chunks, minute)
        minute = MinuteAggregate(start)
    if lag_seconds is None or (minute.max_lag_seconds or 0) > lag_seconds:
        lag_seconds = minute.max_lag_seconds
    rate_sum = minute.arrival_rate_sum + (arrival_rate or 0)
    sample_count = minute.sample_count + (arrival_rate is not None)
    return chunks, MinuteAggregate(start, rate_sum, sample_count, lag_seconds, cu)


def get_series(chunks: HistoryChunks, start: float, end: float) -> HistorySeries:
    """Return every whole minute from `start` to `end`."""
    start, end = _floor_to_step(start), _floor_to_step(end)
    origin = start // CHUNK_SECONDS * CHUNK_SECONDS
    chunk_starts = range(origin, end, CHUNK_SECONDS)
    rows = _decode_rows(b"".join(_pad_chunk(chunks, chunk_start) for chunk_start in chunk_starts))
    selected_rows = rows[(start - origin) // STEP_SECONDS : (end - origin) // STEP_SECONDS]
    return HistorySeries(start, *selected_rows.T.astype(float))


def set_arrival_rate(chunks: HistoryChunks, start: float, end: float, rate: float) -> HistoryChunks:
    """Overwrite the arrival rate of each finished minute from `start` to `end`."""
    times = np.arange(_floor_to_step(start), _floor_to_step(end), STEP_SECONDS, dtype=float)
    return backfill_arrival_rates(chunks, times, np.full(len(times), rate), should_overwrite=True)


def backfill_arrival_rates(
    chunks: HistoryChunks, times: FloatArray, rates: FloatArray, *, should_overwrite: bool = False
) -> HistoryChunks:
    """Set at most one arrival rate per minute. A known rate is kept unless `should_overwrite`."""
    updated_chunks = dict(chunks)
    times, rates = np.asarray(times), np.asarray(rates)
    for chunk_start in map(int, np.unique(times // CHUNK_SECONDS * CHUNK_SECONDS)):
        rows = _decode_rows(_pad_chunk(chunks, chunk_start)).copy()
        is_in_chunk = (times >= chunk_start) & (times < chunk_start + CHUNK_SECONDS)
        indexes = (times[is_in_chunk] - chunk_start).astype(int) // STEP_SECONDS
        is_writable = np.isnan(rows[indexes, 0]) | should_overwrite
        rows[indexes, 0] = np.where(is_writable, rates[is_in_chunk], rows[indexes, 0])
        updated_chunks[chunk_start] = rows.tobytes()
    return updated_chunks


def _floor_to_step(time: float) -> int:
    return int(time // STEP_SECONDS) * STEP_SECONDS


def _decode_rows(row_bytes: bytes) -> NDArray[np.float32]:
    return np.frombuffer(row_bytes, _VALUE_DTYPE).reshape(-1, _COLUMN_COUNT)


def _pad_chunk(chunks: HistoryChunks, chunk_start: int) -> bytes:
    chunk = chunks.get(chunk_start, b"")
    return chunk + _UNKNOWN_CHUNK[len(chunk) :]


def _append_row(chunks: HistoryChunks, minute: MinuteAggregate) -> HistoryChunks:
    arrival_rate = minute.arrival_rate_sum / minute.sample_count if minute.sample_count else None
    row = np.array([arrival_rate, minute.max_lag_seconds, minute.cu], _VALUE_DTYPE).tobytes()
    chunk_start = minute.start // CHUNK_SECONDS * CHUNK_SECONDS
    row_offset = (minute.start - chunk_start) // STEP_SECONDS * _ROW_BYTES
    min_start = chunk_start - RETENTION_SECONDS
    retained_chunks = {start: chunk for start, chunk in chunks.items() if start >= min_start}
    return retained_chunks | {chunk_start: _pad_chunk(chunks, chunk_start)[:row_offset] + row}
