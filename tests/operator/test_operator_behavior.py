"""The operator's behavior without Autopilot. The stand-in must pass these as the real one does."""

import pytest

from tests.operator.environment import UNSCHEDULABLE_MEMORY
from tests.operator.managed_job import INITIAL_MEMORY, KEY_COUNT, ROLLBACK_CONFIG, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900), pytest.mark.xdist_group("behavior")]


@pytest.fixture
def job(deploy_job):
    return deploy_job(with_autopilot=False)[0]


def set_memory(job, memory, /, **spec):
    """Patch the TaskManagers' memory, and wait until the operator has started the upgrade."""
    resource = job.patch_spec(taskManager={"resource": {"memory": memory}}, **spec)
    generation = resource["metadata"]["generation"]
    wait_for(lambda: job.read_status()["observedGeneration"] == generation, "the upgrade to start")


def test_invalid_spec_stays_stable_but_unobserved(job):
    resource = job.patch_spec(taskManager={"resource": {"memory": "plenty"}})

    wait_for(lambda: "ValidationException" in job.read_status().get("error", ""), "the error")

    status = job.read_status()
    assert status["observedGeneration"] < resource["metadata"]["generation"]
    assert status["lifecycleState"] == "STABLE"
    set_memory(job, INITIAL_MEMORY)


@pytest.mark.parametrize("is_rollback_enabled", [True, False], ids=["rollback", "spec_change"])
def test_savepoint_is_dropped_while_the_job_waits_for_slots(job, is_rollback_enabled):
    set_memory(job, UNSCHEDULABLE_MEMORY)
    wait_for(job.has_unschedulable_pod, "an unschedulable TaskManager")
    savepoint_path = job.read_status()["jobStatus"]["upgradeSavepointPath"]

    if is_rollback_enabled:
        # Not earlier: a rollback before the JobManager has started keeps the savepoint.
        job.environment.operator.override_config(ROLLBACK_CONFIG)
        wait_for(lambda: job.read_status()["lifecycleState"] == "ROLLED_BACK", "the rollback")
        assert job.read_parallelism() is None
    else:
        set_memory(job, INITIAL_MEMORY)
    wait_for(job.read_parallelism, "the job to run")
    job.workload.load.send(KEY_COUNT)

    wait_for(job.count_reset_keys, "counts that start again from 1")
    assert job.request_job("/checkpoints")["latest"]["restored"] is None

    nonce = job.read_object()["metadata"]["generation"]
    redeployment = {"initialSavepointPath": savepoint_path, "savepointRedeployNonce": nonce}
    set_memory(job, INITIAL_MEMORY, job=redeployment)
    assert job.read_status()["lifecycleState"] == "STABLE" and job.read_parallelism() is None
    job.wait_for_initial_state()
    assert job.request_job("/checkpoints")["latest"]["restored"]["external_path"] == savepoint_path


def test_flink_gets_binary_memory_units_and_no_operator_options(job):
    options = {"job.autoscaler.enabled": "false", "kubernetes.operator.job.restart.failed": "false"}
    resources = {"requests": {"cpu": "1", "memory": "1800M"}}
    set_memory(job, INITIAL_MEMORY, flinkConfiguration=options)
    job.patch_spec(taskManager={"resources": resources})

    wait_for(lambda: job.read_status()["lifecycleState"] != "STABLE", "the upgrade to start")
    job.wait_until_stable()

    assert job.read_task_manager_mib() == {1800}
    assert not options.keys() & {entry["key"] for entry in job.request_flink("/jobmanager/config")}
    job.assert_state_intact()
