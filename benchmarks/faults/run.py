"""Groups the faults into rounds, and injects each round's faults during a rescale."""

import itertools
import os
import queue
import random
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from benchmarks.faults.fault_types import FaultContext, FaultType
from benchmarks.faults.invariants import format_time
from benchmarks.faults.jobs import JOBS, PLANNED
from benchmarks.faults.recording import Recording, RescaleRequest, Round
from benchmarks.faults.stack import Stack
from deploy.local import wait_until
from schemas.reason_codes import ReasonCode

MAX_CONCURRENT_FAULTS = 5
_TIMEOUT_SECONDS = 150
# The last value exceeds the job's max_parallelism.
_PLAN_PARALLELISMS = (2, 1, 6)
_NO_DECISION_CODES = (
    ReasonCode.REDIS_AWAY,
    ReasonCode.ERROR,
    ReasonCode.CLOCK_SKEW,
    ReasonCode.SILENT,
    ReasonCode.STALE,
    ReasonCode.UNREADABLE,
)


def plan_rounds(
    fault_types: Sequence[FaultType], fault_count: int, seed: int
) -> list[list[FaultType]]:
    """Select `fault_count` faults: each type once, and then in proportion to weight."""
    rng = random.Random(seed)
    candidates = [
        (index / fault.weight, rng.random(), fault)
        for fault in fault_types
        for index in range(fault_count)
    ]
    selected_faults = [fault for *_, fault in sorted(candidates)[:fault_count]]
    rng.shuffle(selected_faults)
    rounds: list[list[FaultType]] = []
    for fault in selected_faults:
        if compatible_rounds := [faults for faults in rounds if _can_add_fault(fault, faults)]:
            rng.choice(compatible_rounds).append(fault)
        else:
            rounds.append([fault])
    rng.shuffle(rounds)
    return rounds


def _can_add_fault(fault: FaultType, round_faults: list[FaultType]) -> bool:
    return len(round_faults) < MAX_CONCURRENT_FAULTS and not any(
        _is_disrupted_by(fault, other_fault) or _is_disrupted_by(other_fault, fault)
        for other_fault in round_faults
    )


def _is_disrupted_by(fault: FaultType, other_fault: FaultType) -> bool:
    return bool(
        {*other_fault.disrupted_components.split()}
        & {*fault.disrupted_components.split(), *fault.required_components.split()}
    )


def run_rounds(rounds: list[list[FaultType]], recording: Recording, log_directory: Path) -> None:
    with ExitStack() as exit_stack:
        stack = Stack(recording, log_directory, exit_stack)
        with stack.generate_load():
            snapshots = stack.topic_recorder.overloaded_snapshots
            wait_until(lambda: len(snapshots) > 8, "the first snapshots")
            last_round = Round([], time.time(), time.time())
            for index, faults in enumerate([*rounds, []]):
                last_round = _run_round(stack, faults, last_round, f"{recording.seed} {index}")
                if faults:
                    recording.rounds.append(last_round)
        _record_counts(stack)
        stack.stop_workers()


def _run_round(stack: Stack, faults: list[FaultType], previous_round: Round, seed: str) -> Round:
    """Inject `faults` during a rescale, which also proves recovery from `previous_round`."""
    _wait_for_decisions(stack, previous_round)
    stack.api.read_overrides()
    _wait_for_consumer_groups(stack, faults)
    unblock_event, injection_semaphore = threading.Event(), threading.Semaphore(0)
    with ThreadPoolExecutor(MAX_CONCURRENT_FAULTS) as executor:
        with stack.proxy.block_responses(PLANNED.name) as requests:
            request = _trigger_rescale(stack, requests, previous_round)
            started_at, futures = time.time(), []
            for fault in faults:
                context = FaultContext(stack, random.Random(f"{seed} {fault.name}"), request)
                futures.append(
                    executor.submit(_run_fault, fault, context, injection_semaphore, unblock_event)
                )
            for _ in range(sum(fault.is_before_response for fault in faults)):
                injection_semaphore.acquire(timeout=_TIMEOUT_SECONDS)
        unblock_event.set()
        _log_round(len(stack.recording.rounds), previous_round)
        for future in futures:
            future.result()
    names = [fault.name for fault in faults]
    return Round(names, started_at, time.time(), load_average=os.getloadavg()[0])


def _run_fault(
    fault: FaultType,
    context: FaultContext,
    injection_semaphore: threading.Semaphore,
    unblock_event: threading.Event,
) -> None:
    if not fault.is_before_response:
        unblock_event.wait(_TIMEOUT_SECONDS)
        time.sleep(context.rng.uniform(0, 1.5))
    with contextmanager(fault.inject)(context):
        if fault.is_before_response:
            injection_semaphore.release()
        time.sleep(context.rng.uniform(1, 6))


def _wait_for_decisions(stack: Stack, previous_round: Round) -> None:
    """Wait until each job has a decision based on rates measured after the recovery."""
    pending_reasons = dict.fromkeys(JOBS, "unknown")

    def has_fresh_decision(status: Any) -> bool:
        if not status["read_at"] or status["arrivals"] is None:
            return False
        snapshot_time = datetime.fromisoformat(status["read_at"]).timestamp()
        is_fresh = previous_round.recovered_at < snapshot_time < time.time()
        return is_fresh and status["code"] not in _NO_DECISION_CODES

    while pending_reasons and time.time() < previous_round.recovered_at + _TIMEOUT_SECONDS:
        time.sleep(1)
        fleet = stack.api.get_fleet()
        for status in fleet["jobs"]:
            if status["job"] in pending_reasons:
                pending_reasons[status["job"]] = status["reason"]
                if has_fresh_decision(status):
                    del pending_reasons[status["job"]]
        if fleet["paused"]:
            previous_round.failure_reason = f"the fleet is paused: {fleet['paused']['reason']}"
            stack.api.resume_fleet()
    previous_round.failure_reason += "; ".join(
        f"{job}: {reason}" for job, reason in pending_reasons.items()
    )


def _wait_for_consumer_groups(stack: Stack, faults: list[FaultType]) -> None:
    """A fault that waits for a rebalance requires both members to be in the consumer group."""
    for role in ("agent", "actuator"):
        if any(
            fault.disrupted_components == role and fault.required_components for fault in faults
        ):
            stack.wait_for_group_members(role, 2)


def _trigger_rescale(
    stack: Stack, requests: queue.Queue[RescaleRequest], previous_round: Round
) -> RescaleRequest | None:
    """Apply a plan that changes the parallelism, and return its request, or None on timeout."""
    past_requests = [request for request in stack.recording.requests if request.job == PLANNED.name]
    current_parallelism = max(past_requests[-1].parallelism.values()) if past_requests else 1
    start_index = len(past_requests) % len(_PLAN_PARALLELISMS)
    candidates = itertools.islice(itertools.cycle(_PLAN_PARALLELISMS), start_index, None)
    max_parallelism = PLANNED.max_parallelism
    stack.api.apply_plan(
        next(
            candidate
            for candidate in candidates
            if min(candidate, max_parallelism) != current_parallelism
        )
    )
    try:
        request = requests.get(timeout=_TIMEOUT_SECONDS)
    except queue.Empty:
        (status,) = (job for job in stack.api.get_fleet()["jobs"] if job["job"] == PLANNED.name)
        previous_round.failure_reason += f"{PLANNED.name}: {status['reason']}"
        return None
    previous_round.resumed_at = None if previous_round.failure_reason else request.time
    return request


def _log_round(round_number: int, fault_round: Round) -> None:
    if not fault_round.faults:
        return
    recovery_seconds = fault_round.recovered_at - fault_round.started_at
    resume_seconds = fault_round.resume_seconds
    outcome = "NOT resumed" if resume_seconds is None else f"resumed in {resume_seconds:.0f} s"
    fault_names = "; ".join(fault_round.faults)
    print(
        f"{format_time(fault_round.started_at)} round {round_number}: {fault_names}: "
        f"recovered in {recovery_seconds:.0f} s, {outcome}",
        fault_round.failure_reason,
        file=sys.stderr,
    )


def _record_counts(stack: Stack) -> None:
    recording = stack.recording
    recording.input_counts = {name: job.read_input_counts() for name, job in stack.jobs.items()}

    def poll_output_counts() -> bool:
        recording.output_counts = {
            name: job.read_output_counts() for name, job in stack.jobs.items()
        }
        return recording.output_counts == recording.input_counts

    with suppress(TimeoutError):
        wait_until(poll_output_counts, "the jobs to catch up", _TIMEOUT_SECONDS, interval_seconds=3)
