"""Client properties from the settings."""

import faust
import pytest

from autopilot.settings_loader import load_settings
from schemas.config.kafka import KafkaConfig, SourceKafkaConfig
from schemas.errors import InputError
from streams.kafka import config
from streams.source_lag.client import SourceKafkaClient

EVENT_HUBS_PROPERTIES = {
    "compression.codec": "none",
    "socket.keepalive.enable": True,
    "metadata.max.age.ms": 180_000,
    "connections.max.idle.ms": 180_000,
    "request.timeout.ms": 60_000,
    "session.timeout.ms": 30_000,
    "client.id": "custom",
}


def build_settings(properties):
    return KafkaConfig(bootstrap_servers="localhost", properties=properties)


def test_properties_apply_to_every_librdkafka_client():
    settings = build_settings(EVENT_HUBS_PROPERTIES)
    source = SourceKafkaConfig(bootstrap_servers="localhost", properties=EVENT_HUBS_PROPERTIES)
    source_settings = SourceKafkaClient(source)._settings
    assert config.find_property_error(settings.properties) is None
    for client_config in (
        config.build_producer_config(settings),
        config.build_consumer_config(
            settings, "group", is_embedded=False, overrides={"session.timeout.ms": 1}
        ),
        config.build_source_admin_config(source_settings),
        config.build_record_probe_config(source_settings),
    ):
        assert settings.properties.items() <= client_config.items()


async def test_properties_apply_to_the_aiokafka_client_of_faust(tmp_path):
    faust_config = config.build_faust_config(
        build_settings(EVENT_HUBS_PROPERTIES), is_embedded=False
    )
    app = faust.App("test", datadir=tmp_path, **faust_config)
    app.finalize()
    aiokafka_consumer = app.consumer._thread._create_worker_consumer(app.transport)
    client = aiokafka_consumer._client
    assert client._client_id == "custom"
    assert client._metadata_max_age_ms == client._connections_max_idle_ms == 180_000
    assert client._request_timeout_ms == 60_000
    assert aiokafka_consumer._session_timeout_ms == 30_000
    await aiokafka_consumer.stop()


def test_request_timeout_of_faust_exceeds_the_session_timeout():
    settings = build_settings({"session.timeout.ms": 45_000, "request.timeout.ms": 1000})
    assert config.build_faust_config(settings, is_embedded=False)["broker_request_timeout"] == 50


@pytest.mark.parametrize(
    ("properties_text", "expected_cause"),
    [
        ("{max.request.size: 1}", 'No such configuration property: "max.request.size"'),
        ("{compression.type: zip}", 'Invalid value "zip"'),
        ("{max.poll.interval.ms: 1000}", "session.timeout.ms"),
        ("{topic.partitioner: random}", "its own value of topic.partitioner"),
        ("{enable.auto.commit: false}", "its own value of enable.auto.commit"),
        ("{enable.ssl.certificate.verification: false}", "`sasl` and `tls`"),
        ("{sasl.password: Sesame}", "`sasl` and `tls`"),
        ("{sasl.password=Sesame}", "should be `name: value`"),
    ],
)
@pytest.mark.parametrize("key", ["kafka", "source_kafka"])
def test_invalid_property_is_named(tmp_path, key, properties_text, expected_cause):
    path = tmp_path / "settings.yaml"
    path.write_text(f"{key}: {{bootstrap_servers: localhost, properties: {properties_text}}}")
    with pytest.raises(InputError, match=f"{key}.*properties: .*{expected_cause}") as error:
        load_settings(path)
    assert "sesame" not in str(error.value).lower()


def test_environment_variable_sets_a_property(tmp_path, monkeypatch):
    path = tmp_path / "settings.yaml"
    path.write_text("kafka: {bootstrap_servers: localhost, properties: {compression.type: gzip}}")
    monkeypatch.setenv("AUTOPILOT_KAFKA__PROPERTIES__COMPRESSION_TYPE", "none")
    assert load_settings(path).kafka.properties == {"compression.type": "none"}
