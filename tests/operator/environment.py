"""A Kubernetes cluster that runs Flink's pods, with the real or the stand-in operator."""

import os
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from deploy.local.custom_resources import read_operator_crds
from deploy.local.flink import read_default_java_options
from deploy.local.flink_operator import HELM_CHART_CONFIG, FlinkOperator
from deploy.local.kubelet import Kubelet
from deploy.local.kubernetes import Kubernetes
from tests.support.kubernetes import create_namespace, start_api_server
from tests.support.kubernetes_operator.stand_in import StandInOperator

OPERATOR_CLASSPATH = os.environ.get("OPERATOR_CLASSPATH")
OPERATOR_CRDS = os.environ.get("OPERATOR_CRDS")
NODES = {"small": {"cpu": "32", "memory": "24Gi"}, "large": {"cpu": "32", "memory": "64Gi"}}
OVERSIZED_MEMORY = "96g"
"""Exceeds every node."""
UNSCHEDULABLE_MEMORY = "32g"
"""Fits only the large node, which a pod in another namespace occupies."""


@dataclass
class Environment:
    server: Kubernetes
    kubelet: Kubelet
    operator: FlinkOperator | StandInOperator


@contextmanager
def start_environment(directory):
    config = HELM_CHART_CONFIG | {"env.java.default-opts.all": read_default_java_options()}
    with ExitStack() as exit_stack:
        crds = read_operator_crds(Path(OPERATOR_CRDS or os.devnull)) if OPERATOR_CLASSPATH else None
        server = exit_stack.enter_context(start_api_server(crds))
        server.start_controllers()
        kubelet = exit_stack.enter_context(Kubelet(server, NODES, directory))
        _occupy_large_node(server)
        if OPERATOR_CLASSPATH:
            operator = FlinkOperator(kubelet, OPERATOR_CLASSPATH, config, directory)
        else:
            operator = StandInOperator(server, kubelet.proxy.rest_url_template, config)
        yield Environment(server, kubelet, exit_stack.enter_context(operator))


def _occupy_large_node(server):
    container = {"name": "main", "image": "other", "resources": {"requests": {"memory": "63Gi"}}}
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "other-tenant"},
        "spec": {"nodeName": "large", "containers": [container]},
    }
    server.apply(pod, create_namespace(server))
