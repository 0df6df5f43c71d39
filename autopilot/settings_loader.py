"""Loads YAML files, and merges the settings file with the environment and command-line options."""

import codecs
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

lazy from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsError

from schemas.config.base import merge_layers, normalize_keys
from schemas.config.settings import Settings
from schemas.config.yaml_loader import MAX_DOCUMENT_BYTES, parse_yaml
from schemas.errors import InputError, validate_model
lazy from streams.kafka.config import find_property_error

ENVIRONMENT_PREFIX = "AUTOPILOT_"


def detect_encoding(content: bytes) -> str:
    """Detect UTF-16 by its byte-order mark, as Excel and Windows PowerShell write it."""
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return "utf-16" if is_utf16 else "utf-8-sig"


def read_yaml_file(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            return parse_yaml(file.read(MAX_DOCUMENT_BYTES + 1), str(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from None


def load_settings(path: Path | None, options: Mapping[str, Any] | None = None) -> Settings:
    """`options` override the environment, which overrides the file at `path`."""
    file_layer = (read_yaml_file(path) if path else None) or {}
    source = str(path or "settings")
    if not isinstance(file_layer, dict):
        raise InputError(f"{source}: expected a mapping, as in `defaults: {{mode: off}}`")
    if environment_layer := _read_environment():
        source += f" (with {ENVIRONMENT_PREFIX}* variables)"
    option_layer = {key: value for key, value in (options or {}).items() if value}
    layers = (
        normalize_keys(Settings, layer) for layer in (file_layer, environment_layer, option_layer)
    )
    settings = validate_model(Settings, merge_layers(*layers), source)
    _validate_kafka_properties(settings, source)
    return settings


def _validate_kafka_properties(settings: Settings, source: str) -> None:
    """Only librdkafka knows its properties, and the settings models cannot import it."""
    connections_by_key = {
        "kafka": settings.kafka,
        "ingest.kafka": settings.ingest and settings.ingest.kafka,
        **{f"source_kafka.{index}": kafka for index, kafka in enumerate(settings.source_kafka)},
    }
    for key, kafka in connections_by_key.items():
        if kafka and kafka.properties and (cause := find_property_error(kafka.properties)):
            raise InputError(
                f"{source}: {key}.properties: {cause}; see librdkafka's configuration reference"
            )


def _read_environment() -> dict[str, Any]:
    # Returning early avoids the slow import of pydantic_settings.
    prefixes = tuple(f"{ENVIRONMENT_PREFIX}{key.upper()}" for key in Settings.model_fields)
    if not any(name.upper().startswith(prefixes) for name in os.environ):
        return {}

    class EnvironmentSettings(Settings, BaseSettings):  # type: ignore[misc]
        pass

    try:
        return EnvSettingsSource(
            EnvironmentSettings, env_prefix=ENVIRONMENT_PREFIX, env_nested_delimiter="__"
        )()
    except SettingsError as error:
        raise InputError(f"{ENVIRONMENT_PREFIX}* variables: {error}; write it as JSON") from None
