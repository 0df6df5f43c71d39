"""Computes the axes and SVG paths of a plot with one value per minute."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from schemas.units import DAY, HOUR, MINUTE, WEEK

VIEW_BOX_WIDTH, VIEW_BOX_HEIGHT = 1000, 100
_MAX_TIME_TICK_COUNT = 8
_TIME_TICK_INTERVALS_SECONDS = (
    *(MINUTE, 5 * MINUTE, 15 * MINUTE),
    *(HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR),
    *(DAY, 2 * DAY, WEEK, 2 * WEEK),
)


class Tick(NamedTuple):
    percent: float
    label: str


class Axis(NamedTuple):
    max_value: float
    ticks: list[Tick]

    def get_y(self, value: float) -> float:
        return round(VIEW_BOX_HEIGHT * (1 - min(value / self.max_value, 1)), 1)

    def build_line_path(self, minute_values: Sequence[float]) -> str:
        """Downsample to the maximum of each bucket, so that spikes stay visible."""
        buckets = np.array_split(np.array(minute_values), min(VIEW_BOX_WIDTH, len(minute_values)))
        commands, value_count = [f"M0 {self.get_y(buckets[0].max())}"], 0
        for bucket in buckets:
            value_count += len(bucket)
            x = VIEW_BOX_WIDTH * value_count / len(minute_values)
            commands.append(f"V{self.get_y(bucket.max())}H{x:.1f}")
        return "".join(commands)

    def build_area_path(self, minute_values: Sequence[float]) -> str:
        return f"{self.build_line_path(minute_values)}V{VIEW_BOX_HEIGHT}H0Z"


def build_value_axis(max_value: float, unit: float = 1, suffix: str = "") -> Axis:
    """Return an axis from 0 to a round multiple of `unit` that covers `max_value`."""
    max_units = max_value / unit or 1
    magnitude = 10 ** math.floor(math.log10(max_units / 5))
    tick_step = next(
        factor * magnitude for factor in (1, 2, 5, 10) if 5 * factor * magnitude >= max_units
    )
    step_count = math.ceil(max_units / tick_step)
    ticks = [
        Tick(100 * index / step_count, f"{index * tick_step:,.10g}{suffix}" if index else "0")
        for index in range(step_count + 1)
    ]
    return Axis(step_count * tick_step * unit, ticks)


def build_time_ticks(start_time: float, duration_seconds: float) -> list[Tick]:
    interval_seconds = next(
        interval_seconds
        for interval_seconds in _TIME_TICK_INTERVALS_SECONDS
        if duration_seconds / interval_seconds <= _MAX_TIME_TICK_COUNT
    )
    first_time = math.ceil(start_time / interval_seconds) * interval_seconds
    return [
        Tick(
            round(100 * (time - start_time) / duration_seconds, 2),
            datetime.fromtimestamp(time, UTC).strftime("%H:%M" if time % DAY else "%a %d %b"),
        )
        for time in np.arange(first_time, start_time + duration_seconds * 0.97, interval_seconds)
    ]
