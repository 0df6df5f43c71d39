"""Decodes a file of shipper messages, such as a dump of a Kafka topic."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from typing import BinaryIO

from controller.metrics.decoder import (
    MAX_MESSAGE_BYTES,
    MESSAGE_SIZE_ERROR,
    DecodeResult,
    decode_message,
)
from controller.metrics.formats.registry import is_protobuf
from controller.metrics.names import find_metric_name
from schemas.config.ingest import FormatName
from schemas.errors import InputError

_CLOSING_BRACKETS = {b"{": b"}", b"[": b"]"}
_PROTOBUF_DETECTION_LINES = 200  # Protobuf contains many line feed bytes.


def decode_file(
    file: BinaryIO, now: float, format_name: FormatName
) -> Iterator[tuple[int, DecodeResult]]:
    """Yield the first line number and the result of each message that names a needed metric."""
    for line_number, message in _read_messages(file):
        if find_metric_name(message):
            yield line_number, decode_message(message, now, format_name)


def _read_messages(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    lines = iter(partial(file.readline, MAX_MESSAGE_BYTES + 1), b"")
    first_lines = [next(lines, b"").removeprefix(BOM_UTF8)]
    if first_lines == [b"\n"]:
        first_lines += islice(lines, _PROTOBUF_DETECTION_LINES)
        if is_protobuf(prefix := b"".join(first_lines)):
            yield 1, prefix + file.read(MAX_MESSAGE_BYTES)
            return
    numbered_lines = enumerate(chain(first_lines, lines), start=1)
    for line_number, line in numbered_lines:
        message = bytearray(line)
        # Pretty-printed JSON ends at the closing bracket in the first column.
        if closing_bracket := _CLOSING_BRACKETS.get(line.rstrip()):
            while (
                len(message) <= MAX_MESSAGE_BYTES and line and not line.startswith(closing_bracket)
            ):
                message += (line := next(numbered_lines, (0, b""))[1])
        if len(message) > MAX_MESSAGE_BYTES:
            raise InputError(
                f"line {line_number}: {MESSAGE_SIZE_ERROR}; put each message on a separate line"
            )
        yield line_number, bytes(message)
