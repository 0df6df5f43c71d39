"""Other kinds of clusters, and events that Autopilot did not cause."""

import json

import pytest

from deploy.local import wait_until
from deploy.local.topic_reader import TopicReader
from tests.operator.managed_job import AUTOPILOT_POLICY, ReplicatedJob, SessionJob, wait_for
from tests.operator.scenarios import rescale_job, resize_job

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900), pytest.mark.xdist_group("variants")]


def test_session_job_is_rescaled(deploy_job):
    job, autopilot = deploy_job(job_class=SessionJob)
    rescale_job(job, autopilot)
    assert job.read_deployment()["metadata"]["generation"] == 1


def test_job_with_two_job_managers_is_rescaled_and_resized(deploy_job):
    job, autopilot = deploy_job(job_class=ReplicatedJob)
    rescale_job(job, autopilot)
    resize_job(job, autopilot)
    assert len(job.list_pods("jobmanager")) == 2


def test_oom_killed_pod_is_counted_although_flink_deletes_it(deploy_job, kafka):
    job, autopilot = deploy_job(job_class=ReplicatedJob)
    metrics_topic = f"{autopilot.agent.settings['kafka']['prefix']}.metrics"
    snapshots = TopicReader(kafka.bootstrap_servers, metrics_topic)

    def read_oom_counts():
        return [json.loads(message.value()).get("oom_count") or 0 for message in snapshots]

    previous_count = wait_for(read_oom_counts, "a snapshot")[-1]
    (pod,) = job.list_pods("taskmanager")
    job.environment.kubelet.kill_pod(pod, is_oom_kill=True)

    wait_for(lambda: previous_count + 1 in read_oom_counts(), "the OOMKilled pod to count", 120)
    job.assert_state_intact()
    job.wait_until_stable()
    assert set(read_oom_counts()) <= {previous_count + 1}


def test_parallelism_is_kept_after_a_restart_by_someone_else(deploy_job):
    job, autopilot = deploy_job()
    job.set_policy(**AUTOPILOT_POLICY)
    rescale_job(job, autopilot)
    parallelism, job_id = job.read_parallelism(), job.read_status()["jobStatus"]["jobId"]

    job.patch_spec(restartNonce=1)

    wait_for(lambda: job.read_status()["jobStatus"]["jobId"] != job_id, "the restart")
    wait_for(lambda: job.read_parallelism() == parallelism, "the overrides to apply", 180)
    autopilot.wait_until_idle()
    job.wait_until_stable()
    job.assert_state_intact()
    job.set_policy()


def test_operator_wide_autoscaler_blocks_changes(deploy_job):
    job, autopilot = deploy_job()
    job.environment.operator.override_config({"job.autoscaler.enabled": "true"})

    def read_blocker():
        result = autopilot.try_change("--parallelism", "1", "--dry-run")
        return json.loads(result.stdout)["obstacle"] or ""

    wait_until(lambda: "autoscaler" in read_blocker(), "a blocker", 120, interval_seconds=10)
