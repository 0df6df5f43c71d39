"""Concurrently checks every connection and permission that the settings require."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, suppress

from autopilot.service.embedded_redis import find_redis_executable
from controller.metrics import names
from controller.metrics.prometheus.client import PrometheusClient
from controller.policy.constraints.safety import find_permanent_blocker
from controller.state.client import StateStore
from controller.state.control_state import read_control_states
from controller.state.diagnostics import check_redis
from controller.state.policy_layers import PolicyLayers
from controller.targets.base import Target, TargetError
from controller.targets.flink.doctor import check_rest_api
from controller.targets.kubernetes.permissions import check_permissions
from controller.targets.registry import build_clusters
from schemas.api.check_result import CheckResult
from schemas.config.kafka import KafkaConfig
from schemas.config.policy import Policy
from schemas.config.prometheus import PrometheusConfig
from schemas.config.settings import Settings
from schemas.errors import AutopilotError, InputError
from schemas.messages.snapshot import Snapshot
from schemas.units import format_duration
from streams.kafka.diagnostics import check_ingest, check_kafka
from streams.source_lag.diagnostics import check_delay_signals, check_source_kafka

_COMPONENT_TIMEOUT_SECONDS = 30

type CheckResults = AsyncIterator[CheckResult]


async def run_checks(settings: Settings) -> list[CheckResult]:
    checks_by_component = {"kafka": _check_kafka(settings), "redis": _check_redis(settings)}
    if settings.ingest:
        checks_by_component["ingest"] = _check_ingest(settings)
    if settings.prometheus:
        checks_by_component["prometheus"] = _check_prometheus(settings.prometheus)
    for index, source_kafka in enumerate(settings.source_kafka):
        component = f"source kafka {source_kafka.bootstrap_servers}"
        if component in checks_by_component:  # The same brokers with other credentials.
            component += f" ({index})"
        checks = check_source_kafka(source_kafka, component)
        checks_by_component[component] = _iterate_in_thread(checks)
    for name, cluster in build_clusters(settings).items():
        checks_by_component[f"cluster {name}"] = _check_cluster(settings, name, cluster.target)
    result_lists = await asyncio.gather(
        *(_collect_results(*item) for item in checks_by_component.items())
    )
    results = [*result_list for result_list in result_lists]
    if not (settings.cluster_names or settings.kafka):
        detail = "no cluster is configured; pass --config FILE or --flink URL"
        results.append(CheckResult("settings", "failed", detail))
    return results


async def _collect_results(component: str, checks: CheckResults) -> list[CheckResult]:
    """Stop at the first error, as the component's remaining checks would only repeat it."""
    results = []
    try:
        async with asyncio.timeout(_COMPONENT_TIMEOUT_SECONDS):
            async for result in checks:
                results.append(result)
    except AutopilotError as error:
        results.append(CheckResult(component, "failed", str(error)))
    except TimeoutError:
        detail = (
            f"timed out after {format_duration(_COMPONENT_TIMEOUT_SECONDS)}; "
            "check the server's load and the network"
        )
        results.append(CheckResult(component, "failed", detail))
    return results


async def _iterate_in_thread(checks: Iterator[CheckResult]) -> CheckResults:
    while result := await asyncio.to_thread(next, checks, None):
        yield result


async def _check_kafka(settings: Settings) -> CheckResults:
    if not settings.kafka:
        yield CheckResult("kafka", "ok", "not configured; an embedded broker is used")
        return
    async for result in _iterate_in_thread(check_kafka(settings.kafka, settings.ingest)):
        yield result


async def _check_ingest(settings: Settings) -> CheckResults:
    assert settings.ingest
    if not (ingest_kafka := settings.ingest.kafka or settings.kafka):
        raise InputError("no Kafka is configured for its topics; set `kafka` or `ingest.kafka`")
    kafka = settings.kafka or KafkaConfig(bootstrap_servers=ingest_kafka.bootstrap_servers)
    async for result in _iterate_in_thread(check_ingest(settings.ingest, kafka)):
        yield result


async def _check_redis(settings: Settings) -> CheckResults:
    if not settings.redis:
        detail = f"not configured; an embedded {find_redis_executable()} is used"
        yield CheckResult("redis", "ok", detail)
        return
    async for result in check_redis(settings.redis):
        yield result


async def _check_prometheus(config: PrometheusConfig) -> CheckResults:
    metric = f"flink_{names.TASK_PREFIX}{names.RECORDS_OUT}"
    async with PrometheusClient(config, timeout_seconds=10) as client:
        if await client.query(f"count({metric})"):
            yield CheckResult("prometheus", "ok", "reachable, and has Flink's metrics")
        else:
            detail = (
                f"reachable, but has no {metric}; "
                "add Flink's Prometheus reporter as a scrape target"
            )
            yield CheckResult("prometheus", "warning", detail)


async def _check_cluster(settings: Settings, name: str, target: Target) -> CheckResults:
    component, kubernetes = f"cluster {name}", settings.kubernetes
    if kubernetes and name not in kubernetes.namespaces:
        kubernetes = None
    applies_changes = settings.defaults.applies_changes
    async with aclosing(target):
        try:
            snapshots = await target.read_snapshots(metrics=False)
        except TargetError as error:
            yield CheckResult(component, "failed", str(error))
            if kubernetes:  # The error names only the first missing permission.
                with suppress(TargetError):
                    yield await check_permissions(kubernetes, name, applies_changes=applies_changes)
            return
        annotations = await target.get_annotations()
        lag_results = await _collect_results(f"{component} delay", _check_lag(settings, target))
    yield CheckResult(component, "ok", f"reachable; active jobs: {len(snapshots)}")
    overrides = await _read_runtime_overrides(settings, [snapshot.job for snapshot in snapshots])
    managed_snapshots = []
    for snapshot in snapshots:
        job = snapshot.job
        layers = PolicyLayers(settings, job, annotations.get(job, {}), overrides.get(job, {}))
        try:
            policy = layers.resolve_policy()
        except InputError as error:
            detail = f"invalid annotation or runtime override: {error}"
            yield CheckResult(f"job {job}", "failed", detail)
            continue
        if policy.applies_changes:
            managed_snapshots.append(snapshot)
        yield _check_job(snapshot, policy)
    for result in lag_results:
        yield result
    applies_changes |= bool(managed_snapshots)
    if kubernetes:
        yield await check_permissions(
            kubernetes, name, managed_snapshots, applies_changes=applies_changes
        )
    for cluster in settings.flink:
        if cluster.label == name:
            async for result in check_rest_api(cluster, is_write_required=applies_changes):
                yield result


async def _check_lag(settings: Settings, target: Target) -> CheckResults:
    snapshots = [snapshot for snapshot in await target.read_snapshots() if snapshot.running_since]
    async for result in check_delay_signals(settings, target, snapshots):
        yield result


async def _read_runtime_overrides(
    settings: Settings, jobs: list[str]
) -> dict[str, dict[str, object]]:
    """An override can change a job's mode. Errors are ignored: `_check_redis` reports them."""
    if settings.redis and jobs:
        with suppress(AutopilotError):
            async with aclosing(StateStore(settings.redis)) as store:
                return {
                    state.job: state.runtime_override.policy
                    for state in await read_control_states(store, jobs)
                    if state.runtime_override
                }
    return {}


def _check_job(snapshot: Snapshot, policy: Policy) -> CheckResult:
    check, checkpoints = f"job {snapshot.job}", snapshot.checkpoint_health
    if policy.mode == "off":
        return CheckResult(check, "ok", "mode is off")
    if blocker := find_permanent_blocker(snapshot, policy):
        return CheckResult(check, "failed" if policy.applies_changes else "warning", blocker.reason)
    if snapshot.status != "RUNNING":
        detail = f"status is {snapshot.status}; see the job's exceptions in Flink"
    elif checkpoints and checkpoints.failures_in_a_row:
        detail = (
            f"the last {checkpoints.failures_in_a_row} checkpoints failed; "
            "see the checkpoint history in Flink"
        )
    elif snapshot.checkpoints == "unaligned" and not policy.allow_unaligned_rescale:
        detail = "unaligned checkpoints block rescaling; set allow_unaligned_rescale"
    else:
        detail = f"the scheduler and checkpoints allow changes; mode is {policy.mode}"
        return CheckResult(check, "ok", detail)
    return CheckResult(check, "warning", detail)
