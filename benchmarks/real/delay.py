"""Computes a job's delay from the input's timestamps and the logs of a `probe` function."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

type Integers = NDArray[np.int64]
type Floats = NDArray[np.float64]

PROBE_ENTRY = np.dtype([("id", ">i4"), ("time_ms", ">i8")])


class ProbeLog(NamedTuple):
    ids: Integers
    times_ms: Integers
    restore_times_ms: Integers
    """When each subtask attempt opened, in ascending order."""


def read_timestamps(batches_path: Path) -> Integers:
    """Return each input record's timestamp in milliseconds, indexed by id."""
    batches = np.fromfile(batches_path, np.dtype([("timestamp_ms", "<i8"), ("count", "<i8")]))
    return np.repeat(batches["timestamp_ms"], batches["count"])


def read_probe_log(directory: Path) -> ProbeLog:
    paths = list(directory.glob("*.bin"))
    files = (np.fromfile(path, PROBE_ENTRY) for path in paths)
    entries = np.concatenate([np.empty(0, PROBE_ENTRY), *files])
    restore_times_ms = sorted(int(path.name.partition("-")[0]) for path in paths)
    return ProbeLog(
        entries["id"].astype(np.int64),
        entries["time_ms"].astype(np.int64),
        np.array(restore_times_ms, np.int64),
    )


def compute_delays(timestamps_ms: Integers, first_id: int, log: ProbeLog, times: Floats) -> Floats:
    """Return the age in seconds of the oldest pending record at each of `times`, or 0.

    A record is pending from its timestamp until it passes the probe. One that is replayed is
    pending again from the restore that discarded its previous pass. Ids below `first_id` precede
    the job's start offsets.
    """
    sort_order = np.lexsort((log.times_ms, log.ids))
    ids, passed_ms = log.ids[sort_order], log.times_ms[sort_order]
    is_replay = np.diff(ids, prepend=-1) == 0
    first_passed_ms = np.full(len(timestamps_ms), np.inf)
    first_passed_ms[ids[~is_replay]] = passed_ms[~is_replay]
    times_ms = 1000 * times
    ages_ms = _compute_ages(timestamps_ms[first_id:], first_passed_ms[first_id:], times_ms)

    replays = np.flatnonzero(is_replay)
    restore_indexes = np.searchsorted(log.restore_times_ms, passed_ms[replays - 1])
    for index, restored_ms in enumerate(log.restore_times_ms):
        if len(selected_replays := replays[restore_indexes == index]):
            replay_ages_ms = _compute_ages(
                timestamps_ms[ids[selected_replays]],
                passed_ms[selected_replays].astype(np.float64),
                times_ms,
            )
            ages_ms = np.maximum(ages_ms, np.where(times_ms >= restored_ms, replay_ages_ms, 0))
    return ages_ms / 1000


def _compute_ages(timestamps_ms: Integers, passed_ms: Floats, times_ms: Floats) -> Floats:
    """`timestamps_ms` is ascending, and `passed_ms` belongs to the same records."""
    oldest_indexes = np.searchsorted(np.maximum.accumulate(passed_ms), times_ms, side="right")
    ages_ms: Floats = np.maximum(0, times_ms - np.append(timestamps_ms, np.inf)[oldest_indexes])
    return ages_ms
