import pytest

from schemas.config.settings import Settings
from schemas.errors import InputError, validate_model


def test_source_kafka_does_not_default_to_top_level_kafka():
    assert Settings(kafka={"bootstrap_servers": "localhost"}).source_kafka == []


def test_single_source_kafka_mapping_is_accepted_and_sasl_enables_tls():
    sasl = {"mechanism": "plain", "username": "a", "password": "b"}
    (entry,) = Settings(source_kafka={"bootstrap_servers": "kafka", "sasl": sasl}).source_kafka

    assert entry.bootstrap_servers == "kafka:9092" and entry.tls is not None


def test_unknown_cluster_name_is_rejected():
    entry = {"bootstrap_servers": "kafka", "clusters": "prdo"}
    document = {"flink": {"url": "flink:8081", "name": "prod"}, "source_kafka": entry}

    with pytest.raises(InputError, match="no cluster is named prdo; choose from prod"):
        validate_model(Settings, document, "settings")
