"""Sends unprocessable messages to the dead-letter topic, so that they block no consumer."""

import time

import structlog
from prometheus_client import Counter

from controller.state.records import encode_record
from schemas.errors import AutopilotError
from schemas.messages.dead_letter import DeadLetter
from streams.kafka.client import KafkaClient

DEAD_LETTERS = Counter(
    "autopilot_dead_letters", "Messages sent to the dead-letter topic, by source topic.", ["topic"]
)

_MAX_CONTENT_BYTES = 2**16
_MAX_CAUSE_LENGTH = 2000
_LOG_INTERVAL_SECONDS = 10.0

log = structlog.get_logger()
_next_log_times: dict[str, float] = {}


def send_dead_letter(
    kafka_client: KafkaClient,
    topic: str,
    partition: int,
    offset: int,
    content: bytes | None,
    error: Exception,
) -> None:
    """Logs at most one warning per `topic` every `_LOG_INTERVAL_SECONDS`."""
    is_expected = isinstance(error, AutopilotError)
    cause = (str(error) if is_expected else f"unexpected {error!r}")[:_MAX_CAUSE_LENGTH]
    content = content or b""
    dead_letter = DeadLetter(
        version=1,
        topic=topic,
        partition=partition,
        offset=offset,
        cause=cause,
        length=len(content),
        content=content[:_MAX_CONTENT_BYTES].decode(errors="backslashreplace"),
    )
    kafka_client.enqueue_message("dead-letters", None, encode_record(dead_letter))
    DEAD_LETTERS.labels(topic).inc()
    if time.monotonic() > _next_log_times.get(topic, 0):
        _next_log_times[topic] = time.monotonic() + _LOG_INTERVAL_SECONDS
        log.warning(
            f"sent a message to the dead-letter topic {kafka_client.get_name('dead-letters')} "
            f"({cause}); correct its producer",
            topic=topic,
            partition=partition,
            offset=offset,
            exc_info=None if is_expected else error,
        )
