"""Writes the server's log to stderr: a JSON object a line, or plain lines for a terminal."""

import logging
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from urllib.parse import unquote

import msgspec

from ..declarations import JsonObject
from ..masking import MASK, Secret, mask_text, request_secrets
from ..settings import Settings
from ..streams import writers
from ..upstream.auth.fields import parse_operator_headers, secrets_in_path
from ..upstream.variables import HEADERS, URL

_SECRET_VARIABLE = re.compile(
    r"^MCP_AUTH_(?!.*_(?:URL|SCOPES|AUDIENCE)$)|^OTEL_.*_HEADERS"
    r"|(?:^|_)(?:TOKEN|SECRET|PASSWORD|KEY)S?$"
)
_PART = re.compile(r'[^\s,:"{}]+')
_URL_PASSWORD = re.compile(r"://[^/:@]*:([^/]+)@")
# Masking a shorter value would garble ordinary words.
_MIN_MASKED = 6

_log = logging.getLogger("mcp")
_encode = msgspec.json.Encoder(enc_hook=str).encode


class LogFormatter(logging.Formatter):
    """Formats a record with secrets masked, and with the fields given as `extra={"fields": ...}`."""

    def __init__(self, environ: Mapping[str, str], *, readable: bool) -> None:
        super().__init__()
        self._readable = readable
        self._secrets = [Secret(each) for each in set(_secrets(environ)) if len(each) >= _MIN_MASKED]

    def format(self, record: logging.LogRecord) -> str:
        time, level = datetime.fromtimestamp(record.created, UTC), record.levelname.lower()
        message = self._masked(record.getMessage())
        fields = {name: self._masked_field(value) for name, value in getattr(record, "fields", {}).items()}
        trace = self._masked(self.formatException(record.exc_info)) if record.exc_info else ""
        return self.line(time, level, record.name, message, fields, trace)

    def line(self, time: datetime, level: str, logger: str, message: str, fields: JsonObject, trace: str = "") -> str:
        if self._readable:
            pairs = "".join(f" {name}={value}" for name, value in fields.items())
            return f"{time.astimezone():%H:%M:%S} {level:7} {message}{pairs}\n{trace}".rstrip()
        line: JsonObject = {"time": time, "level": level, "logger": logger, "message": message, **fields}
        return _encode(line | {"exception": trace} if trace else line).decode()

    def _masked_field(self, value: object) -> object:
        return value if (masked := self._masked(text := str(value))) == text else masked

    def _masked(self, text: str) -> str:
        """Mask credentials, which a handler's exception or a library's message may quote."""
        text = text.encode(errors="backslashreplace").decode()
        return mask_text([*self._secrets, *request_secrets.get()()], text, strict=True, replacement=MASK)


def configure_logging(settings: Settings) -> None:
    """Send the log to stderr, unless the application has set up logging of its own."""
    handler = logging.StreamHandler()
    handler.setFormatter(LogFormatter(settings.environ, readable=sys.stderr.isatty()))
    logging.basicConfig(handlers=[handler])
    _log.setLevel(settings.log_level.upper())


def log_event(logger: logging.Logger, event: str, fields: JsonObject) -> None:
    """Log a frequent event at level info, on a child of the server's logger.

    A LogRecord is a tenth of a small call's cost, so one is made only if the application has its own handlers.
    """
    if not logger.isEnabledFor(logging.INFO):
        return
    customized = logger.handlers or logger.filters or _log.handlers or not (logger.propagate and _log.propagate)
    match logging.root.handlers:
        case [logging.StreamHandler(formatter=LogFormatter() as lines, level=0, filters=[]) as handler] if (
            not customized
        ):
            line = lines.line(datetime.now(UTC), "info", logger.name, event, fields) + "\n"
            if writer := writers.get(handler.stream):
                writer.write(line.encode(errors="backslashreplace"), audit=True)
                return
            # As with any log line, a closed or full stream does not fail the call.
            with suppress(OSError, ValueError):
                handler.stream.write(line)
                handler.stream.flush()
        case _:
            logger.info(event, extra={"fields": fields})


def _secrets(environ: Mapping[str, str]) -> Iterator[str]:
    for name, value in environ.items():
        if name.startswith(HEADERS):
            with suppress(ValueError):
                yield from (secret.value for secret in parse_operator_headers(value.strip()).secrets)
        elif name.startswith(URL):
            yield from (secret.value for secret in secrets_in_path(value.partition("//")[2]))
        elif _SECRET_VARIABLE.search(name):
            yield from (value.strip(), *_PART.findall(value))
        for password in _URL_PASSWORD.findall(value):
            yield from (password, unquote(password))
