import uuid

import pytest

from controller.targets.base import UnschedulableError
from tests.controller.targets.kubernetes.helpers import LARGER_MEMORY, build_allocations
from tests.support.kubernetes import FLINK_API_GROUP, build_application_spec


@pytest.fixture
def create_object(kubernetes, namespace):
    def create_object(kind, spec, status=None):
        body = {"apiVersion": "v1", "kind": kind, "metadata": {"name": "team"}, "spec": spec}
        kubernetes.apply(body, namespace)
        if status:
            path = f"/api/v1/namespaces/{namespace}/{kind.lower()}s/team/status"
            kubernetes.patch_object(path, {"status": status})

    return create_object


@pytest.fixture
def create_node(kubernetes):
    """Nodes are cluster-wide, and every other test's resize must fit too."""
    pool, paths = uuid.uuid4().hex, []

    def create_node(cpu, memory, *, is_in_pool=True):
        name, labels = uuid.uuid4().hex, {"pool": pool} if is_in_pool else {}
        node = {
            "metadata": {"name": name, "labels": labels},
            "status": {"allocatable": {"cpu": cpu, "memory": memory}},
        }
        kubernetes.request_json("/api/v1/nodes", "POST", json=node)
        paths.append(f"/api/v1/nodes/{name}")
        return {"spec": {"nodeSelector": labels}}

    yield create_node
    for path in reversed(paths):
        kubernetes.request_json(path, "DELETE")


async def resize_job(target, resources=LARGER_MEMORY, parallelism=1):
    allocation, _ = await build_allocations(target, parallelism, resources)
    await target.apply_allocation("orders", allocation)


@pytest.mark.parametrize(
    ("rule", "expected_message"),
    [
        ({"type": "Container", "max": {"memory": "4Gi"}}, "LimitRange team allows at most 4Gi"),
        ({"type": "Pod", "max": {"memory": "4Gi"}}, "TaskManager would have a memory limit of 5"),
        ({"type": "Container", "min": {"memory": "3Gi"}}, "requires at least 3Gi"),
    ],
)
async def test_resize_outside_a_limit_range_is_not_started(
    create_resource, create_object, target, rule, expected_message
):
    spec = build_application_spec({"kubernetes.taskmanager.memory.limit-factor": "2"})
    orders = create_resource(spec)
    create_object("LimitRange", {"limits": [rule]})
    with pytest.raises(UnschedulableError, match=expected_message):
        await resize_job(target)
    assert orders.spec == spec


async def test_quota_counts_what_the_jobs_own_pods_release(create_resource, create_object, target):
    orders = create_resource()
    # Other pods use 1000Mi, which leaves exactly the JobManager's 1600Mi and 2560Mi.
    hard_limits = {"requests.memory": "5160Mi", "pods": "2"}
    used_amounts = {"requests.memory": f"{1000 + 1600 + 1728}Mi", "pods": "2"}
    create_object("ResourceQuota", {"hard": hard_limits}, {"used": used_amounts})

    with pytest.raises(UnschedulableError, match=r"of requests\.memory, and ResourceQuota team"):
        await resize_job(target, {"task_manager": {"memory": "2561m"}})
    with pytest.raises(UnschedulableError, match="need 3 of pods"):
        await resize_job(target, {"slots_per_task_manager": 1}, parallelism=2)
    await resize_job(target)
    assert orders.spec["taskManager"]["resource"]["memory"] == "2560m"


async def test_resize_must_fit_on_one_selected_node(create_resource, create_target, create_node):
    create_node("64", "256Gi", is_in_pool=False)
    create_node("1", "8Gi")
    orders = create_resource(build_application_spec(podTemplate=create_node("8", "2Gi")))
    with pytest.raises(UnschedulableError, match="no node can allocate"):
        await resize_job(await create_target())
    await resize_job(await create_target(check_nodes=False))
    assert orders.spec["taskManager"]["resource"]["memory"] == "2560m"


async def test_role_without_the_optional_permissions_still_changes_jobs(
    create_resource, create_object, create_target, kubernetes, namespace
):
    orders = create_resource()
    create_object("LimitRange", {"limits": [{"type": "Pod", "max": {"memory": "2Gi"}}]})
    metadata = {"name": "autopilot"}
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": metadata}
    rule = {
        "apiGroups": [FLINK_API_GROUP],
        "resources": ["flinkdeployments", "flinksessionjobs"],
        "verbs": ["list", "patch"],
    }
    binding = {
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role"} | metadata,
        "subjects": [{"kind": "ServiceAccount", "namespace": namespace} | metadata],
    }
    for body in (
        rbac | {"kind": "Role", "rules": [rule]},
        rbac | {"kind": "RoleBinding"} | binding,
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata},
    ):
        kubernetes.apply(body, namespace)
    user = {"token": kubernetes.create_token(namespace, "autopilot")}
    target = await create_target(kubeconfig=kubernetes.write_kubeconfig(user))
    allocation, previous_allocation = await build_allocations(target, 1, LARGER_MEMORY)

    await target.apply_allocation("orders", allocation)
    assert orders.spec["taskManager"]["resource"]["memory"] == "2560m"
    await target.roll_back_allocation("orders", previous_allocation)
    assert orders.spec["taskManager"]["resource"]["memory"] == "1728m"
