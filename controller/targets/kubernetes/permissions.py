"""The RBAC check of `autopilot doctor` for one namespace."""

from collections.abc import Sequence
from contextlib import aclosing

from controller.targets.flink.client import gather_all
from controller.targets.kubernetes.client import (
    BLUE_GREEN_DEPLOYMENTS,
    CONFIG_MAPS,
    DEPLOYMENTS,
    EVENTS,
    LIMIT_RANGES,
    NODES,
    PODS,
    RESOURCE_QUOTAS,
    SESSION_JOBS,
    KubernetesClient,
)
from schemas.api.check_result import CheckResult
from schemas.config.kubernetes import KubernetesConfig
from schemas.messages.snapshot import Snapshot

_FLINK_PLURALS = (DEPLOYMENTS, SESSION_JOBS)
_REQUIRED_PERMISSIONS = [(verb, plural) for verb in ("list", "patch") for plural in _FLINK_PLURALS]
_OPTIONAL_PERMISSIONS_BY_PURPOSE = {
    "the collector detects OOMKilled TaskManagers": [("list", PODS), ("watch", PODS)],
    "blue/green jobs keep their names": [("list", BLUE_GREEN_DEPLOYMENTS)],
    "an operator-wide autoscaler is detected": [("list", CONFIG_MAPS)],
    "the actuator writes Events": [("create", EVENTS)],
    "the actuator rejects unschedulable resizes": [
        ("list", plural) for plural in (RESOURCE_QUOTAS, LIMIT_RANGES, NODES)
    ],
}


async def check_permissions(
    settings: KubernetesConfig,
    namespace: str,
    managed_jobs: Sequence[Snapshot] = (),
    *,
    applies_changes: bool,
) -> CheckResult:
    """`patch` is required only if `applies_changes`, and may be restricted to `managed_jobs`."""
    async with aclosing(KubernetesClient(settings, namespace)) as client:
        missing_permissions = await _find_missing_permissions(client, managed_jobs)
        optional_details = [
            f"with {_format_permissions(denied_permissions)}, {purpose}"
            for purpose, permissions in _OPTIONAL_PERMISSIONS_BY_PURPOSE.items()
            if (denied_permissions := await _find_denied_permissions(client, permissions))
        ]
    check_name = f"kubernetes {namespace}"
    if not missing_permissions:
        detail = "; ".join(["may list and patch Flink's resources", *optional_details])
        return CheckResult(check_name, "warning" if optional_details else "ok", detail)
    rules = _format_permissions(missing_permissions)
    can_list_jobs = all(("list", plural) not in missing_permissions for plural in _FLINK_PLURALS)
    return CheckResult(
        check_name,
        "warning" if can_list_jobs and not applies_changes else "failed",
        f"permissions are missing; in a Role of namespace {namespace}, grant {rules}",
    )


async def _find_missing_permissions(
    client: KubernetesClient, managed_jobs: Sequence[Snapshot]
) -> list[tuple[str, str]]:
    missing_permissions = await _find_denied_permissions(client, _REQUIRED_PERMISSIONS)
    if (
        managed_jobs
        and any(verb == "patch" for verb, _ in missing_permissions)
        and all(await gather_all(_can_patch_job(client, job) for job in managed_jobs))
    ):
        return [(verb, plural) for verb, plural in missing_permissions if verb != "patch"]
    return missing_permissions


async def _find_denied_permissions(
    client: KubernetesClient, permissions: list[tuple[str, str]]
) -> list[tuple[str, str]]:
    results = await gather_all(client.has_permission(*permission) for permission in permissions)
    return [
        permission
        for permission, is_granted in zip(permissions, results, strict=True)
        if not is_granted
    ]


def _format_permissions(permissions: list[tuple[str, str]]) -> str:
    return ", ".join(f"`{verb}` on {plural}" for verb, plural in permissions)


async def _can_patch_job(client: KubernetesClient, snapshot: Snapshot) -> bool:
    plural = SESSION_JOBS if snapshot.control and snapshot.control.shared else DEPLOYMENTS
    name = snapshot.job.rpartition("/")[2]
    return await client.has_permission("patch", plural, name)
