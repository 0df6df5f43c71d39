"""Health, readiness and metrics."""

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic import BaseModel

from controller.state.job_health import get_snapshot_timeout
from schemas.units import format_duration
from streams.runtime.context import Runtime

router = APIRouter(tags=["probes"])


class ProbeResult(BaseModel):
    ok: bool
    problems: list[str]
    warnings: list[str] = []
    """Conditions that do not fail the probe, such as a slow Redis."""


@router.get("/healthz", name="health", responses={503: {"model": ProbeResult}})
async def check_health(request: Request, response: Response) -> ProbeResult:
    """Fails if a consumer is stalled while it has lag. A Kafka or Redis outage does not fail it."""
    liveness_by_role = request.app.state.runtime.supervisor.liveness_by_role
    stalled_roles = [role for role, liveness in liveness_by_role.items() if liveness.is_stalled]
    return _build_result(response, [f"the {role} has stopped consuming" for role in stalled_roles])


@router.get("/readyz", name="readiness", responses={503: {"model": ProbeResult}})
async def check_readiness(request: Request, response: Response) -> ProbeResult:
    """Passes while the last snapshot is recent; before the first, while all components work."""
    runtime: Runtime = request.app.state.runtime
    supervisor, errors = runtime.supervisor, runtime.supervisor.errors
    agent_liveness = supervisor.liveness_by_role.get("agent")
    idle_seconds = agent_liveness.idle_seconds if agent_liveness else None
    if idle_seconds is None:
        problems = [*errors.values()]
        problems += [f"{component} is starting" for component in supervisor.starting_components]
    elif idle_seconds > get_snapshot_timeout(runtime.settings.interval):
        problems = [
            f"no snapshot has arrived for {format_duration(idle_seconds)}",
            *errors.values(),
        ]
    else:
        # One unreachable cluster among several must not take the process out of service.
        problems = [errors[component] for component in ("kafka", "redis") if component in errors]
    result = _build_result(response, problems)
    result.warnings = list(supervisor.warnings.values())
    return result


@router.get("/metrics", name="metrics", response_class=Response)
def export_metrics() -> Response:
    """In Prometheus's text format."""
    return Response(generate_latest(), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _build_result(response: Response, problems: list[str]) -> ProbeResult:
    response.status_code = 503 if problems else 200
    return ProbeResult(ok=not problems, problems=list(dict.fromkeys(problems)))
