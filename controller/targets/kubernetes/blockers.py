"""The conditions of a resource that block a change to its job."""

from controller.targets.kubernetes.patches import (
    LAST_CHANGE_ANNOTATION,
    REVERT_EXPIRY_SECONDS,
    LastChangeAnnotation,
)
from controller.targets.kubernetes.resource import FlinkResource
from schemas.errors import InputError
from schemas.messages.snapshot import Blocker
from schemas.reason_codes import ReasonCode
from schemas.units import format_duration

TAKE_OVER_ANNOTATION = "flink-autopilot/take-over"
MAX_REVERT_COUNT = 2

DUPLICATE_NAME_BLOCKER = Blocker(
    code=ReasonCode.NAMESAKE,
    reason="A FlinkDeployment and a FlinkSessionJob both have this name. Rename one, or exclude"
    " one with `kubernetes.labels`.",
)
OTHER_AUTOSCALER_BLOCKER = Blocker(
    code=ReasonCode.OTHER_AUTOSCALER,
    reason="The Kubernetes operator's autoscaler is enabled for this job, and two autoscalers would"
    " revert each other's changes. To take the job over with its current allocation, annotate it"
    f' with `{TAKE_OVER_ANNOTATION}: "true"`.',
)


def build_invalid_resource_blocker(error: InputError) -> Blocker:
    return Blocker(code=ReasonCode.BAD_SPEC, reason=f"Correct the resource: {error}.")


def find_revert_blocker(
    resource: FlinkResource, last_change: LastChangeAnnotation | None, now: float
) -> Blocker | None:
    """Return a blocker if another client has reverted MAX_REVERT_COUNT consecutive changes."""
    if not last_change or last_change.count_reverts(resource.spec, now) < MAX_REVERT_COUNT:
        return None
    keys = last_change.find_reverted_keys(resource.spec)
    return Blocker(
        code=ReasonCode.REVERTED,
        reason=f"{resource.format_field_managers(keys)} repeatedly reverts {', '.join(keys)}."
        f" Configure it to ignore those fields, then run `kubectl annotate {resource.plural}"
        f" {resource.name} --overwrite {LAST_CHANGE_ANNOTATION}=`, or wait"
        f" {format_duration(REVERT_EXPIRY_SECONDS)}.",
    )


def find_status_blocker(resource: FlinkResource, *, is_job_running: bool) -> Blocker | None:
    """Return a blocker if the resource is suspended, failed, rolled back or upgrading."""
    is_ready = resource.lifecycle_state == "STABLE" or (resource.is_deployed and is_job_running)
    cluster = resource.cluster or resource
    if resource.is_suspended:
        code = ReasonCode.SUSPENDED
        reason = "The job is suspended. Set `spec.job.state: running`."
    elif resource.error_message or resource.is_failed:
        code = ReasonCode.OPERATOR_ERROR
        reason = f"{format_operator_error(resource)}. Resolve that error first."
    elif resource.is_rolled_back:
        code = ReasonCode.ROLLED_BACK
        reason = "The Kubernetes operator rolled back the spec. Correct the spec."
    elif resource.is_releasing:
        code = ReasonCode.UPGRADING
        reason = "A blue/green release is in progress. Wait until its state is ACTIVE."
    elif resource.is_upgrading or cluster.is_upgrading or not is_ready:
        code = ReasonCode.UPGRADING
        reason = "The Kubernetes operator is deploying the job. Wait until its state is STABLE."
    else:
        return None
    return Blocker(code=code, reason=reason)


def format_operator_error(resource: FlinkResource) -> str:
    message = resource.error_message.rstrip(".") or "the job has failed"
    return f"The Kubernetes operator reports: {message}"
