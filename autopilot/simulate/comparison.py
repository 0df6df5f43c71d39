"""Simulates one job under one traffic history, with Autopilot and with each baseline."""

import signal
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from multiprocessing import get_context
from typing import Any

from autopilot.simulate.traffic import STEP_SECONDS, Traffic
from controller.simulation.autopilot import AutopilotScaler
from controller.simulation.baselines.apache import ApacheScaler
from controller.simulation.baselines.apache_options import ApacheOptions
from controller.simulation.baselines.fixed import FixedScaler
from controller.simulation.baselines.hpa import HpaScaler
from controller.simulation.job import Job
from controller.simulation.resources.sizing import size_job
from controller.simulation.results import SimulationResult
from controller.simulation.runner import Scaler, run_simulation
from controller.simulation.simulator import Simulator
from schemas.config.job_model import JobModel
from schemas.config.policy import Policy
from schemas.cost import ResourceSpec
from schemas.messages.decision import Decision
from schemas.units import DAY, MINUTE, format_bytes, format_duration, format_rate

SCALER_TITLES = {
    "autopilot": "Autopilot",
    "fixed": "Fixed at the peak",
    "apache": "Apache autoscaler",
    "hpa": "Kubernetes HPA",
}
_COLUMNS = ("Policy", "CU-hours", "Waste", "Late min/day", "Max lag", "Rescales/day")
_RESOURCE_COLUMNS = ("Redeployments", "OOM errors")
_MAX_RESIZE_FACTOR = 64


@dataclass(frozen=True)
class Comparison:
    traffic: Traffic
    model: JobModel
    policy: Policy
    results: dict[str, SimulationResult]
    """Simulation results by scaler name, with the keys of `SCALER_TITLES`."""
    changes: list[Decision]
    notes: list[str]

    @property
    def columns(self) -> tuple[str, ...]:
        return _COLUMNS + _RESOURCE_COLUMNS if self.model.has_resource_usage else _COLUMNS

    def format_rows(self) -> list[tuple[str, ...]]:
        return [
            (
                SCALER_TITLES[name],
                f"{result.cu_hours:,.1f}",
                f"{result.waste_ratio:.0%}",
                f"{result.late_minutes_per_day:,.1f}",
                format_duration(result.max_lag_seconds),
                f"{result.rescales_per_day:,.1f}",
                f"{len(result.redeployments):,}",
                f"{result.oom_count:,}",
            )[: len(self.columns)]
            for name, result in self.results.items()
        ]

    def format_summary(self) -> str:
        result = self.results["autopilot"]
        saving_ratio = 1 - result.cu_hours / self.results["fixed"].cu_hours
        limit_text = f"max_delay ({format_duration(result.max_delay)})"
        lag_summary = f"never exceeds {limit_text}"
        if result.late_minutes:
            late_duration_text = format_duration(result.late_minutes * MINUTE)
            lag_summary = f"exceeds {limit_text} for {late_duration_text} in total"
        return (
            f"Over {format_duration(result.elapsed_seconds)}, Autopilot uses "
            f"{abs(saving_ratio):.0%} {'fewer' if saving_ratio >= 0 else 'more'} CU-hours than a "
            f"fixed allocation, and the lag {lag_summary}."
        )

    def format_final_shape(self) -> str | None:
        if not self.model.has_resource_usage:
            return None
        result = self.results["autopilot"]
        initial_shape_text = format_shape(result.job.resource_spec)
        if not result.redeployments:
            return f"Autopilot keeps the shape: {initial_shape_text}."
        return (
            f"Autopilot's final shape: {format_shape(result.final_resource_spec)}. "
            f"The others keep {initial_shape_text}."
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "version": 1,
            "job": self.model.name,
            "strategy": self.policy.strategy,
            "max_delay": self.policy.max_delay,
            "traffic": {
                "start": datetime.fromtimestamp(self.traffic.start_time, UTC),
                "days": round(self.traffic.duration_seconds / DAY, 4),
                "peak": round(self.traffic.peak_rate, 4),
            },
            "floor_cu_hours": round(self.results["autopilot"].min_cu_hours, 4),
            "policies": {
                name: {
                    "cu_hours": round(result.cu_hours, 4),
                    "waste": round(result.waste_ratio, 4),
                    "late_minutes_a_day": round(result.late_minutes_per_day, 4),
                    "worst_delay": round(result.max_lag_seconds, 4),
                    "rescales_a_day": round(result.rescales_per_day, 4),
                    "redeployments": len(result.redeployments),
                    "oom_count": result.oom_count,
                    "resources": result.final_resource_spec.to_resources().model_dump(mode="json"),
                    "options": result.final_options,
                }
                for name, result in self.results.items()
            },
            "notes": self.notes,
        }


def format_shape(spec: ResourceSpec) -> str:
    return (
        f"TaskManagers with {spec.task_manager_cpu:g} CPU, "
        f"{format_bytes(spec.task_manager_memory)} and {spec.slots} slot{'s' * (spec.slots > 1)}, "
        f"and a JobManager with {spec.job_manager_cpu:g} CPU and "
        f"{format_bytes(spec.job_manager_memory)}"
    )


def simulate_scaler(
    traffic: Traffic,
    model: JobModel,
    scaler: Scaler,
    max_delay: float,
    on_progress: Callable[[float], None] | None = None,
    step_seconds: float = STEP_SECONDS,
) -> SimulationResult:
    simulator = Simulator(
        model,
        traffic.build_rate_function(),
        max_delay=max_delay,
        step_seconds=step_seconds,
        start_time=traffic.start_time,
        parallelism=scaler.parallelism if isinstance(scaler, FixedScaler) else None,
    )
    return run_simulation(simulator, scaler, traffic.duration_seconds, on_progress)


def create_autopilot_scaler(job: Job, policy: Policy, interval_seconds: float) -> AutopilotScaler:
    """The scaler rescales in every mode. Like the baselines, it has no default resource limits."""
    max_cost = job.get_cost({vertex.name: vertex.model.max_parallelism for vertex in job.vertices})
    if job.model.has_resource_usage:
        # Another shape may need more than the initial one has at any parallelism.
        max_cost = max_cost._replace(
            cpu=max_cost.cpu * _MAX_RESIZE_FACTOR, memory=max_cost.memory * _MAX_RESIZE_FACTOR
        )
    overrides: dict[str, Any] = {
        "mode": "scheduled" if policy.mode == "scheduled" else "autopilot",
        "plan": policy.plan if policy.mode == "scheduled" else None,
        "max_cpu": policy.max_cpu or max_cost.cpu,
        "max_memory": policy.max_memory or max_cost.memory,
    }
    # `model_copy` would keep the cached `limits`.
    fields = {name: getattr(policy, name) for name in Policy.model_fields} | overrides
    return AutopilotScaler(
        job.model.name, Policy.model_construct(**fields), interval_seconds, keep_holds=False
    )


def run_comparison(
    traffic: Traffic,
    model: JobModel,
    policy: Policy,
    interval_seconds: float,
    apache_options: ApacheOptions,
    notes: list[str],
    on_progress: Callable[[float], None],
) -> Comparison:
    """The seconds passed to `on_progress` add up to the duration of `traffic`."""
    job = Job(model)
    scaler = create_autopilot_scaler(job, policy, interval_seconds)
    baselines: list[Scaler] = [
        FixedScaler(job, traffic.peak_rate),
        ApacheScaler(apache_options),
        HpaScaler(),
    ]
    run_scaler = partial(simulate_scaler, traffic, model, max_delay=policy.max_delay)
    # One worker suffices: all baselines together take less time than Autopilot.
    # It ignores SIGINT, which this process handles.
    with get_context("spawn").Pool(1, signal.signal, (signal.SIGINT, signal.SIG_IGN)) as pool:
        baseline_results = pool.map_async(run_scaler, baselines)
        result = run_scaler(scaler, on_progress=on_progress)
        results = dict(zip(SCALER_TITLES, [result, *baseline_results.get()], strict=True))
    notes = [
        *traffic.notes,
        *notes,
        *_check_resource_limits(job, policy, traffic, result),
        *_check_inputs(job, policy, traffic),
    ]
    if not model.has_resource_usage and any(change.action == "resize" for change in scaler.changes):
        notes.append(
            "Changes of CPU, memory or slots were ignored, because the job model has no "
            "cpu_per_record, heap or rocksdb."
        )
    return Comparison(traffic, model, policy, results, scaler.changes, notes)


def _check_resource_limits(
    job: Job, policy: Policy, traffic: Traffic, result: SimulationResult
) -> Iterator[str]:
    """Yield a note if Autopilot exceeded a default limit, or a configured limit constrained it."""
    limits = policy.limits
    max_cpu = max(cost.cpu for cost in result.costs)
    max_memory = max(cost.memory for cost in result.costs)
    peak_cost = job.get_cost(size_job(job, traffic.peak_rate))
    for key, is_configured, limit, max_usage, peak_usage, format_value in (
        ("max_cpu", policy.max_cpu, limits.cpu, max_cpu, peak_cost.cpu, "{:g} cores".format),
        (
            "max_memory",
            policy.max_memory,
            limits.memory,
            max_memory,
            peak_cost.memory,
            format_bytes,
        ),
    ):
        if not is_configured and max_usage > limit:
            yield (
                f"Autopilot used up to {format_value(max_usage)}, above the default {key} of "
                f"{format_value(limit)}, which the simulation ignores. Raise {key} to get this "
                "result."
            )
        # After a redeployment, `peak_cost` is that of a shape that the job no longer has.
        elif is_configured and peak_usage > limit and not result.redeployments:
            yield (
                f"The peak rate requires {format_value(peak_usage)}, but {key} limits Autopilot "
                f"to {format_value(limit)}. The other policies have no such limit."
            )


def _check_inputs(job: Job, policy: Policy, traffic: Traffic) -> Iterator[str]:
    for vertex in job.vertices:
        _, max_rate = vertex.find_min_parallelism(traffic.peak_rate)
        if max_rate < traffic.peak_rate * 0.999:
            yield (
                f"{vertex.name} limits the job to {format_rate(max_rate)} at any parallelism, "
                f"and the peak rate is {format_rate(traffic.peak_rate)}."
            )
    if unknown_names := policy.operators.keys() - {vertex.name for vertex in job.vertices}:
        yield f"The job model has no vertex {min(unknown_names)!r}, so its bounds have no effect."
    if traffic.duration_seconds < 2 * DAY:
        yield "With less than 2 days of traffic, Autopilot cannot forecast a daily pattern."
