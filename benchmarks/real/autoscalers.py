"""The autoscalers that are compared."""

from collections.abc import Mapping
from dataclasses import dataclass

from controller.simulation.baselines.apache_options import FAST_TUNING


@dataclass(frozen=True)
class Autoscaler:
    name: str
    apache_options: Mapping[str, object] | None = None
    """Without the prefix `job.autoscaler.`. None for Autopilot."""
    reads_broker: bool = False

    @property
    def is_autopilot(self) -> bool:
        return self.apache_options is None


AUTOPILOT = Autoscaler("autopilot")
AUTOPILOT_BROKER = Autoscaler("autopilot-broker", reads_broker=True)
APACHE_DEFAULTS = Autoscaler("apache-defaults", {"control-loop.interval": "10s"})
APACHE_FAST = Autoscaler("apache-fast", FAST_TUNING)
AUTOSCALERS = {
    autoscaler.name: autoscaler
    for autoscaler in (AUTOPILOT, AUTOPILOT_BROKER, APACHE_DEFAULTS, APACHE_FAST)
}
