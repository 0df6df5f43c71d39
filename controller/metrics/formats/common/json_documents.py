"""Document framing and timestamps for the JSON formats."""

from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Any

import msgspec

from controller.metrics.samples import to_epoch_seconds

JsonTimestamp = float | str | None

_Rfc3339 = Annotated[datetime, msgspec.Meta(tz=True)]


class DocumentDecoder[Document]:
    """Decodes one object, concatenated objects, or an array; forwarders batch in either way."""

    def __init__(self, document_type: type[Document]) -> None:
        union_type: Any = document_type | list[document_type]  # type: ignore[valid-type]
        self._decoder = msgspec.json.Decoder(union_type, strict=False)

    def decode_documents(self, message: bytes) -> Iterator[Document]:
        for decoded_value in self._decoder.decode_lines(message):
            yield from decoded_value if isinstance(decoded_value, list) else [decoded_value]


def parse_timestamp(timestamp: JsonTimestamp, default_time: float) -> float:
    """Return epoch seconds for an RFC 3339 string or an epoch time in any unit."""
    if timestamp is None:
        return default_time
    if isinstance(timestamp, str) and not timestamp.isdecimal():
        time: datetime = msgspec.convert(timestamp, _Rfc3339)
        return time.timestamp()
    return to_epoch_seconds(float(timestamp))
