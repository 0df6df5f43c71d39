import pytest

from schemas.config.kubernetes import KubernetesConfig
from schemas.errors import InputError, validate_model


def test_default_rest_url_is_the_operators_service():
    url = KubernetesConfig(namespaces="flink").rest.render_url("orders", "flink")
    assert url == "http://orders-rest.flink.svc:8081"


@pytest.mark.parametrize(
    ("config", "expected_message"),
    [
        ({"namespaces": []}, "should name each namespace"),
        ({"namespaces": ["*"]}, "should name each namespace"),
        ({"namespaces": "a", "rest": {"url": "http://{job}"}}, "supports only the placeholders"),
        ({"namespaces": "a", "rest": {"url": "http://me:secret@{name}"}}, "no credentials"),
    ],
)
def test_invalid_kubernetes_settings_are_rejected(config, expected_message):
    with pytest.raises(InputError, match=expected_message):
        validate_model(KubernetesConfig, config, "settings")
