"""Positions of partitions that a restarted source has not read from yet."""

import math

from controller.targets.positions import JobPositions, SourcePartition

type Positions = dict[SourcePartition, int]

_MAX_CHECKPOINTS = 8
# After a longer gap between readings, no entry is close to the restored checkpoint.
_MAX_GAP_SECONDS = 120


class PositionHistory:
    """Approximates a checkpoint's offsets by the last positions read before it was triggered."""

    def __init__(self) -> None:
        self._positions_by_checkpoint: dict[int, Positions] = {}
        """The last positions read while that checkpoint was the latest one triggered."""
        self._previous_attempt_positions: dict[int, Positions] = {}
        self._current_positions: Positions = {}
        self._attempt: object = None
        self._update_time = -math.inf

    def get_known_positions(self, attempt: object, job: JobPositions, time: float) -> Positions:
        """Return lower bounds of the positions in `attempt`, from earlier readings."""
        if time - self._update_time > _MAX_GAP_SECONDS:
            self._positions_by_checkpoint = {}
        if attempt != self._attempt:
            self._attempt, self._current_positions = attempt, {}
            self._previous_attempt_positions = dict(self._positions_by_checkpoint)
        restored_id = job.restored_checkpoint_id or 0
        earlier_ids = [
            checkpoint_id
            for checkpoint_id in self._previous_attempt_positions
            if checkpoint_id < restored_id
        ]
        restored_positions = (
            self._previous_attempt_positions[max(earlier_ids)] if earlier_ids else {}
        )
        return restored_positions | self._current_positions

    def record_positions(self, job: JobPositions, positions: Positions | None, time: float) -> None:
        """`positions` is None if the gauges are stale."""
        positions_by_checkpoint = self._positions_by_checkpoint
        checkpoint_id = job.triggered_checkpoint_id
        self._update_time = time
        for newer_id in [
            newer_id for newer_id in positions_by_checkpoint if newer_id > checkpoint_id
        ]:  # Redeployed from older state.
            del positions_by_checkpoint[newer_id]
        if positions is None:
            positions_by_checkpoint.setdefault(checkpoint_id, {})
        else:
            positions_by_checkpoint[checkpoint_id] = self._current_positions = positions
        if len(positions_by_checkpoint) > _MAX_CHECKPOINTS:
            del positions_by_checkpoint[min(positions_by_checkpoint)]
