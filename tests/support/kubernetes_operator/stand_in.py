"""A stand-in for the Flink Kubernetes Operator, for where the real one is not available.

`tests/operator/test_operator_behavior.py` runs on both, and checks that they agree.
"""

import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from deploy.local.kubernetes import NotFoundError
from deploy.local.process import Service
from tests.support.kubernetes_operator.blue_green import BlueGreenReconciler
from tests.support.kubernetes_operator.pod_cluster import PodCluster
from tests.support.kubernetes_operator.reconciler import Reconciler
from tests.support.kubernetes_operator.session_cluster import SessionCluster

_API_PATH = "/apis/flink.apache.org/v1beta1"
_PATH_TEMPLATE = _API_PATH + "/namespaces/{namespace}/{plural}/{name}"
_PLURALS = ("flinkdeployments", "flinksessionjobs", "flinkbluegreendeployments")
_POLL_INTERVAL_SECONDS = 1
_RETRY_INTERVAL_SECONDS = 2


@dataclass
class _Schedule:
    resource: dict
    next_pass_at: float = 0
    is_busy: bool = False


class StandInOperator(Service):
    """Reconciles each resource when its spec changes, and at the intervals in `config`."""

    def __init__(self, server, rest_url_template, config):
        self._server, self._rest_url_template = server, rest_url_template
        self._config, self._overrides = config, {}
        self._schedules = {}
        self._executor = ThreadPoolExecutor(8)
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._run_loop, name="operator", daemon=True)

    def start(self):
        self._thread.start()

    def close(self):
        self._stop_event.set()
        self._thread.join()
        self._executor.shutdown(cancel_futures=True)

    def override_config(self, overrides):
        self._overrides = overrides

    def _run_loop(self):
        while not self._stop_event.wait(_POLL_INTERVAL_SECONDS):
            resources = {
                _PATH_TEMPLATE.format(plural=plural, **resource["metadata"]): resource
                for plural in _PLURALS
                for resource in self._server.list_objects(f"{_API_PATH}/{plural}")
            }
            for path in self._schedules.keys() - resources.keys():
                resource = self._schedules.pop(path).resource
                if resource["kind"] == "FlinkDeployment":
                    cluster = self._get_cluster(resource)
                    self._executor.submit(cluster.delete, None, should_keep_ha_metadata=False)
            for path, resource in resources.items():
                schedule = self._schedules.setdefault(path, _Schedule(resource))
                is_changed = resource["spec"] != schedule.resource["spec"]
                if not schedule.is_busy and (is_changed or time.time() > schedule.next_pass_at):
                    schedule.resource, schedule.is_busy = resource, True
                    self._executor.submit(self._run_pass, path, schedule)

    def _run_pass(self, path, schedule):
        delay_seconds = None
        try:
            with suppress(NotFoundError):
                delay_seconds = self._reconcile(path, schedule.resource)
        except Exception:
            traceback.print_exc()
        schedule.next_pass_at = time.time() + (delay_seconds or _RETRY_INTERVAL_SECONDS)
        schedule.is_busy = False

    def _reconcile(self, path, resource):
        config = self._config | self._overrides
        if resource["kind"] == "FlinkBlueGreenDeployment":
            return BlueGreenReconciler(self._server, path, self._get_cluster).reconcile()
        if resource["kind"] == "FlinkDeployment":
            return Reconciler(self._server, path, self._get_cluster(resource), config).reconcile()
        namespace_path = path.partition("/flinksessionjobs/")[0]
        deployment = self._server.request_json(
            f"{namespace_path}/flinkdeployments/{resource['spec']['deploymentName']}"
        )
        if deployment.get("status", {}).get("jobManagerDeploymentStatus") != "READY":
            return None
        cluster = SessionCluster(self._get_cluster(deployment).url)
        return Reconciler(self._server, path, cluster, config, deployment["spec"]).reconcile()

    def _get_cluster(self, deployment):
        url = self._rest_url_template.format_map(deployment["metadata"])
        return PodCluster(self._server, url, deployment)
