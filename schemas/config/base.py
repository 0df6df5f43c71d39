"""The base class of the configuration models, and the merging of configuration layers."""

from collections.abc import Mapping
from functools import cache
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ConfigDict, model_validator


class ConfigModel(BaseModel):
    """Rejects unknown keys. Key matching ignores case, dashes and underscores."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _normalize_field_names(cls, raw_value: Any) -> Any:
        if not isinstance(raw_value, Mapping):
            return {} if raw_value is None else raw_value
        field_names, normalized_fields = _get_field_names(cls), dict[Any, Any]()
        for key, value in raw_value.items():
            # YAML parses `{password:abc}` as one key, which must not appear in an error message.
            prefix, colon, _ = str(key).partition(":")
            if colon and _normalize_key(prefix) in field_names:
                raise ValueError(f"put a space after `{prefix}:`")
            field_name = field_names.get(_normalize_key(str(key)), key)
            if field_name in normalized_fields:
                raise ValueError(f"{field_name} is set twice; remove one")
            normalized_fields[field_name] = value
        return normalized_fields

    def dump_set_fields(self) -> dict[str, Any]:
        """Return only the explicitly set fields, for use as a layer in `merge_layers`."""
        return self.model_dump(mode="json", exclude_unset=True)


@cache
def _get_field_names(model: type[BaseModel]) -> dict[str, str]:
    """Map each normalized key to the field's alias or name."""
    keys = (field.alias or name for name, field in model.model_fields.items())
    return {_normalize_key(key): key for key in keys}


def _normalize_key(key: str) -> str:
    return key.strip().lower().replace("-", "").replace("_", "")


def normalize_keys(annotation: Any, raw_value: Any) -> Any:
    """Convert the keys of `raw_value` to the field names of `annotation`, for merging layers.

    User-defined keys such as job names are kept. So are duplicates, which validation rejects.
    """
    if not isinstance(raw_value, Mapping):
        return raw_value
    if get_origin(annotation) is dict:
        return {
            key: normalize_keys(get_args(annotation)[1], value) for key, value in raw_value.items()
        }
    if not (isinstance(annotation, type) and issubclass(annotation, ConfigModel)):
        for argument in get_args(annotation):
            raw_value = normalize_keys(argument, raw_value)
        return raw_value
    fields = annotation.model_fields.items()
    field_types: dict[Any, Any] = {field.alias or name: field.annotation for name, field in fields}
    names = [_get_field_names(annotation).get(_normalize_key(str(key)), key) for key in raw_value]
    if len(set(names)) < len(names):
        return raw_value
    named_values = zip(names, raw_value.values(), strict=True)
    return {name: normalize_keys(field_types.get(name), value) for name, value in named_values}


def merge_layers(base: Mapping[str, Any], *layers: Mapping[str, Any]) -> dict[str, Any]:
    """Deep-merge `layers` into a copy of `base`. Later layers take precedence."""
    merged_layer = dict(base)
    for layer in layers:
        for key, value in layer.items():
            is_nested = isinstance(value, Mapping) and isinstance(merged_layer.get(key), Mapping)
            merged_layer[key] = merge_layers(merged_layer[key], value) if is_nested else value
    return merged_layer


def wrap_in_list(value: Any) -> list[Any]:
    """Return a list unchanged, None as an empty list, and any other value as a one-item list."""
    return value if isinstance(value, list) else [] if value is None else [value]


def split_list(value: Any) -> list[Any]:
    """Return a list unchanged, and split any other value at commas and whitespace."""
    return value if isinstance(value, list) else str(value or "").replace(",", " ").split()
