"""`autopilot run` against a real API server and real Flink, with a fake Kubernetes operator."""

import pytest

from deploy.local import DemoJob, Flink, JobOptions, wait_until
from tests.support.kubernetes import ManagedResource, build_application_spec, create_namespace
from tests.support.service import ServiceProcess, build_shared_settings

POLICY = """
mode: autopilot
strategy: adaptive
cooldown: 5s
restart_interval: 5s
max_parallelism: 4
scale_up: {busy: {above: 80%, for: 10s}, delay: off}
"""


def wait_for_outcome(service, change_number):
    def list_outcomes():
        events = service.get_history("orders")
        return [event for event in events if event["kind"] in ("applied", "failed", "dropped")]

    description = f"the outcome of change {change_number}"
    return wait_until(lambda: list_outcomes()[change_number - 1 :], description, 420)[0]


def count_annotation_events(service):
    return sum(event["code"] == "annotation" for event in service.get_history("orders"))


def read_task_manager_mib(flink):
    (task_manager,) = flink.request_json("/taskmanagers")["taskmanagers"]
    return task_manager["memoryConfiguration"]["totalProcessMemory"] >> 20


@pytest.mark.slow
@pytest.mark.timeout(1500)
def test_job_is_rescaled_resized_and_rolled_back_without_state_loss(
    kubernetes, kafka, redis, tmp_path
):
    namespace = create_namespace(kubernetes)
    options = JobOptions(sleep_ms=20, checkpoint_seconds=2)
    with Flink() as flink, DemoJob(flink, kafka, options, rate=60) as job:
        orders = ManagedResource(kubernetes, namespace, "orders", build_application_spec(), job)
        orders.set_annotation("policy", POLICY)
        kubernetes_config = {
            "namespaces": [namespace],
            "kubeconfig": str(kubernetes.write_kubeconfig()),
            "rest": {"url": flink.url},
        }
        settings = build_shared_settings(kafka, redis) | {
            "kubernetes": kubernetes_config,
            "interval": "1s",
        }

        with ServiceProcess(tmp_path, **settings) as service, orders.run_operator():
            service.wait_for_job("orders", mode="autopilot")
            assert wait_for_outcome(service, 1)["kind"] == "applied"
            service.run_cli("pause", "orders")
            new_parallelism = job.get_parallelism()
            assert new_parallelism["count"] > 1 and len(orders.savepoints) == 1

            service.run_cli("resources", "apply", "orders", "--tm-memory", "2048m", "--wait", "0")
            assert wait_for_outcome(service, 2)["kind"] == "applied"
            assert (read_task_manager_mib(flink), job.get_parallelism()) == (2048, new_parallelism)
            assert len(orders.savepoints) == 2

            orders.unschedulable_memory = "4096m"
            orders.set_annotation("policy", POLICY + "change_timeout: 30s")
            wait_until(
                lambda: count_annotation_events(service) == 2, "the annotation to be applied"
            )
            service.run_cli("resources", "apply", "orders", "--tm-memory", "4g", "--wait", "0")
            failed_event = wait_for_outcome(service, 3)
            assert (failed_event["code"], failed_event["kind"]) == ("timeout", "failed")
            assert failed_event["reason"].endswith("rolled back to the previous allocation")
            assert (read_task_manager_mib(flink), job.get_parallelism()) == (2048, new_parallelism)

        job.load.stop()
        wait_until(
            lambda: job.read_output_counts() == job.load.get_delivered_counts(),
            "the output counts to match the input",
            240,
        )
