"""Races between a checkpoint and a redeployment, which real servers cannot produce on demand."""

import json
from types import SimpleNamespace

import pytest

from controller.targets.flink.responses import Job
from controller.targets.kubernetes.flink_job import FlinkJob
from controller.targets.kubernetes.resource import FlinkResource
from controller.targets.kubernetes.restore_point import RestorePoint
from controller.targets.kubernetes.state_guard import RestoreMethod, StateGuard


def build_resource(deployed_state="running", **job_status):
    deployed_spec = json.dumps({"spec": {"job": {"state": deployed_state}}})
    status = {
        "jobStatus": {"jobId": "job", **job_status},
        "reconciliationStatus": {"lastReconciledSpec": deployed_spec},
    }
    spec = {"job": {"upgradeMode": "last-state"}}
    return FlinkResource("flinkdeployments", {"spec": spec, "status": status})


def build_flink_job(state, checkpoint_id, seconds_in_state=0):
    checkpoint = checkpoint_id and SimpleNamespace(
        id=checkpoint_id, external_path=f"chk-{checkpoint_id}"
    )
    details = Job("job", state, 1000 * seconds_in_state, {state: 0}, [], start_time=0)
    return FlinkJob(details, SimpleNamespace(completed=checkpoint, restored=None))


def observe_job(guard, resource, flink_job):
    guard = guard.with_observation(resource, flink_job)
    return guard, guard.select_method(resource, flink_job, has_high_availability=False)


@pytest.fixture
def cancelling_guard():
    guard = StateGuard(restore_point=RestorePoint(outdated_path="last-month"))
    guard, method = observe_job(guard, build_resource(), build_flink_job("RESTARTING", 7))
    assert method is RestoreMethod.CANCEL
    return guard.with_method(method, build_resource(), now=1)


def test_restarting_job_without_ha_is_restored_from_its_final_checkpoint(cancelling_guard):
    assert cancelling_guard.values["job.state"] == "suspended"
    suspended_resource = build_resource("suspended", upgradeSavepointPath="chk-8")
    guard = cancelling_guard
    for resource, flink_job, expected_method in (
        (build_resource(), build_flink_job("RUNNING", 8), RestoreMethod.CANCEL),
        (suspended_resource, build_flink_job("CANCELED", 8), RestoreMethod.CANCEL),
        (suspended_resource, build_flink_job("CANCELED", 9, 11), RestoreMethod.EXPLICIT),
    ):
        guard, method = observe_job(guard, resource, flink_job)
        assert method is expected_method

    values = guard.with_method(method, suspended_resource, now=2).values
    assert values["job.initialSavepointPath"] == "chk-9" and "job.state" not in values


@pytest.mark.parametrize(("operator_path", "expected_path"), [("chk-8", "chk-8"), (None, "chk-7")])
def test_cancelled_job_without_statistics_is_restored_from_the_latest_known_checkpoint(
    cancelling_guard, operator_path, expected_path
):
    old_savepoint = {"triggerType": "UPGRADE", "location": "last-month"}
    resource = build_resource(
        "suspended",
        upgradeSavepointPath=operator_path,
        savepointInfo={"lastSavepoint": old_savepoint},
    )
    guard, method = observe_job(cancelling_guard, resource, build_flink_job("CANCELED", None, 11))
    assert (method, guard.restore_point.path) == (RestoreMethod.EXPLICIT, expected_path)


@pytest.mark.parametrize("is_in_place", [False, True])
def test_savepoint_directory_is_added_only_if_the_job_is_redeployed_anyway(is_in_place):
    options = {"execution.checkpointing.dir": "s3://state/"}
    guard = StateGuard(restore_point=RestorePoint()).with_method(
        RestoreMethod.UPGRADE, build_resource(), 1, options, is_in_place=is_in_place
    )
    directory = guard.values.get("flinkConfiguration.state.savepoints.dir")
    assert (guard.values.get("job.upgradeMode"), directory) == (
        (None, None) if is_in_place else ("savepoint", "s3://state/savepoints")
    )
