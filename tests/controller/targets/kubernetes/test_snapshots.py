import asyncio

import pytest

from controller.policy.constraints.safety import find_permanent_blocker
from controller.targets.base import TargetError
from deploy.local import find_free_port
from schemas.config.policy import Policy
from schemas.messages.snapshot import parse_snapshot
from schemas.units import MIB
from tests.support.kubernetes import (
    OVERRIDES_OPTION,
    build_application_spec,
    build_session_cluster_spec,
    build_session_job_spec,
)


async def read_snapshot(target, job="orders"):
    return await target.read_snapshot(job, metrics=False)


async def test_both_resource_kinds_are_selected_by_label_and_name_their_jobs(
    create_resource, create_target, idle_job
):
    metadata = {"labels": {"tuned": "true"}}
    create_resource(**metadata)
    create_resource(name="unlabelled")
    create_resource(build_session_cluster_spec(), "pool", job=None)
    create_resource(build_session_job_spec(), "reports", kind="FlinkSessionJob", **metadata)
    target = await create_target(labels={"tuned": True})

    orders, reports = sorted(await target.read_snapshots(), key=lambda snapshot: snapshot.job)

    assert (orders.job, reports.job, orders.job_id) == ("orders", "reports", idle_job.id)
    assert orders.status == "RUNNING" and len(orders.operators) == 3
    assert orders.control.model_dump() == {
        "rescale": "in_place",
        "resize": True,
        "shared": False,
        "stateless": False,
        "obstacle": None,
    }
    assert (reports.control.shared, reports.control.resize) == (True, False)
    assert reports.resources == orders.resources
    assert orders.resources.task_manager.cpu == 2
    assert orders.resources.task_manager.memory == 1728 * MIB
    assert orders.free_slots is None
    assert await read_snapshot(target, "unlabelled") is None
    assert await read_snapshot(target, "orders,metadata.name=x") is None


async def test_job_names_include_the_namespace_when_there_are_several(
    create_resource, create_target, namespace
):
    create_resource()
    target = await create_target(namespaces=[namespace, "other"])
    assert [snapshot.job for snapshot in await target.read_snapshots(metrics=False)] == [
        f"{namespace}/orders"
    ]
    assert await read_snapshot(target, f"{namespace}/orders")


@pytest.mark.parametrize(
    "spec",
    [
        build_application_spec(mode="standalone"),
        build_application_spec(flinkVersion="v1_17"),
        build_application_spec({"jobmanager": {"scheduler": "Default"}}),
        build_application_spec({"kubernetes.operator.job.upgrade.inplace-scaling.enabled": False}),
    ],
)
async def test_rescale_mode_is_restart_without_in_place_support(create_resource, target, spec):
    create_resource(spec)
    assert (await read_snapshot(target)).control.rescale == "restart"


@pytest.mark.parametrize("job", [{"parallelism": 1}, {"upgradeMode": "stateless"}])
async def test_stateless_upgrade_mode_blocks_changes_unless_state_loss_is_allowed(
    create_resource, target, job
):
    create_resource(build_application_spec(job=job))
    snapshot = await read_snapshot(target)
    assert "upgradeMode is stateless" in find_permanent_blocker(snapshot, Policy()).reason
    assert find_permanent_blocker(snapshot, Policy(allow_state_loss=True)) is None


@pytest.mark.parametrize(
    ("config", "expected_code"),
    [
        ({"job.autoscaler.enabled": True}, "other_autoscaler"),
        (
            {"job": {"autoscaler": {"enabled": "True", "scaling.enabled": "false"}}},
            "other_autoscaler",
        ),
        ({"kubernetes.operator.job.autoscaler.enabled": "true"}, "other_autoscaler"),
        ({"scheduler-mode": "reactive"}, "reactive_mode"),
        ({OVERRIDES_OPTION: "four each"}, "bad_spec"),
        ({"taskmanager.numberOfTaskSlots": "many"}, "bad_spec"),
    ],
)
async def test_spec_options_produce_blockers(create_resource, target, config, expected_code):
    create_resource(build_application_spec(config))
    assert (await read_snapshot(target)).control.blocker.code == expected_code


async def test_resource_status_produces_blockers(create_resource, target):
    orders = create_resource()
    orders.patch_object({"spec": {"job": {"parallelism": 2}}})
    assert (await read_snapshot(target)).control.blocker.code == "upgrading"
    orders.report_stable()
    orders.report_status(error='{"type": "Exception", "message": "no bucket"}')
    assert "no bucket" in (await read_snapshot(target)).control.blocker.reason
    orders.patch_object({"spec": {"job": {"state": "suspended"}}})
    snapshot = await read_snapshot(target)
    assert (snapshot.status, snapshot.control.blocker.code) == ("SUSPENDED", "suspended")


async def test_duplicate_names_block_the_job(create_resource, target):
    create_resource()
    create_resource(build_session_job_spec(), kind="FlinkSessionJob")
    (snapshot,) = await target.read_snapshots(metrics=False)
    assert snapshot.control.blocker.code == "namesake"


async def test_session_job_without_an_existing_cluster_is_not_requested_from_flink(
    create_resource, create_target, flink
):
    create_resource(build_session_job_spec("jobs/../"), kind="FlinkSessionJob")
    snapshot = await read_snapshot(await create_target(flink_url=flink.url + "/{name}"))
    assert (snapshot.status, snapshot.operators) == ("RECONCILING", [])


async def test_snapshot_during_an_upgrade_is_restarting_with_the_last_allocation(
    create_resource, target
):
    orders = create_resource()
    running_snapshot = await read_snapshot(target)
    orders.report_upgrading()
    orders.report_status(jobStatus={"jobId": "0" * 32})
    upgrade_snapshot = parse_snapshot((await read_snapshot(target)).model_dump_json())
    assert (upgrade_snapshot.status, upgrade_snapshot.running_since) == ("RESTARTING", None)
    assert (upgrade_snapshot.parallelism, upgrade_snapshot.resources) == (
        running_snapshot.parallelism,
        running_snapshot.resources,
    )


async def test_unreachable_job_is_an_error_unless_the_operator_reports_an_upgrade(
    create_resource, create_target
):
    orders = create_resource()
    target = await create_target(flink_url=f"http://127.0.0.1:{find_free_port()}")
    with pytest.raises(TargetError, match=r"orders: Cannot reach Flink.*kubernetes\.rest"):
        await target.read_snapshots()
    orders.report_upgrading()
    (snapshot,) = await target.read_snapshots()
    assert (snapshot.status, snapshot.resources.job_manager.memory) == ("RESTARTING", 1600 * MIB)


async def test_oom_killed_task_manager_containers_are_counted_once(
    create_resource, target, kubernetes, namespace
):
    create_resource()
    pods_path = f"/api/v1/namespaces/{namespace}/pods"

    def terminate_container(
        pod_name,
        second,
        state_field="state",
        reason="OOMKilled",
        container="flink-main-container",
        **extra_labels,
    ):
        labels = {"app": "orders", "component": "taskmanager", "type": "flink-native-kubernetes"}
        body = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": pod_name, "labels": labels | extra_labels},
            "spec": {"containers": [{"name": container, "image": "flink"}]},
        }
        termination = {
            "reason": reason,
            "exitCode": 137,
            "finishedAt": f"2027-01-01T00:00:{second}Z",
        }
        status = {
            "containerStatuses": [{"name": container, state_field: {"terminated": termination}}]
        }
        stored_pod = kubernetes.apply(body, namespace)
        kubernetes.request_json(
            f"{pods_path}/{pod_name}/status", "PUT", json=stored_pod | {"status": status}
        )

    async def read_oom_count():
        return (await target.read_snapshots(metrics=False))[0].oom_count

    terminate_container("other-job", 10, app="payments")
    terminate_container("sidecar", 10, container="log-shipper")
    terminate_container("crash", 10, reason="Error")
    assert await read_oom_count() == 0
    terminate_container("tm", 10)
    assert await read_oom_count() == 1
    terminate_container("tm", 10, "lastState")
    assert await read_oom_count() == 1
    terminate_container("tm", 20, "lastState")
    assert await read_oom_count() == 2
    kubernetes.request_json(f"{pods_path}/tm", "DELETE")
    assert await read_oom_count() == 2

    # Flink deletes a terminated pod at once, so only the watch sees this one.
    terminate_container("deleted", 30)
    kubernetes.request_json(f"{pods_path}/deleted", "DELETE")
    async with asyncio.timeout(10):
        while await read_oom_count() == 2:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
    assert await read_oom_count() == 3


async def test_operator_wide_autoscaler_is_detected_by_its_config_map(
    create_resource, create_target, kubernetes, namespace
):
    create_resource()
    config_map = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "autoscaler-orders"},
    }
    kubernetes.apply(config_map | {"data": {"collectedMetrics": "H4sI"}}, namespace)
    assert (await read_snapshot(await create_target())).control.blocker.code == "other_autoscaler"
    kubernetes.apply(config_map, namespace)
    assert (await read_snapshot(await create_target())).control.blocker is None


async def test_session_job_inherits_the_autoscaler_option_of_its_cluster(create_resource, target):
    cluster_spec = build_session_cluster_spec()
    cluster_spec["flinkConfiguration"]["job.autoscaler.enabled"] = "true"
    create_resource(cluster_spec, "pool", job=None)
    create_resource(build_session_job_spec(), kind="FlinkSessionJob")
    assert (await read_snapshot(target)).control.blocker.code == "other_autoscaler"


async def test_invalid_policy_annotation_blocks_only_its_job(create_resource, target):
    create_resource().set_annotation("policy", "mode: autopilot\nmax-delay: 2 min")
    invalid_resource = create_resource(name="typo")
    invalid_resource.set_annotation("policy", "mode: autopilot\nmax_dealy: 2m")

    blockers = {
        snapshot.job: snapshot.control.blocker
        for snapshot in await target.read_snapshots(metrics=False)
    }

    assert await target.get_annotations() == {"orders": {"mode": "autopilot", "max_delay": "2m"}}
    assert blockers["orders"] is None
    assert "did you mean max_delay?" in blockers["typo"].reason
    invalid_resource.set_annotation("policy", None)
    assert (await read_snapshot(target, "typo")).control.blocker is None
