"""Prints a run's results as Markdown."""

import math
from collections import Counter, defaultdict
from statistics import median

from benchmarks.faults.invariants import INVARIANTS
from benchmarks.faults.recording import Recording


def print_report(recording: Recording) -> bool:
    """Return whether all invariants hold."""
    if recording.rounds:
        _print_summary(recording)
        _print_fault_table(recording)
    print("| Invariant | Cases | Violations |\n|---|---|---|")
    all_violations = []
    for description, (check, unit) in INVARIANTS.items():
        results = list(check(recording))
        violations = [f"- {description}: {result}" for result in results if result]
        print(f"| {description} | {len(results)} {unit} | {len(violations)} |")
        all_violations += violations
    print("", *all_violations, sep="\n")
    return not all_violations


def _print_summary(recording: Recording) -> None:
    rounds = recording.rounds
    origins = Counter[str](command.origin for command in recording.commands.values())
    outcomes = Counter(
        event.kind if event.kind == "applied" else f"{event.kind} ({event.code})"
        for event in recording.events
        if event.kind in ("applied", "failed", "dropped")
    )
    fault_count = sum(len(fault_round.faults) for fault_round in rounds)
    duration_minutes = (rounds[-1].recovered_at - rounds[0].started_at) / 60
    load_average = median(fault_round.load_average for fault_round in rounds)
    record_count = sum(sum(counts.values()) for counts in recording.input_counts.values())
    print(
        f"Seed {recording.seed}: {fault_count} faults in {len(rounds)} rounds and "
        f"{duration_minutes:.0f} min, at a median load average of {load_average:.1f}. "
        f"{record_count:,} records. "
        f"Commands: {_format_counts(origins)}. Outcomes: {_format_counts(outcomes)}.\n"
    )
    detection_seconds = [
        probe.failed_after_seconds for probe in recording.probes if probe.fault == "hung"
    ]
    if detection_seconds:
        durations_text = ", ".join(
            f"{value:.0f} s" if value else "never" for value in detection_seconds
        )
        print(f"A hung agent failed its health check after: {durations_text}.\n")


def _print_fault_table(recording: Recording) -> None:
    resume_seconds_by_fault = defaultdict(list)
    for fault_round in recording.rounds:
        resume_seconds = fault_round.resume_seconds
        for fault in fault_round.faults:
            resume_seconds_by_fault[fault].append(
                math.inf if resume_seconds is None else resume_seconds
            )
    print("| Fault | Count | Median time to resume | Maximum |\n|---|---|---|---|")
    for fault, durations_seconds in sorted(resume_seconds_by_fault.items()):
        median_seconds, max_seconds = median(durations_seconds), max(durations_seconds)
        round_count = len(durations_seconds)
        print(f"| {fault} | {round_count} | {median_seconds:.0f} s | {max_seconds:.0f} s |")
    print()


def _format_counts(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {label}" for label, count in counts.most_common()) or "none"
