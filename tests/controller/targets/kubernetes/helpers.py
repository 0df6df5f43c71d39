import asyncio
import json

from controller.commands.allocations import get_current_allocation
from deploy.local import wait_until
from schemas.config.base import merge_layers
from schemas.messages.allocation import JobAllocation, Resources

LARGER_MEMORY = {"task_manager": {"memory": "2560m"}}
ROLLBACK_OPTION = "kubernetes.operator.deployment.rollback.enabled"
GUARD_OPTIONS = {
    ROLLBACK_OPTION: "false",
    "kubernetes.operator.job.upgrade.last-state-fallback.enabled": "false",
}


async def build_allocations(target, parallelism=1, resources=None, options=None):
    """Return a new allocation for the job `orders`, and its current allocation."""
    snapshot = await target.read_snapshot("orders", metrics=False)
    allocation = JobAllocation(
        parallelism=dict.fromkeys(snapshot.parallelism, parallelism),
        resources=resources
        and Resources(**merge_layers(snapshot.resources.model_dump(), resources)),
        options=options or {},
    )
    return allocation, get_current_allocation(snapshot, allocation)


async def wait_until_confirmed(target, allocation, timeout_seconds):
    async with asyncio.timeout(timeout_seconds):
        while not await target.advance_change("orders", allocation):  # noqa: ASYNC110
            await asyncio.sleep(0.1)


def wait_for_checkpoint(job):
    path = f"/jobs/{job.id}/checkpoints"
    wait_until(lambda: job.flink.request_json(path)["counts"]["completed"], "a checkpoint")


def read_guard(resource):
    text = resource.read_object()["metadata"]["annotations"].get("flink-autopilot/state-guard")
    return text and json.loads(text)


def list_events(kubernetes, namespace):
    return kubernetes.request_json(f"/api/v1/namespaces/{namespace}/events")["items"]
