from functools import partial

import pytest

from tests.support.simulation_harness import SimulationHarness


@pytest.fixture(params=["predictive", "adaptive", "stable"])
def create_harness(request):
    return partial(SimulationHarness, request.param)
