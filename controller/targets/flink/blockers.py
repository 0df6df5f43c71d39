"""The conditions that forbid rescaling a job in place."""

from collections.abc import Mapping, Sequence

from controller.targets.flink.options import FlinkOptions
from controller.targets.flink.responses import Job
from schemas.messages.snapshot import Blocker
from schemas.reason_codes import ReasonCode

_AUTOSCALER_PREFIXES = ("job.autoscaler.", "kubernetes.operator.job.autoscaler.")
_MAX_LISTED_JOB_IDS = 5

BATCH_JOB_BLOCKER = Blocker(
    code=ReasonCode.BATCH_JOB,
    reason="This is a batch job; Flink's batch scheduler sets its parallelism. Set its mode to"
    " off.",
)
DEFAULT_SCHEDULER_BLOCKER = Blocker(
    code=ReasonCode.DEFAULT_SCHEDULER,
    reason="The job runs on Flink's default scheduler, which cannot rescale it. Set"
    " `jobmanager.scheduler: adaptive` in the cluster's configuration, and restart the cluster"
    " and the job from a savepoint.",
)
REACTIVE_MODE_BLOCKER = Blocker(
    code=ReasonCode.REACTIVE_MODE,
    reason="In reactive mode the job uses every slot, and Flink rejects any other parallelism."
    " Replace `scheduler-mode: reactive` with `jobmanager.scheduler: adaptive` in the cluster's"
    " configuration.",
)
_OTHER_AUTOSCALER_BLOCKER = Blocker(
    code=ReasonCode.OTHER_AUTOSCALER,
    reason="Apache's autoscaler also controls this job, and two autoscalers would revert each"
    " other's changes. Set `job.autoscaler.enabled: false` to let Autopilot control it.",
)


def build_duplicate_name_blocker(job_ids: Sequence[str]) -> Blocker:
    listed_ids = ", ".join(job_ids[:_MAX_LISTED_JOB_IDS])
    return Blocker(
        code=ReasonCode.NAMESAKE,
        reason=f"{len(job_ids)} active jobs have this name ({listed_ids}). Cancel all but one, or"
        " give each a unique `pipeline.name`.",
    )


def find_blocker(
    job: Job,
    cluster_options: FlinkOptions,
    job_parameters: Mapping[str, str],
    has_adaptive_scheduler: bool | None,
) -> Blocker | None:
    """The scheduler is checked last, since a target that redeploys jobs ignores that blocker."""
    if job.type == "BATCH":
        return BATCH_JOB_BLOCKER
    if _has_other_autoscaler({**cluster_options.values, **job_parameters}):
        return _OTHER_AUTOSCALER_BLOCKER
    if cluster_options.is_reactive_mode:
        return REACTIVE_MODE_BLOCKER
    return DEFAULT_SCHEDULER_BLOCKER if has_adaptive_scheduler is False else None


def _has_other_autoscaler(options: Mapping[str, str]) -> bool:
    def get_option(name: str) -> str | None:
        keys = (prefix + name for prefix in _AUTOSCALER_PREFIXES)
        return next((options[key].strip().lower() for key in keys if key in options), None)

    # With `scaling.enabled: false`, Apache's autoscaler only collects metrics.
    return get_option("enabled") == "true" and get_option("scaling.enabled") != "false"
