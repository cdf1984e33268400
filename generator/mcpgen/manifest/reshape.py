"""Renames, narrows, fixes and omits the arguments of an operation."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import TypeVar

from msgspec.structs import replace

from ..diagnostics import Findings
from ..loader.node import Node
from ..runtime.declarations import Operation, Schema, Slot
from ..runtime.schemas.walk import inline_ref
from .decoding import listed
from .format import ArgumentEntry, ToolEntry
from .inputs import keywords, supplied, unneeded, violation, with_required
from .mistakes import misplaced, unknown

PLACEMENT_KEYS = ("in", "style", "explode", "allow_reserved")

SlotT = TypeVar("SlotT", bound=Slot)


def slots(operation: Operation) -> tuple[Slot, ...]:
    """The places in the request that each take one argument."""
    body = operation.body
    return (*operation.parameters, *(body.fields if body and not body.whole else ()))


def spellings(operation: Operation) -> dict[str, str]:
    """The argument that each name stands for: its own name, or its wire name where only one argument has that."""
    counts = Counter(slot.name for slot in slots(operation))
    own = {name: name for name in operation.input.get("properties", {})}
    return {slot.name: slot.key for slot in slots(operation) if counts[slot.name] == 1 and slot.key in own} | own


def reshaped(
    operation: Operation, entry: ToolEntry, definitions: Mapping[str, Schema], findings: Findings
) -> tuple[Operation, dict[str, str]]:
    """The operation as `args`, `fixed` and `omit` change it, and the new name of each renamed argument."""
    tool = withheld(operation, entry, definitions, findings)
    names = _new_names(operation, tool, entry, findings)
    tool = renamed(tool, names)
    arguments = {name: entry.args[name] for name in names.values()}
    return closed(_refined(tool, arguments, definitions, findings), operation), names


def withheld(
    operation: Operation, entry: ToolEntry, definitions: Mapping[str, Schema], findings: Findings
) -> Operation:
    """The operation without the arguments in `fixed` and `omit`."""
    known, properties = spellings(operation), operation.input.get("properties", {})
    required = operation.input.get("required", [])
    fixed, omitted = {}, set()
    for name, at in entry.at["fixed"].items():
        if name not in known:
            unknown(findings, at, "argument", name, properties)
            continue
        fixed[known[name]] = at.value
        if fault := violation(at.value, inline_ref(properties[known[name]], {}), definitions):
            findings.error(at.place, "bad-fixed", f'the fixed value of "{name}" is invalid: {fault}')
    for at in listed(entry.at["omit"]):
        if (name := str(at.value)) not in entry.omit:
            continue
        if name not in known:
            unknown(findings, at, "argument", name, properties)
        elif known[name] in required and known[name] not in fixed:
            findings.error(at.place, "required-omitted", f'"{name}" is required', "give it a value under fixed instead")
        elif known[name] not in fixed:
            omitted.add(known[name])
    needs = operation.input.get("dependentRequired", {})
    for name in sorted(omitted & {each for given in needs.keys() - omitted for each in needs[given]}):
        help = "give it a value under fixed, or omit the whole body"
        findings.error(entry.at["omit"].place, "required-omitted", f'"{name}" is required in a body', help)
    tool = without(operation, omitted)
    return replace(tool, input=_hiding(supplied(tool.input, fixed), fixed), fixed=fixed)


def _hiding(schema: Schema, names: Collection[str]) -> Schema:
    properties = {name: each for name, each in schema.get("properties", {}).items() if name not in names}
    return unneeded(schema | {"properties": properties}, names)


def without(operation: Operation, omitted: Collection[str]) -> Operation:
    body = operation.body
    if body and body.whole:
        body = None if body.whole in omitted else body
    elif body:
        body = replace(body, fields=tuple(each for each in body.fields if each.key not in omitted))
    parameters = tuple(each for each in operation.parameters if each.key not in omitted)
    return replace(operation, parameters=parameters, body=body, input=_hiding(operation.input, omitted))


def _new_names(original: Operation, tool: Operation, entry: ToolEntry, findings: Findings) -> dict[str, str]:
    known, visible = spellings(original), tool.input["properties"]
    names: dict[str, str] = {}
    for name, argument in entry.args.items():
        misplaced(findings, argument, PLACEMENT_KEYS, "on an operation, which an overlay can change")
        source, at = (argument.source, argument.at["from"]) if argument.source else (name, argument.at)
        if source not in known:
            unknown(findings, at, "argument", source, original.input.get("properties", {}))
        elif known[source] not in visible:
            _clash(findings, at, f'"{source}" is also fixed or omitted', "keep it in one place")
        elif known[source] in names:
            _clash(findings, at, f'"{source}" is already the argument "{names[known[source]]}"', "keep one of the two")
        else:
            names[known[source]] = name
    for old, name in list(names.items()):
        if name in tool.fixed or (name in visible and name not in names):
            _clash(findings, entry.args[name].at, f'the operation has another argument "{name}"', "rename or omit it")
            del names[old]
    return names


def _clash(findings: Findings, at: Node, message: str, help: str) -> None:
    findings.error(at.place, "name-clash", message, help)


def renamed(operation: Operation, names: Mapping[str, str]) -> Operation:
    def moved(slot: SlotT) -> SlotT:
        name = names.get(slot.key, slot.key)
        return replace(slot, argument="" if name == slot.name else name)

    body = operation.body
    if body and body.whole:
        body = replace(body, whole=names.get(body.whole, body.whole))
    elif body:
        body = replace(body, fields=tuple(map(moved, body.fields)))
    properties = {names.get(name, name): each for name, each in operation.input.get("properties", {}).items()}
    required = [names.get(name, name) for name in operation.input.get("required", ())]
    schema = with_required(operation.input | {"properties": properties}, required)
    if needs := schema.get("dependentRequired"):
        schema["dependentRequired"] = {names.get(name, name): [names.get(n, n) for n in needs[name]] for name in needs}
    return replace(operation, parameters=tuple(map(moved, operation.parameters)), body=body, input=schema)


def _refined(
    tool: Operation, arguments: Mapping[str, ArgumentEntry], definitions: Mapping[str, Schema], findings: Findings
) -> Operation:
    properties, required = dict(tool.input["properties"]), list(tool.input.get("required", ()))
    for name, argument in arguments.items():
        if changes := keywords(argument, findings):
            # Beside a $ref a keyword could only add to what is there, and the author's must replace it.
            shared = definitions if changes.keys() - {"description", "title"} else {}
            properties[name] = inline_ref(properties[name], shared) | changes
        if argument.required is True and name not in required:
            required.append(name)
        elif argument.required is False and name in required:
            if name in {each.key for each in tool.parameters if each.location == "path"}:
                message = f'"{name}" is part of the path, so it cannot be optional'
                findings.error(argument.at["required"].place, "required-omitted", message, "fix it, or ask for it")
            required.remove(name)
    return replace(tool, input=with_required(tool.input | {"properties": properties}, required))


def closed(tool: Operation, original: Operation) -> Operation:
    """An open body takes any argument, so the names that were taken away must be refused by name."""
    if tool.input.get("additionalProperties") is False and "patternProperties" not in tool.input:
        return tool
    names = {*original.input.get("properties", {}), *(slot.name for slot in slots(original))}
    if not (refused := sorted(names - set(tool.input["properties"]))):
        return tool
    rule: Schema = {"not": {"enum": refused}}
    if "propertyNames" in tool.input:
        rule = {"allOf": [tool.input["propertyNames"], rule]}
    return replace(tool, input=tool.input | {"propertyNames": rule})
