"""The offset to commit for a partition whose messages complete out of order."""


class OffsetTracker:
    def __init__(self) -> None:
        self._in_flight_offsets: set[int] = set()
        self._next_offset = 0

    def record_start(self, offset: int) -> None:
        self._in_flight_offsets.add(offset)
        self._next_offset = offset + 1

    def record_completion(self, offset: int) -> int:
        """Return the offset to commit: the lowest in flight, or else the next to consume."""
        self._in_flight_offsets.discard(offset)
        return min(self._in_flight_offsets, default=self._next_offset)
