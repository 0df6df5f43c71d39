"""Compares Autopilot's cost with Apache's best tuning, on jobs that share CPU and memory.

python -m benchmarks.simulated_resources [--only NAME]
"""

from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Annotated, Any, NamedTuple

import typer

from autopilot.settings_loader import read_yaml_file
from autopilot.simulate.comparison import create_autopilot_scaler, simulate_scaler
from autopilot.simulate.traffic import STEP_SECONDS
from benchmarks.simulated import Case, format_markdown_table
from benchmarks.traffic import generate_traffic
from controller.simulation.baselines.apache import ApacheScaler
from controller.simulation.baselines.apache_options import DOCS_TUNING, FAST_TUNING, ApacheOptions
from controller.simulation.job import Job
from controller.simulation.results import SimulationResult
from controller.simulation.runner import Scaler
from schemas.config.job_model import JobModel
from schemas.config.policy import Policy, Strategy
from schemas.cost import ResourceSpec
from schemas.units import DAY, format_bytes

APACHE_TUNINGS: dict[str, dict[str, Any]] = {
    "fast": FAST_TUNING,
    "tight": DOCS_TUNING
    | {
        "utilization.min": 0.6,
        "utilization.target": 0.8,
        "utilization.max": 0.95,
        "restart.time": "30s",
        "scale-down.interval": "15m",
    },
}
MAX_PUNCTUAL_LATE_MINUTES_PER_DAY = 5
# The cost counts from here on, so that it does not depend on the initial allocation.
COST_START_SECONDS = DAY
_HEADER = [
    "Job, traffic",
    "Apache's tuning",
    "Its mean CU",
    "Its late min/day",
    "Autopilot's cost ratio",
    "Late min/day",
    "Rescales/day",
    "Redeployments",
    "OOM errors",
    "Final CPU, memory, slots",
]


class Score(NamedTuple):
    mean_cu: float
    late_minutes_per_day: float
    rescales_per_day: float
    redeployment_count: int
    oom_count: int
    final_resource_spec: ResourceSpec


class CaseScores(NamedTuple):
    autopilot: Score
    tuning_name: str
    apache: Score

    @property
    def cost_ratio(self) -> float:
        return self.autopilot.mean_cu / self.apache.mean_cu


def load_cases(days: float, seed: int, strategy: Strategy) -> list[Case]:
    return [
        Case(
            generate_traffic(definition["traffic"], days, seed).scale_rates(
                float(definition["peak_rate"])
            ),
            JobModel.model_validate(definition["job"] | {"seed": seed}),
            Policy.model_validate({"strategy": strategy, "max_delay": definition["max_delay"]}),
        )
        for definition in read_yaml_file(Path(__file__).with_name("resource_jobs.yaml"))
    ]


def score_result(result: SimulationResult) -> Score:
    return Score(
        fmean(
            minute.cu for minute in result.minutes if minute.elapsed_seconds > COST_START_SECONDS
        ),
        result.late_minutes_per_day,
        result.rescales_per_day,
        len(result.redeployments),
        result.oom_count,
        result.final_resource_spec,
    )


def score_scaler(case: Case, scaler: Scaler, interval_seconds: float) -> Score:
    scaler.interval = max(scaler.interval, interval_seconds)
    return score_result(
        simulate_scaler(
            case.traffic, case.model, scaler, case.policy.max_delay, step_seconds=interval_seconds
        )
    )


def score_tunings(case: Case, interval_seconds: float) -> dict[str, Score]:
    return {
        name: score_scaler(
            case, ApacheScaler(ApacheOptions.model_validate(tuning)), interval_seconds
        )
        for name, tuning in APACHE_TUNINGS.items()
    }


def select_tuning(scores_by_tuning: dict[str, Score]) -> str:
    """Return the cheapest punctual tuning without OOM errors, or else the least late one."""

    def get_rank(name: str) -> tuple[float, bool, float]:
        score = scores_by_tuning[name]
        late_minutes = max(score.late_minutes_per_day, MAX_PUNCTUAL_LATE_MINUTES_PER_DAY)
        return late_minutes, score.oom_count > 0, score.mean_cu

    return min(scores_by_tuning, key=get_rank)


def score_case(case: Case, interval_seconds: float) -> CaseScores:
    scores_by_tuning = score_tunings(case, interval_seconds)
    tuning_name = select_tuning(scores_by_tuning)
    scaler = create_autopilot_scaler(Job(case.model), case.policy, interval_seconds)
    return CaseScores(
        score_scaler(case, scaler, interval_seconds), tuning_name, scores_by_tuning[tuning_name]
    )


def format_scores(cases: list[Case], case_scores: list[CaseScores]) -> str:
    rows = []
    for case, scores in zip(cases, case_scores, strict=True):
        score, spec = scores.autopilot, scores.autopilot.final_resource_spec
        memory_text = format_bytes(spec.task_manager_memory)
        rows.append(
            [
                f"{case.model.name}, {case.traffic.name}",
                scores.tuning_name,
                f"{scores.apache.mean_cu:.1f}",
                f"{scores.apache.late_minutes_per_day:.1f}",
                f"{scores.cost_ratio:.2f}",
                f"{score.late_minutes_per_day:.1f}",
                f"{score.rescales_per_day:.1f}",
                str(score.redeployment_count),
                str(score.oom_count),
                f"{spec.task_manager_cpu:g}, {memory_text}, {spec.slots}",
            ]
        )
    mean_ratio = geometric_mean(scores.cost_ratio for scores in case_scores)
    return f"{format_markdown_table(_HEADER, rows)}\n\nGeometric mean cost ratio: {mean_ratio:.2f}"


def main(
    days: Annotated[float, typer.Option(min=1.01, max=92, help="Cost counts from day 2.")] = 3,
    interval: Annotated[
        float, typer.Option(min=1, max=60, help="Seconds per step and snapshot.")
    ] = STEP_SECONDS,
    only: Annotated[str | None, typer.Option(help="Run only the job with this name.")] = None,
    strategy: Strategy = "predictive",
    seed: Annotated[int, typer.Option(min=0, help="Seed of the traffic and the jobs.")] = 0,
    workers: Annotated[int | None, typer.Option(min=1, help="Default: one per core.")] = None,
) -> None:
    """Print each case's cost ratio, lateness, changes and OOM errors as Markdown."""
    all_cases = load_cases(days, seed, strategy)
    if not (cases := [case for case in all_cases if only in (None, case.model.name)]):
        names = ", ".join(case.model.name for case in all_cases)
        raise typer.BadParameter(f"choose from {names}", param_hint="--only")
    with ProcessPoolExecutor(workers) as pool:
        case_scores = list(pool.map(partial(score_case, interval_seconds=interval), cases))
    print(f"Simulated: {days:g} days, {strategy} strategy.\n\n{format_scores(cases, case_scores)}")


if __name__ == "__main__":
    typer.run(main)
