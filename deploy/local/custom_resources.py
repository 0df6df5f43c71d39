"""The Flink Kubernetes Operator's custom resources, for pods that a `Kubelet` runs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from deploy.local.distributions import FLINK_VERSION
from deploy.local.flink_image import FLINK_IMAGE
from deploy.local.kubernetes import Kubernetes
from deploy.local.process import LocalError, wait_until

FLINK_API_GROUP = "flink.apache.org"


def read_operator_crds(directory: Path) -> list[Any]:
    """`directory` is `crds` in the operator's Helm chart."""
    if not (paths := sorted(directory.glob("flink*.y*ml"))):
        raise LocalError(f"OPERATOR_CRDS={str(directory)!r} is not a directory with flink*.yml")
    return [YAML(typ="safe").load(path) for path in paths]


def apply_crd(server: Kubernetes, crd: Mapping[str, Any]) -> None:
    server.apply(crd)
    spec = crd["spec"]
    kind, path = spec["names"]["kind"], f"/apis/{spec['group']}/{spec['versions'][0]['name']}"

    def is_served() -> bool:
        try:
            return kind in {resource["kind"] for resource in server.request_json(path)["resources"]}
        except LocalError:
            return False

    wait_until(is_served, f"{kind} to be served")


def build_base_spec(state_directory: Path, options: Mapping[str, str]) -> dict[str, Any]:
    """Return a FlinkDeployment's spec, less its job and resources, with `options` added.

    It has the adaptive scheduler and Kubernetes HA, and keeps all state under `state_directory`.
    """
    return {
        "image": FLINK_IMAGE,
        "flinkVersion": "v{}_{}".format(*FLINK_VERSION.split(".")),
        "serviceAccount": "flink",
        "flinkConfiguration": {
            "jobmanager.scheduler": "adaptive",
            "high-availability.type": "kubernetes",
            "high-availability.storageDir": (state_directory / "ha").as_uri(),
            "execution.checkpointing.dir": (state_directory / "checkpoints").as_uri(),
            "execution.checkpointing.savepoint-dir": (state_directory / "savepoints").as_uri(),
            **options,
        },
    }
