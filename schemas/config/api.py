"""Access control for the console and the HTTP API."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator

from schemas.config.base import ConfigModel, split_list
from schemas.config.connection import Secret


def _validate_token(secret: SecretStr | None) -> SecretStr | None:
    """Return None for an empty token, which is what an unset variable expands to."""
    text = secret.get_secret_value().strip().removeprefix("\ufeff") if secret else ""
    if not re.fullmatch(r"[!-~]*", text):
        raise ValueError("should be ASCII without spaces; generate one with `openssl rand -hex 24`")
    return SecretStr(text) if text else None


def _parse_hosts(value: Any) -> list[str]:
    pattern = r"(?:https?://)?([\w.-]+?)\.?(?::\d+)?/?"
    matches = [re.fullmatch(pattern, str(host)) for host in split_list(value)]
    if not all(matches):
        raise ValueError("should be host names, as in [autopilot.example.com]")
    return [match[1].lower() for match in matches if match]


Token = Annotated[Secret | None, AfterValidator(_validate_token)]


class ApiConfig(ConfigModel):
    token: Token = None
    """A bearer token with read and write access. A non-loopback address requires a token."""
    read_token: Token = None
    """A bearer token with read-only access."""
    hosts: Annotated[list[str], BeforeValidator(_parse_hosts)] = Field(default_factory=list)
    """Additional accepted host names, such as that of a proxy."""

    @property
    def requires_token(self) -> bool:
        return bool(self.token or self.read_token)

    @model_validator(mode="after")
    def _validate_distinct_tokens(self) -> Self:
        if self.token and self.token == self.read_token:
            raise ValueError("read_token is the same as token; use a different value")
        return self
