"""The command and the outcome event of a decision that `decide_and_record` has issued."""

from schemas.messages.command import Command
from schemas.messages.event import Event


def build_command(decision):
    return Command(
        version=1,
        # The default id of `decide_and_record`.
        id=f"{decision.time.timestamp()}",
        job=decision.job,
        issued_at=decision.time,
        expires_at=decision.time,
        origin=decision.origin,
        expected_allocation=decision.allocation,
        target=decision.allocation,
        code=decision.code,
        reason=decision.reason,
    )


def build_outcome(decision, kind, code=None, **fields):
    return Event(
        version=1,
        job=decision.job,
        kind=kind,
        code=code or decision.code,
        reason="reported by the test",
        **{"time": decision.time, "command": build_command(decision)} | fields,
    )
