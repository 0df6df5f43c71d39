"""The ground truth of a simulation, independent of the metrics in its snapshots."""

from dataclasses import dataclass, field
from typing import NamedTuple

from controller.policy.model.graph import ParallelismByVertex
from controller.simulation.job import Job
from schemas.cost import Cost, ResourceSpec
from schemas.units import DAY, HOUR, MINUTE


class MinuteSample(NamedTuple):
    elapsed_seconds: float
    """Seconds from the start of the simulation to the end of this minute."""
    arrival_rate: float
    cu: float
    min_cu: float
    max_lag_seconds: float
    parallelism: ParallelismByVertex


class Rescale(NamedTuple):
    elapsed_seconds: float
    parallelism: ParallelismByVertex


class Redeployment(NamedTuple):
    elapsed_seconds: float
    resource_spec: ResourceSpec
    options: dict[str, str]


@dataclass
class SimulationResult:
    job: Job
    max_delay: float
    minutes: list[MinuteSample] = field(default_factory=list)
    rescales: list[Rescale] = field(default_factory=list)
    """Every restart for a change, including the redeployments."""
    redeployments: list[Redeployment] = field(default_factory=list)
    costs: set[Cost] = field(default_factory=set)
    """The cost of each allocation that the job has had."""
    oom_count: int = 0
    """Each restart that fails for lack of memory counts too."""
    elapsed_seconds: float = 0
    lag_seconds: float = 0
    """The current age of the oldest pending record."""
    late_minutes: float = 0
    """Time during which the lag exceeded `max_delay`."""
    cu_hours: float = 0
    min_cu_hours: float = 0
    """The lower bound of `cu_hours`, if rescales were instant and free."""

    def __post_init__(self) -> None:
        self._start_minute()

    def _start_minute(self) -> None:
        self._minute_start = self.elapsed_seconds
        self._minute_record_count = self._minute_cu_seconds = self._minute_max_lag = 0.0

    def record_step(
        self, end_seconds: float, arrival_rate: float, cu: float, lag_seconds: float
    ) -> None:
        seconds, previous_lag_seconds = end_seconds - self.elapsed_seconds, self.lag_seconds
        min_lag_seconds, max_lag_seconds = (
            (previous_lag_seconds, lag_seconds)
            if previous_lag_seconds < lag_seconds
            else (lag_seconds, previous_lag_seconds)
        )
        if max_lag_seconds > self.max_delay:
            late_ratio = (
                1
                if min_lag_seconds >= self.max_delay
                else (max_lag_seconds - self.max_delay) / (max_lag_seconds - min_lag_seconds)
            )
            self.late_minutes += late_ratio * seconds / MINUTE
        self.elapsed_seconds, self.lag_seconds = end_seconds, lag_seconds
        self._minute_record_count += arrival_rate * seconds
        self._minute_cu_seconds += cu * seconds
        self._minute_max_lag = max(self._minute_max_lag, lag_seconds)

    def finish_minute(self, parallelism: ParallelismByVertex) -> None:
        if not (seconds := self.elapsed_seconds - self._minute_start):
            return
        arrival_rate = self._minute_record_count / seconds
        min_cu = self.job.get_min_cu(arrival_rate, self._minute_start)
        self.cu_hours += self._minute_cu_seconds / HOUR
        self.min_cu_hours += min_cu * seconds / HOUR
        cu = self._minute_cu_seconds / seconds
        self.minutes.append(
            MinuteSample(
                self.elapsed_seconds, arrival_rate, cu, min_cu, self._minute_max_lag, parallelism
            )
        )
        self._start_minute()

    @property
    def final_resource_spec(self) -> ResourceSpec:
        return (
            self.redeployments[-1].resource_spec if self.redeployments else self.job.resource_spec
        )

    @property
    def final_options(self) -> dict[str, str]:
        return self.redeployments[-1].options if self.redeployments else self.job.model.options

    @property
    def waste_ratio(self) -> float:
        """The CU-hours above `min_cu_hours`, as a ratio of it."""
        return self.cu_hours / self.min_cu_hours - 1

    @property
    def late_minutes_per_day(self) -> float:
        return self.late_minutes * DAY / self.elapsed_seconds

    @property
    def rescales_per_day(self) -> float:
        return len(self.rescales) * DAY / self.elapsed_seconds

    @property
    def max_lag_seconds(self) -> float:
        return max(minute.max_lag_seconds for minute in self.minutes)
