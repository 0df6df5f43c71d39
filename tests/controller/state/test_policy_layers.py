import pytest

from controller.state.policy_layers import PolicyLayers
from schemas.config.settings import Settings


@pytest.mark.parametrize(
    ("layer_count", "expected_source", "expected_max_delay"),
    [
        (0, "default", 60),
        (1, "settings", 100),
        (2, "settings", 200),
        (3, "annotation", 300),
        (4, "edit", 400),
    ],
)
def test_highest_layer_determines_value_and_source(
    layer_count, expected_source, expected_max_delay
):
    defaults, job_entry, annotation, runtime_override = (
        {"max_delay": f"{100 * rank}s"} if rank <= layer_count else {} for rank in (1, 2, 3, 4)
    )
    settings = Settings.model_validate({"defaults": defaults, "jobs": {"orders": job_entry}})
    layers = PolicyLayers(settings, "orders", annotation, runtime_override)

    assert layers.resolve_policy().max_delay == expected_max_delay
    assert layers.get_source("max_delay") == expected_source
