"""JSON lines on standard error."""

import logging
import time

import structlog

_REPEAT_AFTER_SECONDS = 5


class _RateLimit(logging.Filter):
    """With brokers down, aiokafka logs each of its retries. One line from each call site is enough."""

    def __init__(self) -> None:
        super().__init__()
        self._last: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if not record.name.startswith("aiokafka"):
            return True
        site, now = (record.pathname, record.lineno), time.monotonic()
        if site in self._last and now - self._last[site] < _REPEAT_AFTER_SECONDS:
            return False
        self._last[site] = now
        return True


def configure_logs(service: str) -> None:
    structlog.contextvars.bind_contextvars(service=service)
    common: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.stdlib.add_log_level,
        structlog.stdlib.add_logger_name,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
    ]
    structlog.configure(
        processors=[*common, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
    )
    handler = logging.StreamHandler()
    handler.addFilter(_RateLimit())
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(processor=structlog.processors.JSONRenderer(), foreign_pre_chain=common)
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    for package in ("sliceq", f"sliceq_{service}"):
        logging.getLogger(package).setLevel(logging.INFO)
