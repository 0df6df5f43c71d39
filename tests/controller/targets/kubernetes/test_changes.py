import pytest

from controller.targets.base import RequestRejectedError, RequestSupersededError
from controller.targets.kubernetes.client import KubernetesClient
from controller.targets.kubernetes.spec import format_overrides
from deploy.local import find_free_port
from schemas.config.base import merge_layers
from schemas.messages.allocation import JobAllocation
from tests.controller.targets.kubernetes.helpers import (
    GUARD_OPTIONS,
    LARGER_MEMORY,
    build_allocations,
    wait_for_checkpoint,
    wait_until_confirmed,
)
from tests.support.kubernetes import (
    OVERRIDES_OPTION,
    build_application_spec,
    build_session_cluster_spec,
    build_session_job_spec,
)


async def test_allocation_is_applied_in_one_idempotent_patch(create_resource, target):
    orders = create_resource(
        build_application_spec({"taskmanager": {"memory": {"managed.size": "16m"}}})
    )
    resources = {"slots_per_task_manager": 4, "task_manager": {"cpu": 1.5, "memory": "2GiB"}}
    allocation, _ = await build_allocations(
        target, 3, resources, {"taskmanager.memory.managed.size": "64m"}
    )

    await target.apply_allocation("orders", allocation)
    patched_object = orders.read_object()
    await target.apply_allocation("orders", allocation)

    assert orders.read_object() == patched_object
    assert patched_object["metadata"]["generation"] == 2
    assert patched_object["spec"] == build_application_spec(
        {
            **GUARD_OPTIONS,
            "taskmanager.numberOfTaskSlots": "4",
            "taskmanager": {"memory": {"managed.size": "64m"}},
            OVERRIDES_OPTION: ",".join(
                f"{vertex_id}:3" for vertex_id in sorted(allocation.parallelism)
            ),
        },
        taskManager={"resource": {"cpu": 1.5, "memory": "2048m"}},
    )
    orders.apply_manifest("kubectl")
    assert orders.overrides, "server-side apply by another manager must keep the overrides"


async def test_equivalent_overrides_are_not_rewritten(create_resource, target):
    orders = create_resource()
    allocation, _ = await build_allocations(target, 1, LARGER_MEMORY)
    flow_style_overrides = (
        "{"
        + ", ".join(
            f"{vertex_id}: '1'" for vertex_id in sorted(allocation.parallelism, reverse=True)
        )
        + "}"
    )
    orders.patch_object({"spec": {"flinkConfiguration": {OVERRIDES_OPTION: flow_style_overrides}}})
    orders.report_stable()
    await target.apply_allocation("orders", allocation)
    assert orders.overrides == flow_style_overrides


async def test_concurrent_edit_fails_the_resource_version_precondition(
    create_resource, target, monkeypatch
):
    orders, original_patch_object = create_resource(), KubernetesClient.patch_object
    allocation, _ = await build_allocations(target, 2)

    async def suspend_then_patch(*request):
        orders.patch_object({"spec": {"job": {"state": "suspended"}}})
        return await original_patch_object(*request)

    monkeypatch.setattr(KubernetesClient, "patch_object", suspend_then_patch)
    with pytest.raises(RequestRejectedError, match="suspended"):
        await target.apply_allocation("orders", allocation)
    assert orders.overrides is None


async def test_rescale_is_confirmed_by_another_process(
    create_resource, create_target, target, demo_job
):
    job = demo_job(rate=50, checkpoint_seconds=2)
    orders = create_resource(job=job)
    wait_for_checkpoint(job)
    allocation, _ = await build_allocations(target, 2)
    await target.apply_allocation("orders", allocation)
    other_target = await create_target()
    assert not await other_target.advance_change("orders", allocation)

    orders.reconcile()
    await wait_until_confirmed(other_target, allocation, timeout_seconds=60)

    assert set(job.get_parallelism().values()) == {2}
    # The stand-in redeploys, since the spec does not select the adaptive scheduler.
    orders.report_stable()
    assert (await target.read_snapshot("orders", metrics=False)).control.rescale == "restart"
    for unstable_status in (
        {"observedGeneration": 1},
        {"reconciliationStatus": {"state": "UPGRADING"}},
        {"reconciliationStatus": {"lastReconciledSpec": '{"spec": {}}'}},
        {"jobManagerDeploymentStatus": "DEPLOYING"},
    ):
        orders.report_status(**unstable_status)
        assert not await other_target.advance_change("orders", allocation), unstable_status
        orders.report_stable()
    assert await other_target.advance_change("orders", allocation)


@pytest.mark.slow
async def test_in_place_rescale_triggers_a_checkpoint_and_is_confirmed(
    create_resource, target, demo_job
):
    job = demo_job(rate=50, checkpoint_seconds=3600)
    orders = create_resource(job=job)
    allocation, _ = await build_allocations(target, 2)
    await target.apply_allocation("orders", allocation)

    orders.scale_in_place()
    await wait_until_confirmed(target, allocation, timeout_seconds=120)

    assert set(job.get_parallelism().values()) == {2}


async def test_change_is_not_confirmed_until_flink_reports_the_allocation(create_resource, target):
    orders = create_resource()
    allocation, _ = await build_allocations(target, 1, LARGER_MEMORY)
    await target.apply_allocation("orders", allocation)
    orders.report_stable()
    assert not await target.advance_change("orders", allocation)

    with pytest.raises(RequestRejectedError, match="different parallelism"):
        await target.advance_change("orders", JobAllocation(parallelism={"renamed": 2}))


@pytest.mark.parametrize(
    ("status", "expected_message"),
    [
        ({"error": '{"type": "x.ValidationException", "message": "too small"}'}, "too small"),
        (
            {"observedGeneration": 2, "reconciliationStatus": {"state": "ROLLED_BACK"}},
            "rolled back the spec",
        ),
        ({"observedGeneration": 2, "lifecycleState": "FAILED"}, "has failed"),
    ],
)
async def test_rollback_of_an_undeployed_change_restores_the_exact_spec(
    create_resource, target, status, expected_message
):
    orders = create_resource()
    allocation, previous_allocation = await build_allocations(target, 2, LARGER_MEMORY)
    await target.apply_allocation("orders", allocation)
    orders.report_status(**status)
    with pytest.raises(RequestRejectedError, match=expected_message):
        await target.advance_change("orders", allocation)

    for _ in range(2):
        await target.roll_back_allocation("orders", previous_allocation)
        assert orders.spec == build_application_spec(GUARD_OPTIONS)
    assert not await target.advance_change("orders", previous_allocation)
    orders.report_stable()
    assert await target.advance_change("orders", previous_allocation)
    assert orders.spec == build_application_spec()


async def test_rollback_succeeds_while_flink_is_unreachable(create_resource, create_target, target):
    orders = create_resource()
    allocation, previous_allocation = await build_allocations(
        target, 2, LARGER_MEMORY, {"taskmanager.memory.network.min": "1g"}
    )
    await target.apply_allocation("orders", allocation)
    orders.report_upgrading()
    disconnected_target = await create_target(flink_url=f"http://127.0.0.1:{find_free_port()}")
    assert (await disconnected_target.read_snapshot("orders")).control.blocker is None
    with pytest.raises(RequestRejectedError, match="deploying"):
        await disconnected_target.apply_allocation(
            "orders", allocation.model_copy(update={"options": {}})
        )

    await disconnected_target.roll_back_allocation("orders", previous_allocation)

    assert orders.spec == build_application_spec(
        {OVERRIDES_OPTION: format_overrides(previous_allocation.parallelism), **GUARD_OPTIONS}
    )


async def test_session_job_is_rescaled_but_its_cluster_is_not_resized(create_resource, target):
    session_cluster = create_resource(build_session_cluster_spec(), "pool", job=None)
    orders = create_resource(build_session_job_spec(), kind="FlinkSessionJob")
    with pytest.raises(RequestRejectedError, match="session cluster"):
        await target.apply_allocation(
            "orders", (await build_allocations(target, 1, LARGER_MEMORY))[0]
        )
    allocation, _ = await build_allocations(target, 2)
    await target.apply_allocation("orders", allocation)
    assert orders.overrides == format_overrides(allocation.parallelism)
    assert session_cluster.read_object()["metadata"]["generation"] == 1


async def test_takeover_requires_the_annotation_and_keeps_tuned_values(create_resource, target):
    orders = create_resource(
        build_application_spec({"kubernetes.operator.job.autoscaler.enabled": "true"})
    )
    _, previous_allocation = await build_allocations(target)
    tuned_options = {
        OVERRIDES_OPTION: format_overrides(previous_allocation.parallelism),
        "taskmanager.memory.network.max": "99m",
    }
    deployed_spec = merge_layers(
        orders.spec,
        build_application_spec(tuned_options, taskManager={"resource": {"memory": "900m"}}),
    )
    orders.report_stable(deployed_spec)
    allocation, previous_allocation = await build_allocations(
        target, 1, {"task_manager": {"cpu": 3}}
    )
    with pytest.raises(RequestRejectedError, match="take-over"):
        await target.apply_allocation("orders", allocation)

    orders.set_annotation("take-over", "true")
    await target.apply_allocation("orders", allocation)

    disabled_options = dict.fromkeys(
        ("job.autoscaler.enabled", "kubernetes.operator.job.autoscaler.enabled"), "false"
    )
    takeover_spec = merge_layers(
        deployed_spec, {"flinkConfiguration": disabled_options | GUARD_OPTIONS}
    )
    assert orders.spec == merge_layers(takeover_spec, {"taskManager": {"resource": {"cpu": 3}}})
    await target.roll_back_allocation("orders", previous_allocation)
    assert orders.spec == takeover_spec


async def test_repeated_reverts_block_changes_and_name_the_field_manager(
    create_resource, create_target, target
):
    orders = create_resource()
    allocation, previous_allocation = await build_allocations(
        target, 1, LARGER_MEMORY, {"taskmanager.memory.flink.size": "1g"}
    )
    for _ in range(2):
        await target.apply_allocation("orders", allocation)
        orders.apply_manifest("argocd-controller")
        with pytest.raises(
            RequestRejectedError,
            match=r"argocd-controller.* has overwritten Autopilot's value of taskManager",
        ):
            await target.advance_change("orders", allocation)
        await target.roll_back_allocation("orders", previous_allocation)
        orders.report_stable()
        assert await target.advance_change("orders", previous_allocation)
        assert orders.spec == build_application_spec(
            {OVERRIDES_OPTION: format_overrides(previous_allocation.parallelism)}
        )
        orders.report_stable()

    collector = await create_target()
    blocker = (await collector.read_snapshot("orders", metrics=False)).control.blocker
    assert blocker.code == "reverted" and "argocd-controller" in blocker.reason
    with pytest.raises(RequestRejectedError, match="repeatedly reverts"):
        await target.apply_allocation("orders", allocation)
    orders.set_annotation("last-change", "")
    await target.apply_allocation("orders", allocation)
    assert orders.spec["taskManager"]["resource"]["memory"] == "2560m"


async def test_reverts_are_counted_when_the_whole_resource_is_replaced(create_resource, target):
    orders = create_resource()
    allocation, previous_allocation = await build_allocations(target, 2)
    for _ in range(2):
        await target.apply_allocation("orders", allocation)
        orders.replace_with_manifest("flux")
        await target.roll_back_allocation("orders", previous_allocation)
        orders.report_stable()
        assert await target.advance_change("orders", previous_allocation)
        assert orders.spec == build_application_spec()
    with pytest.raises(RequestRejectedError, match="repeatedly reverts"):
        await target.apply_allocation("orders", allocation)


async def test_last_change_annotation_of_unknown_version_is_not_overwritten(
    create_resource, target
):
    orders = create_resource()
    allocation, _ = await build_allocations(target, 2)
    orders.set_annotation("last-change", '{"version": 2}')
    with pytest.raises(RequestRejectedError, match="last-change"):
        await target.apply_allocation("orders", allocation)


async def test_manual_edit_supersedes_the_change(create_resource, target):
    orders = create_resource()
    allocation, _ = await build_allocations(target, 1, LARGER_MEMORY)
    await target.apply_allocation("orders", allocation)
    orders.patch_object({"spec": {"taskManager": {"resource": {"memory": "8g"}}}}, "kubectl-edit")
    with pytest.raises(RequestSupersededError, match=r"^kubectl-edit has overwritten"):
        await target.advance_change("orders", allocation)
