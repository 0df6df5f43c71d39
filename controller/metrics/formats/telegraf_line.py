"""InfluxDB's line protocol, as Telegraf writes it."""

from collections.abc import Iterator

from line_protocol_parser import LineFormatError, parse_line  # type: ignore[import-untyped]

from controller.metrics.formats.common.telegraf import convert_fields
from controller.metrics.samples import DataPoint, to_epoch_seconds


def parse_points(message: bytes, received_at: float) -> Iterator[DataPoint]:
    try:
        line = parse_line(message)
    except LineFormatError as error:
        raise ValueError(str(error).rstrip(".")) from None
    time = received_at if line["time"] is None else to_epoch_seconds(line["time"])
    return convert_fields(line["measurement"], line["tags"], line["fields"], time)
