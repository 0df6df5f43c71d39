"""The `autopilot doctor` checks of a cluster's REST API that reading its jobs does not cover."""

from collections.abc import AsyncIterator
from contextlib import aclosing, suppress

from controller.targets.base import RequestRejectedError, TargetError
from controller.targets.flink.blockers import DEFAULT_SCHEDULER_BLOCKER
from controller.targets.flink.client import FlinkClient
from controller.targets.flink.cluster_reader import ClusterReader
from schemas.api.check_result import CheckResult
from schemas.config.flink import FlinkClusterConfig

_NONEXISTENT_JOB_PATH = "/jobs/" + "d0c7" * 8
_WRITE_PATHS_BY_METHOD = {
    "PUT": f"{_NONEXISTENT_JOB_PATH}/resource-requirements",
    "POST": f"{_NONEXISTENT_JOB_PATH}/checkpoints",
}


async def check_rest_api(
    cluster: FlinkClusterConfig, *, is_write_required: bool
) -> AsyncIterator[CheckResult]:
    """Blocked write requests are a failure if `is_write_required`, and otherwise a warning."""
    async with aclosing(FlinkClient(cluster.url, cluster)) as client:
        reader, check_name = ClusterReader(client), f"cluster {cluster.label}"
        # The snapshot of an active job already reports its scheduler.
        if not await reader.list_active_jobs():
            scheduler = (await reader.read_options()).values.get("jobmanager.scheduler", "")
            if scheduler.lower() != "adaptive":
                detail = DEFAULT_SCHEDULER_BLOCKER.reason
                yield CheckResult(f"{check_name} scheduler", "warning", detail)
        try:
            for method, path in _WRITE_PATHS_BY_METHOD.items():
                # A rejection by Flink shows that no gateway blocked the request.
                with suppress(RequestRejectedError):
                    await client.request(method, path, object, {})
        except TargetError as error:
            detail = f"{error} Rescaling a job requires PUT and POST under /jobs."
            yield CheckResult(
                f"{check_name} changes", "failed" if is_write_required else "warning", detail
            )
        else:
            yield CheckResult(f"{check_name} changes", "ok", "PUT and POST reach Flink")
