"""The `status` of a FlinkDeployment or a FlinkSessionJob."""

import json
from dataclasses import dataclass

from tests.support.kubernetes_operator.specs import is_suspended

TERMINAL_JOB_STATES = ("FINISHED", "CANCELED", "FAILED")


@dataclass
class Status:
    observed_generation: int | None = None
    error: str | None = None
    job_manager_state: str = "MISSING"
    job_id: str | None = None
    job_state: str | None = None
    savepoint_path: str | None = None
    state: str = "UPGRADING"
    reconciled_at_ms: int = 0
    reconciled_spec: dict | None = None
    """Its `upgradeMode` records how the job was last deployed."""
    stable_spec: dict | None = None

    @classmethod
    def from_resource(cls, resource):
        status = resource.get("status", {})
        job, reconciliation = status.get("jobStatus", {}), status.get("reconciliationStatus", {})
        return cls(
            status.get("observedGeneration"),
            status.get("error"),
            status.get("jobManagerDeploymentStatus", "MISSING"),
            job.get("jobId"),
            job.get("state"),
            job.get("upgradeSavepointPath"),
            reconciliation.get("state", "UPGRADING"),
            reconciliation.get("reconciliationTimestamp", 0),
            decode_spec(reconciliation.get("lastReconciledSpec")),
            decode_spec(reconciliation.get("lastStableSpec")),
        )

    @property
    def is_stable(self):
        return self.reconciled_spec == self.stable_spec

    @property
    def deployed_spec(self):
        return self.stable_spec if self.state == "ROLLED_BACK" else self.reconciled_spec

    @property
    def lifecycle_state(self):
        if not self.reconciled_spec:
            return "FAILED" if self.error else "CREATED"
        if self.state in ("UPGRADING", "ROLLING_BACK"):
            return self.state
        if is_suspended(self.reconciled_spec):
            return "SUSPENDED"
        if self.job_state == "FAILED":
            return "FAILED"
        return "STABLE" if self.state == "DEPLOYED" and self.is_stable else self.state

    def build_patch(self, kind):
        status = {
            "observedGeneration": self.observed_generation,
            "error": self.error,
            "lifecycleState": self.lifecycle_state,
            "jobStatus": {
                "jobId": self.job_id,
                "state": self.job_state,
                "upgradeSavepointPath": self.savepoint_path,
            },
            "reconciliationStatus": {
                "state": self.state,
                "reconciliationTimestamp": self.reconciled_at_ms,
                "lastReconciledSpec": encode_spec(self.reconciled_spec),
                "lastStableSpec": encode_spec(self.stable_spec),
            },
        }
        if kind == "FlinkDeployment":
            status["jobManagerDeploymentStatus"] = self.job_manager_state
        return {"status": status}


def encode_spec(spec):
    return spec and json.dumps({"spec": spec})


def decode_spec(text):
    return text and json.loads(text)["spec"]
