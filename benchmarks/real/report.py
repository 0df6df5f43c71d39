"""The results as Markdown."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from benchmarks.real.autoscalers import APACHE_DEFAULTS, AUTOPILOT, AUTOPILOT_BROKER, AUTOSCALERS
from benchmarks.real.goals import check_goals, count_overdue_samples, select_jobs, sum_costs
from benchmarks.real.results import JobResult, Results
from schemas.units import MINUTE

_COLUMNS = ["Over the limit", "Max delay", "Rescales", "Slot-hours", "Failures", "Complete"]
_OUTCOMES = {True: "met", False: "MISSED", None: "not tested"}


def print_report(results: Results) -> bool:
    """Return whether all jobs were measured and no goal was missed."""
    setup, jobs = results.setup, results.jobs
    by_workload = {
        name: [job for job in jobs if job.copy.workload.name == name] for name in setup.workloads
    }
    job_count = setup.run_count * len(setup.workloads) * len(setup.autoscalers)
    print(f"Flink {setup.flink_version}; {len(jobs)} of {job_count} jobs were measured.")
    _print_conditions(results)
    print_table(
        "All jobs",
        ["Autoscaler", *_COLUMNS],
        ([name, *_format_totals(select_jobs(jobs, name))] for name in setup.autoscalers),
    )
    for workload, workload_jobs in by_workload.items():
        by_autoscaler = {name: select_jobs(workload_jobs, name) for name in setup.autoscalers}
        print_table(
            workload,
            ["Autoscaler", *_COLUMNS, "Slots, by run"],
            (
                [name, *_format_totals(selected_jobs), _format_slots(selected_jobs)]
                for name, selected_jobs in by_autoscaler.items()
            ),
        )
    services = [AUTOPILOT.name, AUTOPILOT_BROKER.name]
    print_table(
        "Samples of all autoscalers' jobs",
        [
            "Job",
            "Accurate, with the broker",
            *(f"`healthy` when overdue: {service}" for service in services),
        ],
        (
            [name, *_format_samples(selected_jobs, services)]
            for name, selected_jobs in by_workload.items()
        ),
    )
    print_table("Problems", ["Job", "Problem"], _list_problems(jobs))
    goals = list(check_goals(results))
    print_table(
        "Goals",
        ["Autoscaler", "Goal", "Measured", "Outcome"],
        (
            [goal.autoscaler, goal.description, goal.actual, _OUTCOMES[goal.is_met]]
            for goal in goals
        ),
    )
    return len(jobs) == job_count and all(goal.is_met is not False for goal in goals)


def _print_conditions(results: Results) -> None:
    if not all(AUTOSCALERS[name].is_autopilot for name in results.setup.autoscalers):
        implementation = (
            "the real standalone program" if results.setup.real_apache else "our model of it"
        )
        print(f"Apache's autoscaler was {implementation}.")
    ages_minutes = [
        job.age_at_step_seconds / MINUTE
        for job in select_jobs(results.jobs, APACHE_DEFAULTS.name)
        if not job.copy.workload.history_seconds
    ]
    if ages_minutes:
        print(f"Jobs under its defaults were at least {min(ages_minutes):.1f} min old at the step.")
    if utilizations := [sample.cpu_utilization for sample in results.host_samples]:
        print(
            f"CPU utilization after the steps, in 10 s samples: mean {np.mean(utilizations):.0%}, "
            f"95th percentile {np.percentile(utilizations, 95):.0%}, "
            f"maximum {max(utilizations):.0%}."
        )
    if free_slots := [
        sample.free_slots for sample in results.host_samples if sample.free_slots is not None
    ]:
        print(f"At least {min(free_slots)} slots were free.")


def _format_totals(jobs: Sequence[JobResult]) -> list[object]:
    lag_violation_seconds, rescale_count = sum_costs(jobs)
    return [
        f"{lag_violation_seconds:.0f} s",
        f"{max((job.max_delay_seconds for job in jobs), default=0):.0f} s",
        rescale_count,
        f"{sum(job.slot_hours for job in jobs):.2f}",
        sum(len(job.failures) for job in jobs),
        f"{sum(job.is_complete for job in jobs)} of {len(jobs)}",
    ]


def _format_slots(jobs: Sequence[JobResult]) -> str:
    return "; ".join(" → ".join(map(str, job.slots)) for job in jobs)


def _format_samples(jobs: Sequence[JobResult], services: Sequence[str]) -> list[str]:
    accuracy = sum((job.accuracy for job in jobs), Counter[bool]())
    overdue_counts = (count_overdue_samples(jobs, service) for service in services)
    return [
        f"{count} of {total_count}"
        for count, total_count in [(accuracy[True], accuracy.total()), *overdue_counts]
    ]


def _list_problems(jobs: Sequence[JobResult]) -> Iterable[list[str]]:
    for job in jobs:
        if job.failures:
            root_cause = job.failures[0].rpartition("Caused by: ")[2].partition("\n")[0]
            text = f"{len(job.failures)} failures, such as {root_cause[:200]}"
            yield [job.copy.name, text.replace("|", r"\|")]
        if not (output := job.completeness):
            yield [job.copy.name, "The output was not checked"]
        elif not job.is_complete:
            yield [
                job.copy.name,
                f"{output.missing_count} of {output.expected_count} rows are missing, "
                f"{output.duplicate_count} duplicated and {output.unexpected_count} unexpected",
            ]


def print_table(title: str, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    if body := list(rows):
        print(f"\n### {title}\n")
        for row in (headers, ["---"] * len(headers), *body):
            print("|", " | ".join(map(str, row)), "|")
