"""`{name}` in a prompt or a confirmation message."""

import re
from collections.abc import Mapping

from .declarations import Json
from .json_codec import encode

# Doubled braces are literal, and so are braces around anything but a name, such as a JSON example.
_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([A-Za-z_][\w.-]*)\}")


def placeholders(text: str) -> list[str]:
    return [name for name in _PLACEHOLDER.findall(text) if name]


def fill(text: str, values: Mapping[str, Json]) -> str:
    """In one pass, so that braces in a value stay text. A name without a value leaves a gap."""
    return _PLACEHOLDER.sub(lambda match: spelled(values.get(match[1], "")) if match[1] else match[0][0], text)


def spelled(value: Json) -> str:
    """Text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else encode(value).decode()
