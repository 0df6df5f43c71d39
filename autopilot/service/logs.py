"""Logging to standard error: formatted text on a terminal, and JSON lines otherwise."""

import logging
import sys

import structlog
from structlog.typing import EventDict, Processor

from autopilot.cli.output import sanitize_text

# These log a traceback for every retry. The supervisor logs each outage once, with its fix.
_SUPPRESSED_LOGGERS = ("aiokafka", "faust", "mode", "asyncio")


def configure_logs(*, verbose: bool) -> None:
    renderers: list[Processor] = (
        [
            _sanitize_event,
            structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback),
        ]
        if sys.stderr.isatty()
        else [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    )
    metadata_processors: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
    ]
    structlog.configure(
        processors=metadata_processors + renderers,
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=metadata_processors,
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *renderers],
        )
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.captureWarnings(True)
    for name in _SUPPRESSED_LOGGERS:
        logging.getLogger(name).setLevel(logging.INFO if verbose else logging.CRITICAL + 1)


def _sanitize_event(_logger: object, _method_name: str, event: EventDict) -> EventDict:
    return {
        key: sanitize_text(value) if isinstance(value, str) else value
        for key, value in event.items()
    }
