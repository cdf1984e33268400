"""The types of JSON Schema: as values have them, and as documents spell them."""

from ..diagnostics import Findings, Place
from ..loader.node import BrokenRef, Node
from ..runtime.declarations import Json, Schema

JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_TYPE_SPELLINGS = {
    "string": "string str text file binary byte date datetime date-time time uuid guid url uri password char",
    "integer": "integer int long short int32 int64",
    "number": "number float double decimal numeric",
    "boolean": "boolean bool",
    "array": "array list",
    "object": "object dict map hash",
    "null": "null",
}
SPELLED = {spelling: name for name, spellings in _TYPE_SPELLINGS.items() for spelling in spellings.split()}


class Uncallable(Exception):
    """The operation being lowered cannot be called rightly."""

    def __init__(self, place: Place, code: str, message: str, help: str = "") -> None:
        super().__init__(message)
        self.place = place
        self.code = code
        self.help = help


def string(node: Node) -> str:
    """A string, or a number that its author forgot to quote. Anything else is empty."""
    return str(node.value) if type(node.value) in (str, int, float) else ""


def strings(node: Node) -> list[str]:
    """A list of strings, or one that stands alone."""
    return [text for each in (node, *node.elements()) if (text := string(each))]


def truth(value: object, default: bool = False) -> bool:
    if isinstance(value, str):
        return {"true": True, "yes": True, "false": False, "no": False}.get(value.lower(), default)
    return value if isinstance(value, bool) else default


def followed(node: Node, findings: Findings, outcome: str) -> Node:
    """Follow the `$ref`s of something that a call can do without. A broken one gives an empty node."""
    try:
        return node.follow()
    except BrokenRef as error:
        findings.repaired(error.place, "broken-ref", f"{error.message}; {outcome}", error.help)
        return Node(None, node.document, node.steps)


def named_types(declared: Json) -> list[str]:
    """What a document's `type` stands for, but for null."""
    spellings = declared if isinstance(declared, list) else [declared]
    types = {SPELLED.get(each.lower(), "null"): None for each in spellings if isinstance(each, str)}
    return [each for each in types if each != "null"]


def type_keyword(types: list[str]) -> str | list[str]:
    distinct = list(dict.fromkeys(types))
    return distinct[0] if len(distinct) == 1 else distinct


def types_of(schema: Schema) -> list[str]:
    declared = schema.get("type", [])
    return [declared] if isinstance(declared, str) else declared
