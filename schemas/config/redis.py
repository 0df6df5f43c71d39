"""Redis connection settings."""

import re
from functools import partial
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator

from schemas.config.base import ConfigModel
from schemas.config.connection import OptionalTls, Secret, parse_server_addresses


def _validate_redis_url(secret: SecretStr) -> SecretStr:
    text = secret.get_secret_value().strip()
    text = text if "://" in text else f"redis://{text}"
    try:
        url = urlsplit(text)
        is_valid = url.scheme == "unix" or (
            url.scheme in ("redis", "rediss")
            and url.port != 0
            and re.fullmatch(r"/?\d*/?", url.path)
        )
    except ValueError:
        is_valid = False
    if not is_valid or url.fragment:
        raise ValueError(
            "should be an address such as redis://localhost:6379; "
            "a password that contains / ? or # goes under `password`"
        )
    # Other query options would reach the client unvalidated, and some disable TLS verification.
    if not re.fullmatch(r"(db=\d+)?", url.query):
        raise ValueError("should have no options after `?`; use `password` and `tls`")
    return SecretStr(text)


class SentinelConfig(ConfigModel):
    addresses: Annotated[str, BeforeValidator(partial(parse_server_addresses, 26379))]
    """The sentinels, as a comma-separated list of `host:port`."""
    master: str = Field(min_length=1)
    """The master name in the sentinels' configuration."""
    database: int = Field(0, ge=0)
    username: str | None = None
    """For the sentinels themselves, if they require authentication."""
    password: Secret | None = None


class RedisConfig(ConfigModel):
    url: Annotated[Secret, AfterValidator(_validate_redis_url)] | None = None
    """`redis://[user:password@]host:port[/database]`, or `rediss://` for TLS."""
    sentinel: SentinelConfig | None = None
    """An alternative to `url`."""
    username: str | None = None
    """An ACL user. With `password`, it overrides the credentials in `url`."""
    password: Secret | None = None
    tls: OptionalTls = None
    """`true`, or certificate files. It also applies to the sentinels."""
    prefix: str = Field("autopilot", min_length=1)
    """The prefix of Autopilot's keys."""

    @property
    def address(self) -> str:
        """The server address without credentials, which is safe to log."""
        if self.sentinel:
            return f"{self.sentinel.addresses} (master {self.sentinel.master})"
        assert self.url
        url = urlsplit(self.url.get_secret_value())
        redacted_url = url._replace(scheme="", netloc=url.netloc.rpartition("@")[2])
        return redacted_url.geturl().removeprefix("//")

    @model_validator(mode="after")
    def _validate_endpoint(self) -> Self:
        if bool(self.url) == bool(self.sentinel):
            raise ValueError("requires either `url` or `sentinel`")
        if self.tls and self.url and self.url.get_secret_value().lower().startswith("unix:"):
            raise ValueError("a Unix socket does not support TLS; remove `tls`")
        return self
