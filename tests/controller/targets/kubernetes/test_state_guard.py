"""The operator's status is written by hand here, to reach each state of a failed upgrade."""

import json

import pytest

from controller.targets.base import (
    RequestRejectedError,
    RequestSupersededError,
    TargetError,
)
from controller.targets.kubernetes import job_change
from deploy.local import find_free_port
from tests.controller.targets.kubernetes.helpers import (
    GUARD_OPTIONS,
    LARGER_MEMORY,
    ROLLBACK_OPTION,
    build_allocations,
    list_events,
    read_guard,
)
from tests.support.kubernetes import OVERRIDES_OPTION, build_application_spec

HA_OPTIONS = {"high-availability.type": "kubernetes"}
SAVEPOINT_PATH = "s3://savepoints/new"
UNKNOWN_JOB_ID = "1" * 32


def report_deployed(resource, job_state="CREATED", **job_status):
    """Report the current spec as deployed, but not yet as stable."""
    body = resource.read_object()
    resource.report_status(
        observedGeneration=body["metadata"]["generation"],
        lifecycleState="FAILED" if job_state == "FAILED" else "DEPLOYED",
        jobStatus={"state": job_state, **job_status},
        reconciliationStatus={"lastReconciledSpec": json.dumps({"spec": body["spec"]})},
    )


@pytest.fixture
def start_stuck_resize(create_resource, target):
    async def start_stuck_resize(job_state="CREATED", **job_fields):
        """Return a resource whose new job has not started, and its allocations."""
        job = {"upgradeMode": "savepoint", **job_fields}
        orders = create_resource(build_application_spec(HA_OPTIONS, job=job))
        allocation, previous_allocation = await build_allocations(target, 1, LARGER_MEMORY)
        await target.apply_allocation("orders", allocation)
        report_deployed(
            orders, job_state, jobId=UNKNOWN_JOB_ID, upgradeSavepointPath=SAVEPOINT_PATH
        )
        return orders, allocation, previous_allocation

    return start_stuck_resize


async def test_guard_is_written_with_the_change_and_removed_on_confirmation(
    create_resource, target, idle_job
):
    orders = create_resource(build_application_spec({ROLLBACK_OPTION: True}))
    allocation, _ = await build_allocations(target, 1, {"task_manager": {"cpu": 3}})

    await target.apply_allocation("orders", allocation)

    assert GUARD_OPTIONS.items() <= orders.spec["flinkConfiguration"].items()
    assert f"{idle_job.id}/chk-" in read_guard(orders)["restore_point"]["path"]
    # The operator has not observed the job yet, and still shows an error from its start.
    report_deployed(orders, "RECONCILING")
    orders.report_status(error="Job Not Found", jobManagerDeploymentStatus="DEPLOYED_NOT_READY")
    assert await target.advance_change("orders", allocation)
    assert orders.spec == build_application_spec(
        {ROLLBACK_OPTION: True, OVERRIDES_OPTION: orders.overrides},
        taskManager={"resource": {"cpu": 3, "memory": "1728m"}},
    )
    assert read_guard(orders) is None


@pytest.mark.parametrize("resources", [LARGER_MEMORY, None])
async def test_last_state_job_is_in_savepoint_mode_during_a_change(
    create_resource, target, resources
):
    spec = build_application_spec(job={"upgradeMode": "last-state"})
    orders = create_resource(spec)
    allocation, previous_allocation = await build_allocations(target, 2, resources)
    await target.apply_allocation("orders", allocation)
    assert orders.spec["job"]["upgradeMode"] == "savepoint"

    await target.roll_back_allocation("orders", previous_allocation)
    orders.report_stable()
    assert await target.advance_change("orders", previous_allocation)
    assert orders.spec == spec


async def test_last_state_job_returns_to_its_mode_if_the_savepoint_fails(create_resource, target):
    orders = create_resource(build_application_spec(job={"upgradeMode": "last-state"}))
    allocation, _ = await build_allocations(target, 1, LARGER_MEMORY)
    await target.apply_allocation("orders", allocation)
    orders.report_status(error='{"message": "Savepoint Error"}')
    assert not await target.advance_change("orders", allocation)
    assert orders.spec["job"] == {"upgradeMode": "last-state"}


@pytest.mark.parametrize("job_state", ["CREATED", "RECONCILING", "FAILED"])
async def test_job_that_never_started_is_rolled_back_from_the_savepoint(
    start_stuck_resize, create_target, job_state, kubernetes, namespace
):
    orders, _, previous_allocation = await start_stuck_resize(job_state)
    new_target = await create_target()

    await new_target.roll_back_allocation("orders", previous_allocation)
    spec = orders.spec
    await new_target.roll_back_allocation("orders", previous_allocation)

    assert orders.spec == spec
    assert spec["taskManager"]["resource"]["memory"] == "1728m"
    assert spec["job"]["initialSavepointPath"] == SAVEPOINT_PATH
    assert spec["job"]["savepointRedeployNonce"]
    (event,) = list_events(kubernetes, namespace)
    assert event["reason"] == "RollbackStarted" and SAVEPOINT_PATH in event["message"]


async def test_savepoint_path_from_an_earlier_upgrade_is_never_restored(
    create_resource, target, idle_job
):
    orders = create_resource(build_application_spec(HA_OPTIONS))
    orders.report_status(jobStatus={"upgradeSavepointPath": "s3://savepoints/last-month"})
    allocation, previous_allocation = await build_allocations(target, 1, LARGER_MEMORY)
    await target.apply_allocation("orders", allocation)
    report_deployed(orders, "FAILED", jobId=UNKNOWN_JOB_ID)
    await target.roll_back_allocation("orders", previous_allocation)
    assert f"{idle_job.id}/chk-" in orders.spec["job"]["initialSavepointPath"]


async def test_job_that_has_run_is_rolled_back_from_ha_metadata(start_stuck_resize, target):
    orders, _, previous_allocation = await start_stuck_resize()
    orders.report_stable()
    orders.report_status(jobStatus={"state": "RESTARTING", "jobId": UNKNOWN_JOB_ID})
    await target.roll_back_allocation("orders", previous_allocation)
    assert orders.spec["job"] == {"upgradeMode": "last-state"}


async def test_own_nonce_of_the_spec_is_restored_before_the_job_resumes(start_stuck_resize, target):
    own_fields = {"savepointRedeployNonce": 3, "initialSavepointPath": "s3://savepoints/last-year"}
    orders, _, previous_allocation = await start_stuck_resize(**own_fields)

    await target.roll_back_allocation("orders", previous_allocation)
    assert not await target.advance_change("orders", previous_allocation)
    job = orders.spec["job"]
    assert (job["state"], job["initialSavepointPath"]) == ("suspended", SAVEPOINT_PATH)
    assert job["savepointRedeployNonce"] != 3

    report_deployed(orders, "FINISHED")
    assert not await target.advance_change("orders", previous_allocation)
    assert orders.spec["job"] == {
        "upgradeMode": "savepoint",
        "savepointRedeployNonce": 3,
        "initialSavepointPath": SAVEPOINT_PATH,
    }


async def test_redeployment_by_another_client_supersedes_the_change(start_stuck_resize, target):
    orders, allocation, _ = await start_stuck_resize()
    orders.patch_object({"spec": {"job": {"savepointRedeployNonce": 1}}})
    with pytest.raises(RequestSupersededError):
        await target.advance_change("orders", allocation)


async def test_upgrade_that_waits_for_a_stuck_job_is_restored_explicitly(
    start_stuck_resize, target, monkeypatch
):
    monkeypatch.setattr(job_change, "_UPGRADE_START_TIMEOUT_SECONDS", 0)
    orders, allocation, _ = await start_stuck_resize()
    orders.patch_object({"spec": {"taskManager": {"resource": {"memory": "2g"}}}})
    with pytest.raises(RequestSupersededError):
        await target.advance_change("orders", allocation)

    await target.release_abandoned_guard("orders")

    assert orders.spec["job"]["initialSavepointPath"] == SAVEPOINT_PATH
    assert orders.spec["taskManager"]["resource"]["memory"] == "2g"


async def test_state_is_restored_after_another_client_replaces_the_resource(
    start_stuck_resize, target
):
    orders, allocation, previous_allocation = await start_stuck_resize()
    assert not await target.advance_change("orders", allocation)
    orders.replace_with_manifest("flux")
    await target.roll_back_allocation("orders", previous_allocation)
    spec = orders.spec
    assert spec["job"]["initialSavepointPath"] == SAVEPOINT_PATH

    report_deployed(orders)
    await target.roll_back_allocation("orders", previous_allocation)
    assert orders.spec == spec, "a new nonce would delete the JobManager that is starting"


async def test_edit_after_a_failed_rollback_is_deployed_from_the_savepoint(
    start_stuck_resize, target, monkeypatch
):
    monkeypatch.setattr(job_change, "_UPGRADE_START_TIMEOUT_SECONDS", 0)
    orders, _, previous_allocation = await start_stuck_resize()
    await target.roll_back_allocation("orders", previous_allocation)
    report_deployed(orders)
    nonces = [orders.spec["job"]["savepointRedeployNonce"]]
    orders.patch_object({"spec": {"image": "orders:fixed"}})

    for _ in range(2):
        await target.release_abandoned_guard("orders")
        nonces.append(orders.spec["job"]["savepointRedeployNonce"])

    assert nonces[0] != nonces[1] == nonces[2]
    assert orders.spec["job"]["initialSavepointPath"] == SAVEPOINT_PATH


async def test_outdated_path_that_a_sync_writes_back_is_not_recorded(start_stuck_resize, target):
    outdated_path = "s3://savepoints/last-year"
    orders, _, previous_allocation = await start_stuck_resize(
        savepointRedeployNonce=3, initialSavepointPath=outdated_path
    )
    await target.roll_back_allocation("orders", previous_allocation)
    orders.apply_manifest("argocd-controller")
    report_deployed(orders, upgradeSavepointPath=outdated_path)
    await target.advance_change("orders", previous_allocation)
    assert read_guard(orders)["restore_point"]["path"] == SAVEPOINT_PATH


async def test_savepoint_that_the_operator_forgets_is_restored_explicitly(create_resource, target):
    orders = create_resource(build_application_spec(HA_OPTIONS))
    allocation, _ = await build_allocations(target, 1, LARGER_MEMORY)
    await target.apply_allocation("orders", allocation)
    old_status = orders.read_object()["status"]
    orders.report_upgrading()
    orders.report_status(jobStatus={"upgradeSavepointPath": SAVEPOINT_PATH})
    upgrading_object = orders.read_object()
    assert not await target.advance_change("orders", allocation)
    assert orders.read_object() == upgrading_object, "a write would conflict with the operator's"

    orders.report_status(**old_status)
    orders.report_status(
        jobManagerDeploymentStatus="MISSING",
        jobStatus={"state": "RECONCILING", "upgradeSavepointPath": None},
        error='{"message": "JobManager deployment is missing. Manual restore required."}',
    )
    assert not await target.advance_change("orders", allocation)
    spec = orders.spec
    assert not await target.advance_change("orders", allocation)

    assert orders.spec == spec and spec["job"]["initialSavepointPath"] == SAVEPOINT_PATH
    assert spec["taskManager"]["resource"]["memory"] == "2560m"


async def test_rollback_waits_for_the_operators_own_rollback(
    create_resource, create_target, target
):
    orders = create_resource(build_application_spec(HA_OPTIONS))
    allocation, previous_allocation = await build_allocations(target, 1, LARGER_MEMORY)
    await target.apply_allocation("orders", allocation)
    report_deployed(orders, "RECONCILING")
    disconnected_target = await create_target(flink_url=f"http://127.0.0.1:{find_free_port()}")

    for state in ("ROLLING_BACK", "ROLLED_BACK"):
        orders.report_status(reconciliationStatus={"state": state})
        with pytest.raises(TargetError, match="own rollback is still in progress"):
            await disconnected_target.roll_back_allocation("orders", previous_allocation)
    assert orders.spec["taskManager"]["resource"]["memory"] == "2560m"

    await target.roll_back_allocation("orders", previous_allocation)
    assert orders.spec["taskManager"]["resource"]["memory"] == "1728m"


async def test_allocation_that_was_rolled_back_earlier_can_be_rolled_back_again(
    create_resource, target
):
    orders = create_resource()
    _, previous_allocation = await build_allocations(target, 1, LARGER_MEMORY)
    allocation = previous_allocation.model_validate(
        previous_allocation.model_dump() | {"resources": LARGER_MEMORY}
    )
    for _ in range(2):
        await target.apply_allocation("orders", allocation)
        assert orders.spec["taskManager"]["resource"]["memory"] == "2560m"
        report_deployed(orders, "FAILED")
        with pytest.raises(RequestRejectedError, match="has failed"):
            await target.advance_change("orders", allocation)
        await target.roll_back_allocation("orders", previous_allocation)
        orders.report_stable()
        assert await target.advance_change("orders", previous_allocation)
        assert orders.spec == build_application_spec({OVERRIDES_OPTION: orders.overrides})
        orders.report_stable()


async def test_abandoned_guard_is_removed_only_once_the_job_runs(start_stuck_resize, target):
    orders, *_ = await start_stuck_resize()
    await target.release_abandoned_guard("orders")
    assert read_guard(orders)["restore_point"]["path"] == SAVEPOINT_PATH

    orders.patch_object({"spec": {"job": {"upgradeMode": "stateless"}}})
    orders.report_stable()
    await target.release_abandoned_guard("orders")
    assert read_guard(orders) is None
    assert not GUARD_OPTIONS.keys() & orders.spec["flinkConfiguration"].keys()
