"""Compares Autopilot with the baselines, for every pair of a job model and a traffic history.

python -m benchmarks.simulated [CSV_DIRECTORY]
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean
from typing import Annotated, NamedTuple

import typer

from autopilot.settings_loader import read_yaml_file
from autopilot.simulate.comparison import create_autopilot_scaler, simulate_scaler
from autopilot.simulate.csv_traffic import read_traffic
from autopilot.simulate.progress import show_progress
from autopilot.simulate.traffic import STEP_SECONDS, Traffic
from benchmarks.traffic import SHAPES, generate_traffic
from controller.simulation.baselines.apache import ApacheScaler
from controller.simulation.baselines.apache_options import DOCS_TUNING, FAST_TUNING, ApacheOptions
from controller.simulation.baselines.fixed import FixedScaler
from controller.simulation.baselines.hpa import HpaScaler
from controller.simulation.job import Job
from controller.simulation.runner import Scaler
from schemas.config.job_model import JobModel
from schemas.config.policy import Policy, Strategy
from schemas.errors import InputError

PEAK_RATE = 100_000
DOCS_MAX_PARALLELISM = 720


class Case(NamedTuple):
    traffic: Traffic
    model: JobModel
    policy: Policy


class Score(NamedTuple):
    waste: float
    late_minutes_per_day: float
    rescales_per_day: float

    def format_cells(self) -> list[str]:
        return [
            f"{self.waste:.0%}",
            f"{self.late_minutes_per_day:.2f}",
            f"{self.rescales_per_day:.1f}",
        ]


def score_case(case: Case) -> dict[str, Score]:
    traffic, model, policy = case
    job = Job(model)
    tuned_vertices = [
        vertex.model_copy(update={"max_parallelism": DOCS_MAX_PARALLELISM})
        for vertex in model.operators
    ]
    scalers: dict[str, tuple[Scaler, JobModel]] = {
        "Autopilot": (create_autopilot_scaler(job, policy, STEP_SECONDS), model),
        "Fixed at the peak": (FixedScaler(job, traffic.peak_rate), model),
        "Apache, defaults": (ApacheScaler(), model),
        "Apache, docs' tuning": (
            ApacheScaler(ApacheOptions.model_validate(DOCS_TUNING)),
            model.model_copy(update={"operators": tuned_vertices}),
        ),
        "Apache, fast tuning": (ApacheScaler(ApacheOptions.model_validate(FAST_TUNING)), model),
        "HPA": (HpaScaler(), model),
    }
    results = {
        name: simulate_scaler(traffic, job_model, scaler, policy.max_delay)
        for name, (scaler, job_model) in scalers.items()
    }
    # All scalers share one lower bound, so that more key groups do not penalize the docs' tuning.
    min_cu_hours = results["Autopilot"].min_cu_hours
    return {
        name: Score(
            result.cu_hours / min_cu_hours - 1, result.late_minutes_per_day, result.rescales_per_day
        )
        for name, result in results.items()
    }


def load_traffic_histories(directory: Path | None, days: float, seed: int) -> list[Traffic]:
    if not directory:
        return [generate_traffic(shape, days, seed) for shape in SHAPES]
    if not (paths := sorted(directory.glob("*.csv"))):
        raise InputError(f"{directory} contains no .csv files; check the path")
    return [read_traffic(path).select_last_days(days).validate() for path in paths]


def format_markdown_table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "\n".join(
        f"| {' | '.join(cell.replace('|', '&#124;') for cell in line)} |" for line in lines
    )


def main(
    directory: Annotated[
        Path | None, typer.Argument(help="CSV files. Default: generated traffic.")
    ] = None,
    days: Annotated[
        float, typer.Option(min=0.01, max=92, help="Use the last DAYS of each history.")
    ] = 7,
    strategy: Strategy = "predictive",
    seed: Annotated[int, typer.Option(min=0, help="Seed of the traffic and the jobs.")] = 0,
    workers: Annotated[int | None, typer.Option(min=1, help="Default: one per core.")] = None,
) -> None:
    """Print waste, late minutes per day and rescales per day as Markdown."""
    cases = [
        Case(
            traffic.scale_rates(PEAK_RATE / traffic.peak_rate),
            JobModel.model_validate(job_definition["job"] | {"seed": seed}),
            Policy.model_validate({"strategy": strategy, "max_delay": job_definition["max_delay"]}),
        )
        for traffic in load_traffic_histories(directory, days, seed)
        for job_definition in read_yaml_file(Path(__file__).with_name("jobs.yaml"))
    ]
    scores = []
    with ProcessPoolExecutor(workers) as pool:
        results = pool.map(score_case, cases)
        with show_progress(len(cases)) as advance_progress:
            for result in results:
                scores.append(result)
                advance_progress(1)
    names = list(scores[0])
    mean_rows = [
        [
            name,
            *Score(*map(fmean, zip(*(case[name] for case in scores), strict=True))).format_cells(),
        ]
        for name in names
    ]
    case_rows = [
        [
            f"{case.traffic.name}, {case.model.name}",
            *(" / ".join(score.format_cells()) for score in case_scores.values()),
        ]
        for case, case_scores in zip(cases, scores, strict=True)
    ]
    print(f"Simulated: means of {len(cases)} cases of up to {days:g} days, {strategy} strategy.\n")
    print(
        format_markdown_table(
            ["Policy", "Waste", "Late minutes per day", "Rescales per day"], mean_rows
        )
    )
    print("\nEach case, as waste / late minutes per day / rescales per day:\n")
    print(format_markdown_table(["Traffic, job", *names], case_rows))


if __name__ == "__main__":
    try:
        typer.run(main)
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
