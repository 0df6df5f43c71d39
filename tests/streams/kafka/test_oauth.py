import time
import traceback
from types import SimpleNamespace

import pytest

from deploy.local import find_free_port
from deploy.local.secured import CertificateAuthority, TokenEndpoint, create_unsigned_token
from schemas.config.kafka import SaslConfig
from streams.kafka import oauth
from streams.kafka.errors import KafkaClientError
from streams.kafka.oauth import TokenProvider

CLIENT_SECRET = "Sesame:/+%&é"
WRONG_SECRET = "wrong-Sesame"
LIFETIME_SECONDS = 100


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return CertificateAuthority(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module")
def endpoint(authority):
    with TokenEndpoint(authority, "pilot", CLIENT_SECRET, LIFETIME_SECONDS) as server:
        yield server


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=time.time())
    monkeypatch.setattr(oauth, "time", SimpleNamespace(time=lambda: clock.now))
    return clock


def create_provider(endpoint, authority, **overrides):
    settings = {
        "mechanism": "OAUTHBEARER",
        "token_endpoint": endpoint.url,
        "token_endpoint_tls": {"ca": str(authority.ca_path)},
        "client_id": "pilot",
        "client_secret": CLIENT_SECRET,
    }
    return TokenProvider(SaslConfig.model_validate(settings | overrides))


def test_token_is_cached_for_half_its_lifetime(endpoint, authority, clock):
    provider = create_provider(endpoint, authority)
    first_token = provider.get_token()
    assert first_token == (endpoint.issued_tokens[-1], clock.now + LIFETIME_SECONDS)

    clock.now += 49
    assert provider.get_token() == first_token
    clock.now += 2
    assert provider.get_token().value == endpoint.issued_tokens[-1] != first_token.value


def test_token_is_used_until_expiry_during_endpoint_outage(endpoint, authority, clock, monkeypatch):
    provider = create_provider(endpoint, authority)
    token = provider.get_token()
    monkeypatch.setattr(endpoint, "is_available", False)

    clock.now += 60
    assert provider.get_token() == token
    clock.now += 60
    with pytest.raises(KafkaClientError, match=r"returned no access token \(HTTP 503\)"):
        provider.get_token()

    endpoint.is_available = True
    clock.now += 6
    assert provider.get_token().value != token.value
    assert provider.error is None


@pytest.mark.parametrize("cause", ["credentials", "certificate", "connection"])
def test_request_error_names_cause_and_omits_secret(endpoint, authority, cause):
    unused_url = f"https://127.0.0.1:{find_free_port()}/token"
    overrides, expected = {
        "credentials": ({"client_secret": WRONG_SECRET}, "rejected the client credentials"),
        "certificate": ({"token_endpoint_tls": None}, "is not trusted"),
        "connection": ({"token_endpoint": unused_url}, "is unreachable"),
    }[cause]

    with pytest.raises(KafkaClientError, match=expected) as error:
        create_provider(endpoint, authority, **overrides).get_token()
    assert "Sesame" not in "".join(traceback.format_exception(error.value))


def test_token_file_is_reloaded_every_minute(tmp_path, clock):
    token_path = tmp_path / "token"
    first_token = create_unsigned_token("pilot", 3600)
    token_path.write_text(f"{first_token}\n")
    provider = TokenProvider(SaslConfig(mechanism="OAUTHBEARER", token_file=token_path))
    assert provider.get_token() == (first_token, pytest.approx(clock.now + 3600, abs=30))

    token_path.write_text("opaque-token")
    clock.now += 59
    assert provider.get_token().value == first_token
    clock.now += 2
    assert provider.get_token() == ("opaque-token", clock.now + 300)
