"""Decodes JSON messages into models."""

from pydantic import BaseModel, ValidationError

from schemas.errors import InputError, format_validation_error

MAX_MESSAGE_BYTES = 2**20
_MAX_ERRORS_PER_MESSAGE = 3


def parse_message[Model: BaseModel](model: type[Model], content: bytes, description: str) -> Model:
    """Parse at most MAX_MESSAGE_BYTES. Errors name the type by `description`, as in "a command"."""
    if len(content) > MAX_MESSAGE_BYTES:
        raise InputError(f"{description} must not exceed {MAX_MESSAGE_BYTES >> 20} MiB")
    return validate_json(model, content, description)


def validate_json[Model: BaseModel](
    model: type[Model], content: bytes | str, description: str
) -> Model:
    try:
        # A field with an alias has only that name on the wire.
        return model.model_validate_json(content, by_name=False)
    except ValidationError as error:
        causes = format_validation_error(error, model)[:_MAX_ERRORS_PER_MESSAGE]
        raise InputError(f"not {description}: {'; '.join(causes)}") from None
