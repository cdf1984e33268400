"""The argument with which a caller selects fields of a reply."""

from typing import TYPE_CHECKING

from ..declarations import Schema

if TYPE_CHECKING:
    from .expressions import Selection

SELECT = "_select"
SELECT_SCHEMA: Schema = {"type": "string", "description": "JMESPath to trim the reply, e.g. items[].{id:id,name:name}"}


def parse_selection(value: object) -> "Selection | None":
    """Raises ToolError for a bad expression. Models fill an optional string with an empty one, which selects all."""
    if value is None or value == "":
        return None
    from .expressions import Selection

    return Selection(value)
