"""Generates the Markdown settings reference from the settings models."""

from collections.abc import Iterator
from typing import Any, get_args, get_origin

from pydantic import BaseModel, TypeAdapter
from pydantic.fields import FieldInfo

from schemas.config.settings import Settings

_INTRODUCTION = """\
# Settings

`autopilot settings` prints this page, and `autopilot validate FILE` checks a settings file.

- The file is YAML. Keys are case-insensitive, and take `-` or `_`. Unknown keys are rejected.
- Durations are written as `90s`, `10m`, `10 min` or `4h`; sizes as `4GiB`, `4g` or `4096m`; ratios
  as `80%` or `0.8`.
- A secret is a literal string, `{file: PATH}` or `{env: NAME}`.
- Environment variables such as `AUTOPILOT_KAFKA__BOOTSTRAP_SERVERS` override the file, and the
  options of `autopilot run` override both. The service reads them at startup.
"""
_CONTAINER_PREFIXES: dict[object, str] = {list: "list of ", dict: "map of name to "}
# Type labels by JSON Schema `format`, or else `type`.
_TYPE_LABELS = {
    "span": "duration",
    "size": "size",
    "share": "ratio",
    "password": "secret",
    "path": "path",
    "time": "time of day",
    "date": "date",
    "date-time": "date and time",
    "string": "string",
    "integer": "integer",
    "number": "number",
    "boolean": "`true`, `false`",
    "array": "list",
    "object": "map",
}

type KeyPathsByModel = dict[type[BaseModel], list[str]]


def render_settings_reference() -> str:
    key_paths: KeyPathsByModel = {}
    _collect_key_paths(Settings, "", key_paths)
    return "\n".join([_INTRODUCTION, *(_render_section(model, key_paths) for model in key_paths)])


def _collect_key_paths(model: type[BaseModel], path: str, key_paths: KeyPathsByModel) -> None:
    """Descend into each model only once, as it is documented under its first key path."""
    key_paths.setdefault(model, []).append(path)
    if len(key_paths[model]) == 1:
        for name, field in model.model_fields.items():
            field_path = f"{path}.{field.alias or name}".lstrip(".")
            for nested_model in _find_models(field.annotation):
                _collect_key_paths(nested_model, field_path, key_paths)


def _find_models(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _find_models(argument)


def _render_section(model: type[BaseModel], key_paths: KeyPathsByModel) -> str:
    first_path, *other_paths = key_paths[model]
    lines = [f"## `{first_path}`" if first_path else "## Top level", ""]
    if other_paths:
        lines += [f"Also applies to {', '.join(f'`{path}`' for path in other_paths)}.", ""]
    lines += ["| Key | Type | Default | Description |", "|---|---|---|---|"]
    for name, field in model.model_fields.items():
        cells = (
            f"`{field.alias or name}`",
            _format_type(field, key_paths),
            _format_default(field),
            " ".join((field.description or "").split()),
        )
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join([*lines, ""])


def _format_type(field: FieldInfo, key_paths: KeyPathsByModel) -> str:
    if model := next(_find_models(field.annotation), None):
        prefix = _CONTAINER_PREFIXES.get(get_origin(field.annotation), "")
        return f"{prefix}[mapping](#{key_paths[model][0].replace('.', '')})"
    schema = TypeAdapter(field.rebuild_annotation()).json_schema()
    schema = schema.get("anyOf", [schema])[0]
    if choices := schema.get("enum") or ("const" in schema and [schema["const"]]):
        return ", ".join(f"`{choice}`" for choice in choices)
    return _TYPE_LABELS[schema.get("format") or schema["type"]]


def _format_default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    if field.default_factory or field.default in (None, ""):
        return ""
    default = TypeAdapter(field.rebuild_annotation()).dump_python(field.default, mode="json")
    return f"`{str(default).lower() if isinstance(default, bool) else default}`"
