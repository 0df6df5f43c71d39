"""Builds a target for each cluster and namespace in the settings."""

from typing import NamedTuple

from controller.targets.base import Target
from schemas.config.flink import MetricsSource
from schemas.config.settings import Settings
lazy from controller.targets.flink.target import FlinkTarget
lazy from controller.targets.kubernetes.target import KubernetesTarget


class Cluster(NamedTuple):
    target: Target
    metrics: MetricsSource


def build_clusters(settings: Settings) -> dict[str, Cluster]:
    """Return the clusters by name, which is the prefix in `<cluster>/<job>`."""
    should_qualify_names = len(settings.cluster_names) > 1
    clusters = {
        cluster.label: Cluster(FlinkTarget(cluster, should_qualify_names), cluster.metrics)
        for cluster in settings.flink
    }
    if kubernetes := settings.kubernetes:
        for namespace in kubernetes.namespaces:
            clusters[namespace] = Cluster(KubernetesTarget(settings, namespace), kubernetes.metrics)
    return clusters
