"""User-facing errors. Each message states the cause and the fix."""

import difflib
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

MAX_REPORTED_ERRORS = 20


class AutopilotError(Exception):
    """A failure that the caller's input did not cause. The CLI exits with status 1."""


class InputError(AutopilotError):
    """An invalid argument or input file. The CLI exits with status 2."""


def validate_model[Model: BaseModel](model: type[Model], raw_value: Any, source: str) -> Model:
    """Validate `raw_value`, or raise InputError with one line per error, prefixed by `source`."""
    try:
        return model.model_validate(raw_value)
    except ValidationError as error:
        lines = format_validation_error(error, model)
        raise InputError("\n".join(f"{source}: {line}" for line in lines)) from None


def format_validation_error(error: ValidationError, model: type[BaseModel]) -> list[str]:
    """Return one `key: cause` line per error. Input values are omitted, as they may be secrets."""
    return format_error_details(error.errors(), model)


def format_error_details(details: Sequence[ErrorDetails], model: type[BaseModel]) -> list[str]:
    return [
        f"{'.'.join(map(str, detail['loc']))}: {_format_cause(detail, model)}".removeprefix(": ")
        for detail in details[:MAX_REPORTED_ERRORS]
    ]


def _format_cause(detail: ErrorDetails, model: type[BaseModel]) -> str:
    match detail["type"]:
        case "extra_forbidden":
            key = detail["loc"][-1]
            matches = difflib.get_close_matches(str(key), _collect_property_names(model), n=1)
            if matches == [key]:
                return "this key belongs at another level; check its indentation"
            return f"unknown key; {f'did you mean {matches[0]}?' if matches else 'remove it'}"
        case "missing":
            return "this key is required"
        case "literal_error" if detail["input"] == detail["ctx"]["expected"]:
            return f"should be {detail['ctx']['expected']}, without quotes"
        case "model_type" | "dict_type":
            return "expected a mapping, as in `key: value`"
    return detail["msg"].removeprefix("Value error, ").replace("Input should", "should")


def _collect_property_names(model: type[BaseModel]) -> set[str]:
    schema = model.model_json_schema(mode="serialization")
    definitions = [schema, *schema.get("$defs", {}).values()]
    return {key for definition in definitions for key in definition.get("properties", {})}
