"""Converts SASL and TLS settings to the credentials of librdkafka and Faust."""

import ssl
import time
from typing import Any

from confluent_kafka import KafkaError
lazy from faust import auth

from controller.tls import create_tls_context
from schemas.config.kafka import KafkaConfig
from streams.kafka.errors import classify_auth_error
lazy from streams.kafka.oauth import TokenProvider

# librdkafka reports a persistent error again every 30 s.
_ERROR_TTL_SECONDS = 45.0


class KafkaAuth:
    """Also records authentication errors, which a request would report only as a timeout."""

    def __init__(self, settings: KafkaConfig) -> None:
        self.settings = settings
        self._token_provider = None
        if settings.sasl and settings.sasl.mechanism == "OAUTHBEARER":
            self._token_provider = TokenProvider(settings.sasl)
        self._broker_error: str | None = None
        self._broker_error_expiry = 0.0

    @property
    def error(self) -> str | None:
        """The message of the current token or authentication error."""
        if self._token_provider and self._token_provider.error:
            return self._token_provider.error
        return self._broker_error if time.monotonic() < self._broker_error_expiry else None

    def clear_error(self) -> None:
        self._broker_error = None

    def build_librdkafka_config(self) -> dict[str, Any]:
        sasl, tls = self.settings.sasl, self.settings.tls
        protocol = ("SASL_" if sasl else "") + ("SSL" if tls else "PLAINTEXT")
        config: dict[str, Any] = {"security.protocol": protocol}
        if tls:
            self._build_ssl_context()  # Its error names an invalid file; librdkafka's does not.
            # Python's system trust store, so that both clients trust the same CAs.
            system_paths = ssl.get_default_verify_paths()
            paths = {
                "ssl.ca.location": tls.ca or system_paths.cafile or system_paths.capath,
                "ssl.certificate.location": tls.certificate,
                "ssl.key.location": tls.key or tls.certificate,
            }
            config |= {key: str(path) for key, path in paths.items() if path}
        if sasl:
            config["sasl.mechanism"] = sasl.mechanism
        if sasl and sasl.password:
            config["sasl.username"] = sasl.username
            config["sasl.password"] = sasl.password.get_secret_value()
        if self._token_provider:
            self._token_provider.get_token()  # A client constructor blocks without a token.
            config["oauth_cb"] = self._token_provider.get_librdkafka_token
        return config | {"error_cb": self._on_client_error}

    def build_faust_credentials(self) -> object:
        sasl, context = self.settings.sasl, self._build_ssl_context()
        # Faust sends credentials in plaintext unless they include the SSL context.
        if self._token_provider:
            return auth.OAuthCredentials(oauth_cb=self._token_provider, ssl_context=context)
        if sasl and sasl.password:
            return auth.SASLCredentials(
                mechanism=sasl.mechanism,
                username=sasl.username,
                password=sasl.password.get_secret_value(),
                ssl_context=context,
            )
        return auth.SSLCredentials(context) if context else None

    def _build_ssl_context(self) -> ssl.SSLContext | None:
        return create_tls_context(self.settings.tls, "kafka.tls") if self.settings.tls else None

    def _on_client_error(self, error: KafkaError) -> None:
        if message := classify_auth_error(self.settings, error):
            self._broker_error = message
            self._broker_error_expiry = time.monotonic() + _ERROR_TTL_SECONDS


# A list, because settings are not hashable.
_auth_cache: list[KafkaAuth] = []


def get_auth(settings: KafkaConfig) -> KafkaAuth:
    """Return the instance that all clients with equal `settings` share."""
    for kafka_auth in _auth_cache:
        if kafka_auth.settings == settings:
            return kafka_auth
    _auth_cache.append(kafka_auth := KafkaAuth(settings))
    return kafka_auth
