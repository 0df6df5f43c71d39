"""The results of `autopilot diagnose`."""

from typing import Literal

from schemas.messages.allocation import Resources
from schemas.messages.base import Message

Severity = Literal["critical", "warning", "info"]
Resource = Literal["memory", "cpu"]
"""In order of precedence: a lack of memory also takes CPU time."""


class ShapeAdvice(Message):
    """Another TaskManager shape, and what the job would cost on it."""

    resources: Resources
    parallelism: dict[str, int]
    """By vertex id, for the current arrival rate."""
    options: dict[str, str]
    """Every Flink option to set, including those of `resources`."""
    current_cu: float
    """Like `cu`, the mean over the recorded traffic if the job is rescaled with its load."""
    cu: float
    saving_ratio: float
    observed_seconds: float
    """For how long the job's CPU and memory have been observed on its current shape."""


class Finding(Message):
    severity: Severity
    """`critical` affects the job now, `warning` is likely to, and `info` is informational."""
    code: str
    """A stable, machine-readable code."""
    operator: str | None = None
    """The name of the affected vertex, if there is one."""
    summary: str
    evidence: str
    fix: str
    limiting_resource: Resource | None = None
    """Set if the finding makes that resource of the TaskManagers the job's bottleneck."""
    shape: ShapeAdvice | None = None
    """Set for the code `shape`."""


class SourceLag(Message):
    """The signal from which one source's lag is derived."""

    operator: str
    signal: str | None
    """`broker`, `connector_lag`, `event_time_lag`, `pending_records` or `saturation`."""
    summary: str
    evidence: str
    improvement: str | None
    """How to enable a more accurate signal, if one exists."""
