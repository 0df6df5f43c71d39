"""JSON Schemas of the messages that external producers and consumers use."""

import json

from pydantic.json_schema import GenerateJsonSchema

from schemas.messages.announcement import Announcement
from schemas.messages.base import Message
from schemas.messages.command import Command
from schemas.messages.event import Event
from schemas.messages.snapshot import Snapshot

MESSAGE_MODELS: dict[str, type[Message]] = {
    "snapshot": Snapshot,
    "command": Command,
    "event": Event,
    "announcement": Announcement,
}


def render_json_schema(name: str) -> str:
    dialect = {"$schema": GenerateJsonSchema.schema_dialect}
    return json.dumps(dialect | MESSAGE_MODELS[name].model_json_schema(), indent=2)
