"""Builds a `DecisionContext` for a simulated job whose capacities have been estimated."""

from controller.policy.context import DecisionContext
from controller.policy.model.inputs import DecisionInputs
from schemas.messages.snapshot import Blocker
from schemas.units import MINUTE
from tests.support.simulation_harness import SimulationHarness


def build_context(vertices, rate, policy=None, cu_quota=None, **model):
    harness = SimulationHarness("predictive", vertices, rate, policy, **model)
    harness.inputs = DecisionInputs(external_blocker=Blocker(code="paused", reason="paused"))
    harness.run_for(5 * MINUTE)
    snapshot, state = harness.simulator.take_snapshot(), harness.state
    return DecisionContext(
        snapshot, harness.policy, state, state.time, DecisionInputs(cu_quota=cu_quota)
    )
