"""Logs one line per event, as JSON or as text. No logged value can start a new line."""

import json
import logging
import sys
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone

_STANDARD = {*logging.makeLogRecord({}).__dict__, "message", "color_message"}


@dataclass(frozen=True)
class LogStyle:
    as_json: bool = False
    level: str = "info"


_style = LogStyle()


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, timezone.utc)
        fields = {key: value for key, value in vars(record).items() if key not in _STANDARD}
        trace = self.formatException(record.exc_info) if record.exc_info else None
        if _style.as_json:
            event = {
                "time": time.isoformat(timespec="milliseconds"),
                "level": record.levelname.lower(),
                "pid": record.process,
                "message": record.getMessage(),
            }
            return json.dumps(event | fields | ({"trace": trace} if trace else {}), default=str)
        message = "".join(c if c.isprintable() else repr(c)[1:-1] for c in record.getMessage())
        line = f"{time.astimezone():%H:%M:%S} {record.levelname.lower():7} {message}"
        line += "".join(f" {key}={value!r}" for key, value in fields.items())
        return f"{line}\n{trace}" if trace else line


class _ToStandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        """Looks the stream up each time, since a progress bar replaces it."""
        with suppress(OSError, ValueError):
            sys.stderr.write(f"{self.format(record)}\n")
            sys.stderr.flush()


def configure_logs(style: LogStyle) -> None:
    global _style
    _style = style
    handler = _ToStandardError()
    handler.setFormatter(_Formatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("fusedet").setLevel(style.level.upper())
    logging.captureWarnings(True)


def current_style() -> LogStyle:
    return _style
