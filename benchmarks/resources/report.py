"""The results as Markdown."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.real.recording import HostSample, read_records
from benchmarks.real.report import print_table
from benchmarks.resources.recording import AUTOSCALERS, Pod, Setup
from benchmarks.resources.results import JobResult, compute_cu, load_job_result
from schemas.units import GIB, MINUTE

MAX_COST_RATIO = 0.6


def print_report(root: Path, setup: Setup) -> bool:
    """Return whether the run has finished and no goal was missed."""
    results = [load_job_result(job, setup) for job in setup.list_jobs(root)]
    ours, apache = (
        [result for result in results if result.job.autoscaler is autoscaler]
        for autoscaler in AUTOSCALERS
    )
    minutes = (results[0].end - setup.start) / MINUTE
    print(f"Flink {setup.flink_version}; {minutes:.1f} min of load were measured.")
    # The first sample has no previous one to measure from.
    if utilizations := [sample.cpu_utilization for sample in read_records(root, HostSample)[1:]]:
        print(
            f"CPU utilization: mean {np.mean(utilizations):.0%}, "
            f"95th percentile {np.percentile(utilizations, 95):.0%}."
        )
    our_costs, apache_costs = _sum_costs(ours, setup), _sum_costs(apache, setup)
    ratios = [
        our_cost / apache_cost if apache_cost else np.nan
        for our_cost, apache_cost in zip(our_costs, apache_costs, strict=True)
    ]
    cost_rows = [
        *((result.job.name, _sum_costs([result], setup)) for result in results),
        *zip((f"All, {item.name}" for item in AUTOSCALERS), (our_costs, apache_costs), strict=True),
        ("Ratio", ratios),
    ]
    print_table(
        "CU-hours",
        ["Job", "From cycle 2", "TaskManagers alone", "Whole run", "TaskManagers alone"],
        ([name, *(f"{cost:.3f}" for cost in costs)] for name, costs in cost_rows),
    )
    headers = ["Over the limit", "Max delay", "Rescales", "Redeployments", "Failures", "OOM"]
    print_table("Whole run", ["Job", *headers, "Counts", "Last pods"], map(_format_row, results))
    our_late, apache_late = (sum(item.late_seconds for item in group) for group in (ours, apache))
    goals = {
        f"At most {MAX_COST_RATIO} of Apache's cost from cycle 2": ratios[0] <= MAX_COST_RATIO,
        "No more time over the limit than Apache": our_late <= apache_late,
        "Exact counts": all(result.has_exact_counts for result in ours),
        "No out-of-memory error": not any(result.oom_count for result in ours),
    }
    outcomes = ([goal, "met" if is_met else "MISSED"] for goal, is_met in goals.items())
    print_table("Goals", ["Goal", "Outcome"], outcomes)
    return all(goals.values())


def format_progress(result: JobResult) -> str:
    pods = result.samples[-1].pods
    return (
        f"{result.job.name}: parallelism {result.parallelisms[-1]}, {_format_pods(pods)}, "
        f"{compute_cu(pods):g} CU, delay {result.delays[-1]:.0f} s, late {result.late_seconds} s, "
        f"{result.failure_count} failures, {result.oom_count} OOM"
    )


def _sum_costs(results: Sequence[JobResult], setup: Setup) -> list[float]:
    return [
        sum(result.compute_cu_hours(start, task_managers_only=is_partial) for result in results)
        for start in (setup.start + setup.cycle_seconds, setup.start)
        for is_partial in (False, True)
    ]


def _format_row(result: JobResult) -> list[object]:
    if not (output := result.completeness):
        counts = "not checked"
    elif result.has_exact_counts:
        counts = f"exact, for {output.expected_count:,} records"
    else:
        counts = f"{output.missing_count} missing, {output.unexpected_count} too high"
    return [
        result.job.name,
        f"{result.late_seconds} s",
        f"{result.delays.max(initial=0):.0f} s",
        result.rescale_count,
        result.redeployment_count,
        result.failure_count,
        result.oom_count,
        counts,
        _format_pods(result.samples[-1].pods),
    ]


def _format_pods(pods: Sequence[Pod]) -> str:
    counts = Counter(
        f"{'TM' if pod.is_task_manager else 'JM'} of {pod.requested_cores:g} cores "
        f"and {pod.requested_bytes / GIB:.3g} GiB"
        for pod in pods
    )
    return " + ".join(f"{count} {shape}" for shape, count in sorted(counts.items())) or "no pods"
