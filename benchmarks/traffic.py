"""Seeded traffic patterns that are hard to autoscale, with one point per minute."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from autopilot.simulate.traffic import FloatArray, Traffic
from controller.simulation.simulator import DEFAULT_START_TIME
from schemas.units import DAY, HOUR, MINUTE


def _generate_correlated_noise(
    times: FloatArray, rng: Generator, sigma: float, decay_seconds: float
) -> FloatArray:
    """Return log-normal factors around 1 whose autocorrelation decays over `decay_seconds`."""
    kernel = np.exp(-np.arange(0, 5 * decay_seconds, MINUTE) / decay_seconds)
    white_noise = rng.normal(0, sigma / np.linalg.norm(kernel), len(times) + len(kernel) - 1)
    return np.asarray(np.exp(np.convolve(white_noise, kernel, "valid")))


def _compute_daily_cycle(times: FloatArray) -> FloatArray:
    """Low at night, with a peak at noon and a higher peak in the evening."""
    hours = times / HOUR
    noon_peak, evening_peak = (
        np.exp(4 * (np.cos((hours - peak_hour) * np.pi / 12) - 1)) for peak_hour in (11.5, 19.5)
    )
    return np.asarray(0.18 + 0.6 * noon_peak + 0.8 * evening_peak)


def _compute_spike(
    times: FloatArray, start_time: float, rise_seconds: float, decay_seconds: float
) -> FloatArray:
    elapsed_seconds = np.maximum(times - start_time, 0)
    return np.asarray(
        np.minimum(elapsed_seconds / rise_seconds, 1)
        * np.exp(-np.maximum(elapsed_seconds - rise_seconds, 0) / decay_seconds)
    )


def _generate_daily(times: FloatArray, rng: Generator) -> FloatArray:
    weekday_factors = np.interp(times / DAY % 7, [0, 0.2, 5, 5.2, 7], [0.6, 1, 1, 0.6, 0.6])
    return np.asarray(
        _compute_daily_cycle(times)
        * weekday_factors
        * _generate_correlated_noise(times, rng, 0.06, 6 * HOUR)
    )


def _generate_steps(times: FloatArray, rng: Generator) -> FloatArray:
    step_times = np.cumsum(rng.uniform(2 * HOUR, 10 * HOUR, int(times[-1] / HOUR) + 1))
    return rng.uniform(0.25, 1, len(step_times) + 1)[step_times.searchsorted(times)]


def _generate_bursts(times: FloatArray, rng: Generator) -> FloatArray:
    rates = 0.5 + 0.5 * _compute_daily_cycle(times)
    for start_time in rng.uniform(0, times[-1], round(6 * times[-1] / DAY)):
        rates += rng.uniform(0.3, 2) * _compute_spike(
            times, start_time, MINUTE, rng.uniform(1, 6) * MINUTE
        )
    return rates


def _generate_noisy(times: FloatArray, rng: Generator) -> FloatArray:
    return (0.5 + _compute_daily_cycle(times)) * _generate_correlated_noise(
        times, rng, 0.18, 10 * MINUTE
    )


def _generate_ramp(times: FloatArray, rng: Generator) -> FloatArray:
    return (0.15 + times / float(times[-1])) * _generate_correlated_noise(
        times, rng, 0.04, 2 * HOUR
    )


def _generate_flash_crowd(times: FloatArray, rng: Generator) -> FloatArray:
    rates = _compute_daily_cycle(times)
    for start_time in rng.uniform(0, times[-1], max(1, round(times[-1] / DAY / 3))):
        rates += rng.uniform(2, 3) * _compute_spike(
            times, start_time, rng.uniform(5, 20) * MINUTE, HOUR
        )
    return rates


SHAPES: dict[str, Callable[[FloatArray, Generator], FloatArray]] = {
    "daily": _generate_daily,
    "steps": _generate_steps,
    "bursts": _generate_bursts,
    "noisy": _generate_noisy,
    "ramp": _generate_ramp,
    "flash_crowd": _generate_flash_crowd,
}


def generate_traffic(shape: str, days: float, seed: int = 0) -> Traffic:
    """Return traffic that starts on a Monday and has a peak rate of 1."""
    rng = np.random.default_rng([seed, *shape.encode()])
    times = np.arange(0, days * DAY + 1, MINUTE)
    rates = SHAPES[shape](times, rng) * _generate_correlated_noise(times, rng, 0.02, MINUTE)
    return Traffic(shape, DEFAULT_START_TIME + times, rates / rates.max())
