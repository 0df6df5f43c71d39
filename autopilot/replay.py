"""Replays recorded snapshots through the decision core."""

from collections.abc import Callable, Iterator
from io import BufferedReader, TextIOWrapper
from typing import TextIO

from autopilot.settings_loader import detect_encoding
from controller.policy.issuing import decide_and_record
from controller.policy.model.job_state import JobState
from schemas.config.policy import Policy
from schemas.config.settings import Settings
from schemas.errors import InputError
from schemas.messages.decision import Decision
from schemas.messages.snapshot import MAX_SNAPSHOT_BYTES, parse_snapshot
from schemas.reason_codes import ReasonCode


def replay_snapshots(
    file: BufferedReader, settings: Settings, report_error: Callable[[str], None]
) -> Iterator[Decision]:
    """Yield one decision per non-blank line of `file`; an invalid line yields a hold."""
    text_file = TextIOWrapper(file, detect_encoding(file.peek(2)), errors="replace")
    policy_and_state_by_job: dict[str, tuple[Policy, JobState]] = {}
    for line_number, line in enumerate(_read_lines(text_file), start=1):
        if not line.strip():
            continue
        try:
            snapshot = parse_snapshot(line)
        except InputError as error:
            report_error(f"line {line_number}: {error}")
            yield Decision(
                job=None, time=None, action="hold", code=ReasonCode.BAD_INPUT, reason=str(error)
            )
            continue
        job = snapshot.job
        policy, state = policy_and_state_by_job.get(job) or (
            _resolve_replay_policy(settings, job),
            JobState(job=job),
        )
        decision, state = decide_and_record(snapshot, policy, state, snapshot.time.timestamp())
        policy_and_state_by_job[job] = policy, state
        yield decision


def _resolve_replay_policy(settings: Settings, job: str) -> Policy:
    """Treat `monitor` mode as `autopilot`, since a replay has no side effects."""
    policy = settings.resolve_policy(job)
    if policy.mode != "monitor":
        return policy
    return settings.resolve_policy(job, {"mode": "autopilot", "plan": None})


def _read_lines(file: TextIO) -> Iterator[str]:
    """Truncate each line to MAX_SNAPSHOT_BYTES + 1 characters, which `parse_snapshot` rejects."""
    while line := file.readline(MAX_SNAPSHOT_BYTES + 1):
        chunk = line
        while len(chunk) > MAX_SNAPSHOT_BYTES and not chunk.endswith("\n"):
            chunk = file.readline(MAX_SNAPSHOT_BYTES + 1)
        yield line
