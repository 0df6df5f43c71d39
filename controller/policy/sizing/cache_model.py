"""How much RocksDB slows down as the managed memory of all TaskManagers together decreases."""

import numpy as np

from controller.policy.model.resource_usage import RecordTime
from controller.policy.parameters.resources import (
    MIN_CACHE_SAMPLE_SECONDS,
    MIN_CACHE_SLOWDOWN_FACTOR,
    UNTESTED_CACHE_EXPONENT,
)


class CacheModel:
    def __init__(self, record_times: dict[int, RecordTime], current_bytes: int) -> None:
        points = sorted(
            (size_bytes, record_time.seconds)
            for size_bytes, record_time in record_times.items()
            if record_time.sample_seconds >= MIN_CACHE_SAMPLE_SECONDS
        ) or [(current_bytes, 1.0)]
        self._sizes = np.array([size_bytes for size_bytes, _ in points])
        # A job that is slower with a larger cache is so for another reason.
        seconds = np.minimum.accumulate([seconds for _, seconds in points])
        self._slowdowns = seconds / seconds[-1]
        self.is_cache_limited = bool(self._slowdowns[0] >= MIN_CACHE_SLOWDOWN_FACTOR)
        """Whether the job was slower at the smallest observed cache."""
        self._min_bytes = min(points[0][0], current_bytes)
        self.current_slowdown = self.get_slowdown(current_bytes)

    @property
    def sufficient_bytes(self) -> int:
        """The smallest observed cache at which the job was not notably slower."""
        return int(self._sizes[np.argmax(self._slowdowns < MIN_CACHE_SLOWDOWN_FACTOR)])

    def get_slowdown(self, cache_bytes: int) -> float:
        """Return the observed time per record, as a multiple of that with the largest cache."""
        if not self.is_cache_limited:
            return 1.0
        return float(np.interp(cache_bytes, self._sizes, self._slowdowns))

    def get_untested_slowdown(self, cache_bytes: int) -> float:
        """Return the further slowdown to allow for, below every cache that has been observed."""
        return float(max(1, self._min_bytes / max(cache_bytes, 1)) ** UNTESTED_CACHE_EXPONENT)
