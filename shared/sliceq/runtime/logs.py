"""JSON lines on standard error."""

import contextlib
import logging
import sys
import time
from collections.abc import Iterable
from typing import TextIO, cast

import msgspec
import structlog
from structlog.typing import EventDict, Processor

_REPEAT_AFTER_SECONDS = 5
_SAID_ONCE = "Sending username and password in the clear"
"""At each connection with SASL PLAIN and no TLS, and status makes one every few seconds."""


class _RateLimit(logging.Filter):
    """With brokers down, aiokafka logs each of its retries. One line from each call site is enough."""

    def __init__(self) -> None:
        super().__init__()
        self._last: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if not record.name.startswith("aiokafka"):
            return True
        site, now = (record.pathname, record.lineno), time.monotonic()
        if site in self._last and (record.msg == _SAID_ONCE or now - self._last[site] < _REPEAT_AFTER_SECONDS):
            return False
        self._last[site] = now
        return True


class _StandardError:
    """Drops what it cannot write: on a full disk, a line about a failure must not become a failure of its own."""

    def write(self, text: str) -> None:
        with contextlib.suppress(OSError):
            sys.stderr.write(text)

    def flush(self) -> None:
        with contextlib.suppress(OSError):
            sys.stderr.flush()


STANDARD_ERROR = cast(TextIO, _StandardError())


def configure_logs(service: str) -> None:
    def add_service(_logger: object, _level: str, line: EventDict) -> EventDict:
        return {**line, "service": service}

    common: list[Processor] = [
        add_service,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
    ]
    # Our own lines bypass `logging`, which costs as much as the decision that a line reports.
    structlog.configure(
        processors=[*common, structlog.processors.JSONRenderer()],
        logger_factory=structlog.WriteLoggerFactory(STANDARD_ERROR),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler(STANDARD_ERROR)
    handler.addFilter(_RateLimit())
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processor=structlog.processors.JSONRenderer(), foreign_pre_chain=[*common, structlog.stdlib.add_logger_name]
        )
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)


def log_at_once(lines: Iterable[EventDict]) -> None:
    """Lines of level info, in one write: after each write, a thread waits its turn while another decides."""
    common: EventDict = {}
    for processor in structlog.get_config()["processors"][:-1]:
        common = processor(None, "info", common)
    STANDARD_ERROR.write(msgspec.json.Encoder().encode_lines({**line, **common} for line in lines).decode())
