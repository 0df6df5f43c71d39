"""The result of one `autopilot doctor` check."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class CheckResult:
    check: str
    status: Literal["ok", "warning", "failed"]
    detail: str
    """The cause and the fix, unless `status` is ok."""
