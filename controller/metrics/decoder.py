"""Decodes a shipper's message into the samples that snapshots need."""

from codecs import BOM_UTF8
from typing import NamedTuple

from controller.metrics.formats.registry import FORMATS, LINE_FORMATS, detect_format
from controller.metrics.names import find_metric_lines
from controller.metrics.samples import Sample, build_sample
from schemas.config.ingest import FormatName
from schemas.errors import InputError
from schemas.units import MIB, format_bytes

MAX_MESSAGE_BYTES = 32 * MIB
MESSAGE_SIZE_ERROR = f"the message exceeds the limit of {format_bytes(MAX_MESSAGE_BYTES)}"
_PARSE_ERRORS = (ValueError, OverflowError, RecursionError)


class DecodeResult(NamedTuple):
    samples: list[Sample]
    error: InputError | None
    """The first error that made all or part of the message unusable."""


def decode_message(
    message: bytes, received_at: float, format_name: FormatName = "auto"
) -> DecodeResult:
    """Callers first skip each message in which `names.find_metric_name` finds no match."""
    if len(message) > MAX_MESSAGE_BYTES:
        return DecodeResult([], InputError(MESSAGE_SIZE_ERROR))
    message = message.removeprefix(BOM_UTF8)
    try:
        format_name = detect_format(message) if format_name == "auto" else format_name
    except InputError as error:
        return DecodeResult([], error)
    except _PARSE_ERRORS as error:
        return DecodeResult([], _build_parse_error("JSON", error))
    samples, first_error = [], None
    for chunk in find_metric_lines(message) if format_name in LINE_FORMATS else [message]:
        try:
            for point in FORMATS[format_name].parse_points(chunk, received_at):
                try:
                    if sample := build_sample(point):
                        samples.append(sample)
                except InputError as error:
                    first_error = first_error or error
        except _PARSE_ERRORS as error:
            first_error = first_error or _build_parse_error(format_name, error)
    return DecodeResult(samples, first_error)


def _build_parse_error(format_name: str, error: Exception) -> InputError:
    return InputError(
        f"not valid {format_name} ({str(error)[:200]}); check the shipper's output and the topic's"
        " `format` setting"
    )
