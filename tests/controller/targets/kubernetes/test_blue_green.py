import pytest

from controller.targets.base import RequestSupersededError
from schemas.config.base import merge_layers
from tests.controller.targets.kubernetes.helpers import build_allocations
from tests.support.kubernetes import FLINK_API_GROUP, build_application_spec

MORE_CPU = {"task_manager": {"cpu": 3}}


@pytest.fixture
def deploy_release(kubernetes, namespace, create_resource):
    def deploy_release(color, state="ACTIVE", **template_fields):
        """Create a child as the operator does, without the parent's labels and annotations."""
        template = merge_layers(build_application_spec(), template_fields)
        parent = kubernetes.apply(
            {
                "apiVersion": f"{FLINK_API_GROUP}/v1beta1",
                "kind": "FlinkBlueGreenDeployment",
                "metadata": {
                    "name": "orders",
                    "labels": {"team": "orders"},
                    "annotations": {"flink-autopilot/policy": "mode: autopilot"},
                },
                "spec": {"template": {"spec": template}},
            },
            namespace,
        )
        collection = f"/apis/{FLINK_API_GROUP}/v1beta1/namespaces/{namespace}"
        kubernetes.patch_object(
            f"{collection}/flinkbluegreendeployments/orders/status",
            {"status": {"blueGreenState": f"{state}_{color.upper()}"}},
        )
        owner = {key: parent[key] for key in ("apiVersion", "kind")}
        owner |= {"name": "orders", "uid": parent["metadata"]["uid"]}
        return create_resource(template, f"orders-{color}", ownerReferences=[owner])

    return deploy_release


async def find_drift(target):
    check = await target.check_drift((await target.read_resources())["orders"])
    return check and check.drift


@pytest.mark.parametrize("labels", ["", "team=orders"])
async def test_job_has_the_parents_name_and_policy_during_a_release(
    deploy_release, create_target, labels
):
    target = await create_target(labels=labels)
    deploy_release("blue")
    (snapshot,) = await target.read_snapshots(metrics=False)
    assert (snapshot.job, snapshot.control.blocker) == ("orders", None)

    deploy_release("green", "TRANSITIONING_TO", taskManager={"resource": {"cpu": 4}})
    (snapshot,) = await target.read_snapshots(metrics=False)
    assert (snapshot.job, snapshot.control.blocker.code) == ("orders", "upgrading")
    assert snapshot.resources.task_manager.cpu == 2
    assert await target.get_annotations() == {"orders": {"mode": "autopilot"}}


@pytest.mark.parametrize("has_new_resources", [False, True])
async def test_allocation_is_kept_unless_the_release_changes_it(
    deploy_release, create_target, target, has_new_resources
):
    blue = deploy_release("blue")
    options = {"taskmanager.memory.network.max": "99m"}
    allocation, _ = await build_allocations(target, 1, MORE_CPU, options)
    await target.apply_allocation("orders", allocation)
    blue.report_stable()
    assert await target.advance_change("orders", allocation)
    assert await find_drift(target) is None

    new_resources = {"taskManager": {"resource": {"cpu": 4}}} if has_new_resources else {}
    green = deploy_release("green", image="orders:2", **new_resources)
    drift = await find_drift(await create_target())

    if has_new_resources:
        assert drift is None
    else:
        assert drift.allocation == allocation and "release" in drift.reason
        await target.apply_allocation("orders", drift.allocation)
        assert green.spec["taskManager"]["resource"]["cpu"] == 3


async def test_release_supersedes_a_change(deploy_release, target):
    deploy_release("blue")
    allocation, _ = await build_allocations(target, 1, MORE_CPU)
    await target.apply_allocation("orders", allocation)
    deploy_release("green", "TRANSITIONING_TO")
    with pytest.raises(RequestSupersededError, match="release"):
        await target.advance_change("orders", allocation)
