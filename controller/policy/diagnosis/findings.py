"""Builds a `Finding` from message templates."""

from collections.abc import Mapping
from enum import StrEnum, auto
from string.templatelib import Template

from controller.policy.context import DecisionContext
from controller.policy.model.graph import Vertex
from controller.policy.model.messages import render_message
from schemas.api.diagnosis import Finding, Resource, Severity, ShapeAdvice


class FindingCode(StrEnum):
    """The codes of findings that have no `ReasonCode`. The values are released."""

    BOTTLENECK = auto()
    SLOW_SINK = auto()
    NO_GAIN = auto()
    UNEVEN_PARTITIONS = auto()
    CHECKPOINTS = auto()
    SLOW_RESCALE = auto()
    SPREAD_OUT = auto()
    UNKNOWN_OPERATOR = auto()
    SMALL_CACHE = auto()
    UNUSED_MANAGED_MEMORY = auto()


def build_finding(
    severity: Severity,
    code: str,
    vertex: Vertex | None = None,
    *,
    summary: Template | str,
    evidence: Template | str,
    fix: Template | str,
    limiting_resource: Resource | None = None,
    shape: ShapeAdvice | None = None,
) -> Finding:
    """`evidence` and `fix` may be clauses. `Finding.operator` is the vertex's full name."""
    return Finding(
        severity=severity,
        code=code,
        operator=vertex.name if vertex else None,
        summary=_render_text(summary),
        evidence=_render_sentence(evidence),
        fix=_render_sentence(fix),
        limiting_resource=limiting_resource,
        shape=shape,
    )


def get_lag_severity(context: DecisionContext) -> Severity:
    """Return the severity of a problem that limits throughput."""
    return "critical" if context.exceeds_max_delay else "warning"


def format_options(options: Mapping[str, str]) -> str:
    return ", ".join(f"`{key}: {value}`" for key, value in options.items())


def _render_text(message: Template | str) -> str:
    return message if isinstance(message, str) else render_message(message)


def _render_sentence(message: Template | str) -> str:
    text = _render_text(message)
    return f"{text[:1].upper()}{text[1:].rstrip('.')}."
