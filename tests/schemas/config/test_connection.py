import pytest

from autopilot.settings_loader import load_settings
from schemas.errors import InputError
from streams.kafka.config import build_faust_config, build_producer_config

SASL_YAML = "sasl: {mechanism: scram_sha_256, username: me, password: Sesame}"


@pytest.fixture
def load_yaml(tmp_path):
    def write_and_load(text):
        (tmp_path / "settings.yaml").write_text(text)
        return load_settings(tmp_path / "settings.yaml")

    return write_and_load


@pytest.mark.parametrize(
    ("kafka_yaml", "protocol"),
    [
        (f"a, {SASL_YAML}", "SASL_SSL"),
        (f"a, {SASL_YAML}, tls: ", "SASL_SSL"),
        (f"a, {SASL_YAML}, tls: false", "SASL_PLAINTEXT"),
        (f"a, {SASL_YAML}, TLS: off", "SASL_PLAINTEXT"),
        ("a, tls: yes", "SSL"),
        ("'SSL://a:9093'", "SSL"),
    ],
)
def test_both_kafka_clients_use_the_same_security_protocol(load_yaml, kafka_yaml, protocol):
    kafka = load_yaml(f"kafka: {{bootstrap_servers: {kafka_yaml}}}").kafka

    assert build_producer_config(kafka)["security.protocol"] == protocol
    assert (
        build_faust_config(kafka, is_embedded=False)["broker_credentials"].protocol.value
        == protocol
    )
    assert "Sesame" not in f"{kafka!r} {kafka.model_dump_json()}"


def test_secrets_are_read_from_files_and_environment_variables(load_yaml, tmp_path, monkeypatch):
    (tmp_path / "secret").write_bytes(b"\xef\xbb\xbf 0123\r\n")
    monkeypatch.setenv("FLINK_TOKEN", "abc")
    monkeypatch.setenv("AUTOPILOT_KAFKA__SASL__PASSWORD", "0123")
    settings = load_yaml(
        f"redis: {{url: a, password: {{file: {tmp_path}/secret}}}}\n"
        "flink: [{url: 'a/?key=Sesame', token: {env: FLINK_TOKEN}}]\n"
        f"kafka: {{bootstrap_servers: a, {SASL_YAML}}}"
    )

    secrets = settings.redis.password, settings.flink[0].token, settings.kafka.sasl.password
    assert [secret.get_secret_value() for secret in secrets] == [" 0123", "abc", "0123"]
    assert settings.cluster_names == ["a"]


@pytest.mark.parametrize(
    ("text", "expected_fix"),
    [
        ("redis: {url: a, password: 0123}", "in quotes"),
        ("redis: {url: a, password: [Sesame]}", "in quotes"),
        ("redis: {url: a, password: *Sesame}", "single quotes"),
        ("redis: {url: a, password: !Sesame }", "single quotes"),
        ("redis: {url: a, password: !Sesame!x }", "single quotes"),
        ("redis: {url: a, password: Sesame, password: Sesame}", "duplicate key"),
        ("redis: {url: a, password:Sesame}", "a space after"),
        ("redis: {url: a, password: {file: Sesame}}", "check the path"),
        ("redis: {url: a, password: {env: Sesame}}", "is not set"),
        ("redis: {url: a, pasword: Sesame}", "did you mean password"),
        ("redis: {url: 'redis://me:12/Sesame@a'}", "goes under `password`"),
        ("redis: {url: 'redis://me:#Sesame@a'}", "goes under `password`"),
        ("redis: {url: 'rediss://:Sesame@a?ssl_cert_reqs=none'}", "no options"),
        ("redis: {password: Sesame}", "either `url` or `sentinel`"),
        ("redis: {url: a, tls: maybe}", "true, false"),
        ("flink: 'https://me:Sesame@a'", "no credentials"),
        ("kafka: {bootstrap_servers: 'me:Sesame@a'}", "host:port"),
        ("kafka: {bootstrap_servers: a, sasl: {mechanism: plain, password: Sesame}}", "`username`"),
        ("kafka: {bootstrap_servers: a, sasl: {mechanism: oauthbearer}}", "or else `token_file`"),
        ("kafka: {bootstrap_servers: a, sasl: {mechanism: gssapi}}", "SCRAM-SHA-512"),
    ],
)
def test_validation_error_states_the_fix_and_omits_the_secret(load_yaml, text, expected_fix):
    with pytest.raises(InputError) as error:
        load_yaml(text)
    assert expected_fix in str(error.value) and "Sesame" not in str(error.value)


def test_prefix_that_is_invalid_in_topic_names_is_rejected(load_yaml):
    with pytest.raises(InputError, match=r"kafka\.prefix"):
        load_yaml("kafka: {bootstrap_servers: a, prefix: zähler}")
