"""The base class of the message models."""

from pydantic import BaseModel, ConfigDict


class Message(BaseModel):
    """A message or a nested object of one. Unknown fields are ignored for forward compatibility."""

    model_config = ConfigDict(
        frozen=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
        defer_build=True,
    )
