"""The diagnosis of a job."""

from datetime import datetime

from pydantic import BaseModel

from autopilot.operations.context import load_decision_context
from autopilot.operations.job_names import resolve_job_name
from controller.policy.diagnosis.diagnose import collect_findings, find_limiting_resource
from controller.policy.diagnosis.lag import describe_sources
from controller.state.records import to_datetime
from schemas.api.diagnosis import Finding, Resource, SourceLag
from streams.runtime.context import Runtime


class Diagnosis(BaseModel):
    job: str
    read_at: datetime
    findings: list[Finding]
    """Most severe first."""
    sources: list[SourceLag]
    limiting_resource: Resource | None = None
    """Set if the TaskManagers' CPU or memory is the bottleneck."""


async def diagnose_job(runtime: Runtime, job_name: str) -> Diagnosis:
    job = await resolve_job_name(runtime, job_name)
    context = await load_decision_context(runtime, job, should_wait_for_rates=True)
    findings = collect_findings(context)
    return Diagnosis(
        job=job,
        read_at=to_datetime(context.state.time),
        findings=findings,
        sources=describe_sources(context.state),
        limiting_resource=find_limiting_resource(findings),
    )
