"""Infer the type of a JMESPath expression from the type of the reply, and find the fields that the reply lacks."""

from collections.abc import Mapping
from functools import reduce
from typing import Any, NamedTuple

import jmespath

from ..model import UNKNOWN, ValueType, union
from ..runtime.prose import series, shown
from .mistakes import nearest, suggesting

_LISTED = 160
_RETURNS = {
    "number": ("abs", "avg", "ceil", "floor", "length", "sum", "to_number"),
    "string": ("join", "to_string", "type"),
    "boolean": ("contains", "ends_with", "starts_with"),
}


class Problem(NamedTuple):
    message: str
    help: str


class Inference:
    """After a problem the type is unknown, so that one cause gives one problem."""

    def __init__(self) -> None:
        self.problems: list[Problem] = []
        self.reads: dict[str, ValueType] = {}
        """The documented fields that were read, by their path in the reply."""
        self.listed: dict[str, bool] = {}
        """Whether the document lists each field that was read. An object may allow fields that it does not list."""

    def of(self, expression: str, reply: ValueType) -> ValueType:
        return self._visit(jmespath.compile(expression).parsed, reply)

    def field(self, value: ValueType, name: str) -> ValueType:
        if value.path is not None and value.fields:
            self.listed[f"{value.path}.{name}".removeprefix(".")] = name in value.fields
        if name in value.fields:
            found = value.fields[name]()
            self.reads[found.path or name] = found
            return found
        if not value.types or value.others:
            return value.others() if value.others else UNKNOWN
        if "object" in value.types:
            help = suggesting(nearest(name, value.fields), f"choose from {series(sorted(value.fields), _LISTED)}")
            return self._problem(f'{_subject(value)} has no field "{name}"', help)
        help = f"write [].{name} to take it from each item" if "array" in value.types else ""
        return self._problem(f'{_subject(value)} is {_kind(value)}, so it has no field "{name}"', help)

    def _item(self, value: ValueType) -> ValueType:
        if not value.types or "array" in value.types:
            return value.item()
        lists = [name for name, each in value.fields.items() if "array" in each().types]
        return self._problem(f"{_subject(value)} is {_kind(value)}, not an array", suggesting(next(iter(lists), None)))

    def _values(self, value: ValueType) -> ValueType:
        if value.types and "object" not in value.types:
            return self._problem(f"{_subject(value)} is {_kind(value)}, not an object", "")
        return union([each() for each in (*value.fields.values(), value.others) if each])

    def _problem(self, message: str, help: str) -> ValueType:
        self.problems.append(Problem(message, help))
        return UNKNOWN

    def _visit(self, node: Any, value: ValueType) -> ValueType:
        children = node["children"]
        match node["type"]:
            case "field":
                return self.field(value, node["value"])
            case "current" | "identity":
                return value
            case "subexpression" | "index_expression" | "pipe" | "key_val_pair":
                return reduce(lambda left, child: self._visit(child, left), children, value)
            case "index":
                return self._item(value)
            case "slice":
                return _array(self._item(value))
            case "flatten":
                item = self._item(self._visit(children[0], value))
                if "array" not in item.types:
                    return _array(item)
                return _array(item.item() if item.types == {"array"} else union([item, item.item()]))
            case "projection" | "filter_projection":
                item = self._item(self._visit(children[0], value))
                for condition in children[2:]:
                    self._visit(condition, item)
                return _array(self._visit(children[1], item))
            case "value_projection":
                return _array(self._visit(children[1], self._values(self._visit(children[0], value))))
            case "multi_select_dict":
                return _object({child["value"]: self._visit(child, value) for child in children})
            case "multi_select_list":
                return _array(union([self._visit(child, value) for child in children]))
            case "or_expression" | "and_expression":
                return union([self._visit(child, value) for child in children])
            case "comparator" | "not_expression":
                operands = [self._visit(child, value) for child in children]
                if node.get("value") in ("eq", "ne"):
                    self._check_literal(operands[0], children[1])
                    self._check_literal(operands[1], children[0])
                return ValueType(frozenset({"boolean"}))
            case "function_expression":
                return self._function(node["value"], children, value)
        return UNKNOWN

    def _check_literal(self, value: ValueType, other: Any) -> None:
        """A comparison with a value that the field never has gives the same answer for every reply."""
        literal = other.get("value") if other["type"] == "literal" else None
        if isinstance(literal, str) and literal and value.enum is not None and literal not in value.enum:
            choices = [each for each in value.enum if isinstance(each, str)]
            help = suggesting(nearest(literal, choices), f"choose from {series(list(map(shown, value.enum)), _LISTED)}")
            self._problem(f"{_subject(value)} is never {shown(literal)}", help)

    def _function(self, name: str, children: list[Any], value: ValueType) -> ValueType:
        operands = [self._visit(child, value) for child in children if child["type"] != "expref"]
        keys = [child["children"][0] for child in children if child["type"] == "expref"]
        match name, operands, keys:
            case "map", [array], [key]:
                return _array(self._visit(key, self._item(array)))
            case "sort_by" | "max_by" | "min_by", [array], [key]:
                self._visit(key, item := self._item(array))
                return _array(item) if name == "sort_by" else item
            case "sort" | "reverse", [same], []:
                return same
            case "max" | "min", [array], []:
                return self._item(array)
            case "values", [mapping], []:
                return _array(self._values(mapping))
            case "to_array", [single], []:
                return _array(union([single, single.item()]) if "array" in single.types else single)
            case "not_null" | "merge", _, []:
                return union(operands)
        return ValueType(frozenset(kind for kind, names in _RETURNS.items() if name in names))


def _array(item: ValueType) -> ValueType:
    return ValueType(frozenset({"array"}), item=lambda: item)


def _object(members: Mapping[str, ValueType]) -> ValueType:
    return ValueType(frozenset({"object"}), {name: each.itself for name, each in members.items()})


def _subject(value: ValueType) -> str:
    if value.path is None:
        return "the value made here"
    return f'"{value.path}" in the documented reply' if value.path else "the documented reply"


def _kind(value: ValueType) -> str:
    return " or ".join(f"{'an' if each[0] in 'aio' else 'a'} {each}" for each in sorted(value.types))
