"""The arrival rate at which the busiest TaskManager's CPU saturates."""

from collections.abc import Mapping
from typing import NamedTuple

from controller.policy.model.graph import ParallelismByVertex
from controller.policy.model.resource_usage import CpuMoments, CpuUsage
from controller.policy.observation.capacity import CapacityModel
from controller.policy.parameters.resources import (
    DAILY_CPU_WEIGHT,
    IDLE_PRIOR_WEIGHT,
    IMBALANCE_PRIOR_WEIGHT,
    MAX_IDLE_RATIO,
    PRIOR_IDLE_CORES,
)


class CpuFit(NamedTuple):
    idle_cores: float
    """What one TaskManager uses without input."""
    seconds_per_record: float
    """The CPU time that the whole job spends on one source record."""


def fit_daily_cpu(cpu: CpuUsage) -> CpuFit | None:
    """Fit a line to the day's samples, with a prior that holds while the load is constant."""
    daily = cpu.daily
    if not daily.rate_square:
        return None
    prior_cores = min(PRIOR_IDLE_CORES, daily.cores / 2)
    rate_ratio = daily.rate / daily.rate_square
    idle_cores = (daily.cores - daily.rate_cores * rate_ratio + IDLE_PRIOR_WEIGHT * prior_cores) / (
        1 - daily.rate * rate_ratio + IDLE_PRIOR_WEIGHT
    )
    return _fit_slope(min(max(idle_cores, prior_cores), daily.cores * MAX_IDLE_RATIO), (daily, 1))


def fit_current_cpu(cpu: CpuUsage, is_overloaded: bool) -> CpuFit | None:
    """Without a daily fit, as among other jobs, CPU is a limit only if `is_overloaded`."""
    if fit := fit_daily_cpu(cpu):
        fit = _fit_slope(fit.idle_cores, (cpu.recent, 1), (cpu.daily, DAILY_CPU_WEIGHT)) or fit
    if not is_overloaded:
        return fit
    # A saturated job shows its capacity directly.
    latest_fit = _fit_slope(fit.idle_cores if fit else PRIOR_IDLE_CORES, (cpu.latest, 1))
    return max(filter(None, (fit, latest_fit)), default=None)


def _fit_slope(idle_cores: float, *weighted_moments: tuple[CpuMoments, float]) -> CpuFit | None:
    """Least squares weighs a sample by its rate squared, so a jump of the load counts at once."""
    product_sum = square_sum = 0.0
    for moments, weight in weighted_moments:
        product_sum += weight * (moments.rate_cores - idle_cores * moments.rate)
        square_sum += weight * moments.rate_square
    return CpuFit(idle_cores, product_sum / square_sum) if product_sum > 0 else None


class CpuModel:
    """Flink reports CPU time by process, so its division among the vertices is a worst case."""

    def __init__(
        self,
        fit: CpuFit,
        cpu: CpuUsage,
        capacity_models: Mapping[str, CapacityModel],
        busy_seconds: Mapping[str, float],
    ) -> None:
        """`busy_seconds` is each vertex's busy time per source record."""
        self.fit, self._capacity_models = fit, capacity_models
        # A vertex's part of the CPU time is at most its busy time, unless all exceed theirs.
        total_seconds = min(fit.seconds_per_record, sum(busy_seconds.values()))
        self._max_cpu_ratios = {id: busy_seconds[id] / total_seconds for id in busy_seconds}
        self._placement_ratio = self._residual_factor = 1.0
        if imbalance := cpu.imbalance:
            measured_factor, parallelism = imbalance.factor, imbalance.parallelism
            predicted_factor = self._predict_imbalance(
                parallelism, imbalance.slots, imbalance.task_manager_count
            )
            self._residual_factor = max(1, measured_factor / predicted_factor)
            self._placement_ratio = min(
                1,
                (measured_factor - 1 + IMBALANCE_PRIOR_WEIGHT)
                / (predicted_factor - 1 + IMBALANCE_PRIOR_WEIGHT),
            )

    def get_capacity(
        self,
        parallelism: ParallelismByVertex,
        slots: int,
        task_manager_count: int,
        cores: float,
        *,
        is_worst_case: bool = False,
    ) -> float:
        """Unless `is_worst_case`, subtasks are placed as evenly as the cluster was seen to."""
        excess_ratio = self._predict_imbalance(parallelism, slots, task_manager_count) - 1
        imbalance = 1 + excess_ratio * (1 if is_worst_case else self._placement_ratio)
        imbalance = min(imbalance * self._residual_factor, task_manager_count)
        available_cores = max(cores - self.fit.idle_cores, cores * (1 - MAX_IDLE_RATIO))
        return task_manager_count * available_cores / imbalance / self.fit.seconds_per_record

    def _predict_imbalance(
        self, parallelism: ParallelismByVertex, slots: int, task_manager_count: int
    ) -> float:
        """The busiest TaskManager has the busiest subtask of each vertex, and all slots filled."""
        shares = []
        for id, max_cpu_ratio in self._max_cpu_ratios.items():
            subtask_count, share = parallelism[id], 1.0
            if subtask_count > slots:
                max_share = self._capacity_models[id].get_max_subtask_share(subtask_count)
                share = max_share + (1 - max_share) * (slots - 1) / (subtask_count - 1)
            shares.append((share, max_cpu_ratio))
        total_share, remaining_ratio = 0.0, 1.0
        for share, max_cpu_ratio in sorted(shares, reverse=True):
            cpu_ratio = min(max_cpu_ratio, remaining_ratio)
            total_share += share * cpu_ratio
            remaining_ratio -= cpu_ratio
        return max(1, total_share * task_manager_count)
