"""Autopilot for one managed job, with the actuator in a process of its own."""

import json
from contextlib import ExitStack

from deploy.local import wait_until
from tests.operator.managed_job import JOB_NAME, TIMEOUT_SECONDS, wait_for
from tests.support.service import ServiceProcess, build_shared_settings


class AutopilotProcesses(ExitStack):
    def __init__(self, job, kafka, redis):
        super().__init__()
        self._job = job
        kubernetes_config = {
            "namespaces": [job.namespace],
            "kubeconfig": str(job.server.write_kubeconfig()),
            "rest": {"url": job.environment.kubelet.proxy.rest_url_template},
        }
        settings = build_shared_settings(kafka, redis, partitions=1) | {
            "kubernetes": kubernetes_config,
            "interval": "3s",
        }
        self.agent = ServiceProcess(
            job.directory / "agent", "--role", "collector", "--role", "agent", **settings
        )
        self.actuator = ServiceProcess(job.directory / "actuator", "--role", "actuator", **settings)

    def start(self):
        for process in (self.agent, self.actuator):
            self.enter_context(process)

    def list_history(self):
        return self.agent.get_history(JOB_NAME)

    def try_change(self, *options):
        """Run `autopilot resources apply`, and return the finished process."""
        return self.agent.run_cli(
            "resources", "apply", JOB_NAME, *options, "--wait", "0", "--json", check=False
        )

    def request_change(self, *options):
        """Return the command's id. A snapshot from before the last restart may still block it."""

        def request_once():
            result = self.try_change(*options)
            print(result.stderr, end="")
            return result.returncode == 0 and result.stdout

        output = wait_until(request_once, "the change to be accepted", 30, interval_seconds=5)
        return json.loads(output)["issued"]["command"]["id"]

    def find_outcome(self, command_id):
        for event in self.list_history():
            is_outcome = event["kind"] in ("applied", "failed", "dropped")
            if is_outcome and event["command"]["id"] == command_id:
                return event
        return None

    def wait_for_outcome(self, command_id):
        outcome = wait_for(lambda: self.find_outcome(command_id), "the outcome of the change")
        print(f"Outcome: {outcome['kind']} ({outcome['code']}): {outcome['reason']}")
        return outcome

    def wait_until_idle(self):
        """Wait for the outcome of every command in the history."""
        for event in self.list_history():
            if event["kind"] == "issued":
                self.wait_for_outcome(event["command"]["id"])

    def kill_actuator_when(self, condition, command_id):
        """Send SIGKILL as soon as `condition` holds, which must be before the command ends."""
        wait_until(
            lambda: condition() or self.find_outcome(command_id),
            "the moment to kill the actuator",
            TIMEOUT_SECONDS,
            interval_seconds=0.3,
        )
        self.actuator.kill()
        assert self.find_outcome(command_id) is None

    def restart_actuator(self):
        self.actuator.start()
