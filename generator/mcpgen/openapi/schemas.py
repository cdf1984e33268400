"""Converts the schemas of any OpenAPI version to JSON Schema 2020-12 that every host accepts."""

from collections.abc import Iterable
from contextlib import suppress

import msgspec

from ..diagnostics import Findings
from ..loader.node import BrokenRef, Node
from ..runtime.declarations import Schema
from ..runtime.schemas.walk import DEFS, children
from .constraints import (
    LIMITS,
    allowing,
    annotations,
    conditions,
    constraints,
    declared_types,
    item_choices,
    portable,
    with_conditions,
)
from .merging import CONDITIONS, Components, Shape, Shapes
from .prose import joined
from .values import string, strings, type_keyword, types_of

_MAX_DEPTH = 24
"""What lies deeper becomes a definition, so that no reader of the schema runs out of stack."""
_MAX_INLINED_BYTES = 300
_REFINEMENTS = LIMITS | {"enum", "const", "pattern", "items", "additionalProperties", *CONDITIONS}


class Schemas:
    """Converts each schema once. Results are shared, so nobody may change one in place."""

    hidden = "readOnly"
    """Marks the properties that do not travel in this direction."""

    def __init__(self, shapes: Shapes, components: Components, findings: Findings, namespace: str = "") -> None:
        self.shapes = shapes
        self._components = components
        self._findings = findings
        self._namespace = f"{namespace}." if namespace else ""
        self._converted: dict[tuple[object, ...], Schema] = {}
        self._promised: dict[str, tuple[Shape, bool]] = {}
        self._defined: dict[str, Schema] = {}

    def convert(self, *nodes: Node, depth: int = 0) -> Schema:
        """The schema for a value that must fit all of `nodes`."""
        key = (depth, *(node.identity for node in nodes))
        if key not in self._converted:
            self._converted[key] = self._convert(nodes, depth)
        return self._converted[key]

    def definitions(self, roots: Iterable[Schema]) -> dict[str, Schema]:
        """The definitions that `roots` reach, sorted by name."""
        reached: dict[str, Schema] = {}
        stack, seen = list(roots), set()
        while stack:
            schema = stack.pop()
            if id(schema) in seen:
                continue
            seen.add(id(schema))
            stack.extend(children(schema))
            if (name := schema.get("$ref", "").removeprefix(DEFS)) and name not in reached:
                if name not in self._defined:
                    shape, opened = self._promised[name]
                    self._defined[name] = self.build(shape, opened=opened)
                reached[name] = self._defined[name]
                stack.append(reached[name])
        return dict(sorted(reached.items()))

    def visible(self, shape: Shape) -> dict[str, tuple[Node, ...]]:
        return {
            name: nodes
            for name, nodes in shape.properties.items()
            if nodes[-1].value is not False and not self.shapes.of(*nodes).says(self.hidden)
        }

    def _hidden(self, shape: Shape) -> set[str]:
        return shape.properties.keys() - self.visible(shape).keys()

    def _convert(self, nodes: tuple[Node, ...], depth: int) -> Schema:
        local = self.shapes.local(*nodes)
        if not local.targets:
            return self.build(local, depth) if depth < _MAX_DEPTH or local.is_leaf else self._reference(nodes)
        whole = self.shapes.of(*nodes)
        refined = local.properties or local.required or local.choices or not _REFINEMENTS.isdisjoint(local.values)
        merged = refined or len({target.identity for target in local.targets}) > 1
        if whole.is_leaf:
            leaf = self.build(whole)
            if merged or len(msgspec.json.encode(leaf)) <= _MAX_INLINED_BYTES:
                return leaf
        if merged:
            # The definition has the annotations, but a top-level argument must show its own.
            return self._reference(nodes) | (annotations(local, whole.types) if depth == 0 else {})
        reference = self._reference((self._unaliased(local.targets[0]),))
        return (_or_null(reference) if local.nullable else reference) | annotations(local, whole.types)

    def _unaliased(self, node: Node) -> Node:
        """Pass the schemas that are nothing but a `$ref`."""
        for target in self.shapes.of(node).targets:
            if not isinstance(node.value, dict) or node.value.keys() != {"$ref"}:
                break
            node = target
        return node

    def _reference(self, nodes: tuple[Node, ...], opened: bool = False) -> Schema:
        name = self._namespace + self._components.name(*nodes, variant="open" if opened else "")
        self._promised[name] = self.shapes.of(*nodes), opened
        return {"$ref": DEFS + name}

    def build(self, shape: Shape, depth: int = 0, opened: bool = False) -> Schema:
        """The shape written out in place. With `opened`, it takes properties that it does not name."""
        types = declared_types(shape, self._findings)
        choices = self.choices(shape)
        schema: Schema = {"type": type_keyword(types)} if types else {}
        if shape.values.get("type") == "null":
            schema["type"] = "null"
        schema |= annotations(shape, types)
        schema = with_keywords(schema, self._constraints(shape, types))
        if "array" in types:
            schema |= self._array(shape, depth + 1)
        if "object" in types or not types:
            schema |= self._object(shape, depth + 1, opened or bool(choices))
        if choices:
            schema |= self._unions(shape, choices, depth + 1)
            # "type: object" above alternatives that are strings or arrays would refuse them.
            if any(set(self.shapes.of(each).types) - set(types) for group in choices for each in group):
                schema.pop("type", None)
        schema = with_conditions(schema, self.conditions(shape))
        return _or_null(schema) if shape.nullable else schema

    def conditions(self, shape: Shape) -> list[Schema]:
        return conditions(shape, self._hidden(shape), self.shapes, self._findings) if shape.conditioned else []

    def _unions(self, shape: Shape, choices: list[list[Node]], depth: int) -> Schema:
        """Always `anyOf`: the alternatives of a real `oneOf` often overlap, and the API still takes the value."""
        unions = [[self._alternative(shape, each, depth) for each in group] for group in choices]
        if not shape.choices:
            # A base that only implies its subtypes may be sent as itself.
            unions[0].append({"properties": {name: {} for name in self.visible(shape)}, "additionalProperties": False})
        return {"anyOf": unions[0]} if len(unions) == 1 else {"allOf": [{"anyOf": union} for union in unions]}

    def _constraints(self, shape: Shape, types: list[str]) -> Schema:
        return constraints(shape, types, self._findings)

    def _array(self, shape: Shape, depth: int) -> Schema:
        schema: Schema = {}
        items = shape["items"]
        if positions := [self.convert(each, depth=depth) for each in shape["prefixItems"].elements()]:
            schema["prefixItems"] = positions
            if items.value is False or shape.values.get("unevaluatedItems") is False:
                return schema | {"items": {}, "maxItems": len(positions)}
        if isinstance(items.value, dict):
            schema["items"] = self.convert(*self.shapes.items_of(shape), depth=depth)
        elif listed := [self.convert(each, depth=depth) for each in items.elements()]:
            schema["items"] = listed[0] if len(listed) == 1 else {"anyOf": listed}
        else:
            # Some hosts refuse an array that has no "items".
            schema["items"] = {}
        if (allowed := item_choices(shape)) and "enum" not in schema["items"]:
            schema["items"] = schema["items"] | allowing(allowed, types_of(schema["items"]))
        return schema

    def _object(self, shape: Shape, depth: int, opened: bool) -> Schema:
        schema: Schema = {}
        if properties := {name: self.convert(*nodes, depth=depth) for name, nodes in self.visible(shape).items()}:
            schema["properties"] = properties
        if required := self.required(shape):
            schema["required"] = required
        if dependent := self.dependent(shape):
            schema["dependentRequired"] = dependent
        return schema | self.other_properties(shape, depth, opened)

    def dependent(self, shape: Shape) -> dict[str, list[str]]:
        """The properties that need others, but for hidden ones."""
        needs = {name: dict.fromkeys(strings(node)) for name, node in shape["dependentRequired"].items()}
        hidden = self._hidden(shape) if needs else set()
        return {name: [each for each in others if each not in hidden] for name, others in needs.items()}

    def required(self, shape: Shape) -> list[str]:
        """Without hidden properties, and without a name that an object with named properties does not have."""
        if not shape.required or not shape.properties:
            return list(shape.required)
        visible = self.visible(shape)
        for name in shape.required:
            if name not in shape.properties and not shape.choices:
                message = f'"{name}" is required but is not a property; it is taken as optional'
                self._findings.warning(shape.node.place, "unknown-required", message, "define it, or correct the name")
        return [name for name in shape.required if name in visible]

    def other_properties(self, shape: Shape, depth: int = 0, opened: bool = False) -> Schema:
        schema: Schema = {}
        patterns = {portable(pattern): node for pattern, node in shape["patternProperties"].items()}
        if usable := {key: self.convert(node, depth=depth) for key, node in patterns.items() if key is not None}:
            schema["patternProperties"] = usable
        others = shape["additionalProperties"]
        if others.value is None and not (shape.choices or shape.conditioned):
            others = shape["unevaluatedProperties"]
        if None in patterns or (opened and shape.properties):
            return schema
        if isinstance(others.value, dict):
            schema["additionalProperties"] = self.convert(others, depth=depth) or True
        elif others.value is True or (shape.incomplete and shape.properties):
            schema["additionalProperties"] = True
        elif shape.closed and (shape.properties or usable) and shape.required.keys() <= shape.properties.keys():
            schema["additionalProperties"] = False
        return schema

    def choices(self, shape: Shape) -> list[list[Node]]:
        """The groups of alternatives. A discriminator's subtypes are one, where the schema lists none."""
        included = {node.identity for node in (shape.node, *shape.targets)}
        groups = shape.choices or ([subtypes] if (subtypes := self._subtypes(shape)) else [])
        # A subtype that includes its base must not choose among its siblings again.
        return [
            group
            for group in groups
            if not any((self.shapes.target(each) or each).identity in included for each in group)
        ]

    def _subtypes(self, shape: Shape) -> list[Node]:
        if "discriminator" not in shape.values:
            return []
        base = shape.owners["discriminator"]
        if shape.properties.keys() != self.shapes.of(base).properties.keys():
            return []
        found = [*self._mapping(shape).values(), *self._components.heirs(base)]
        return [node for identity, node in {each.identity: each for each in found}.items() if identity != base.identity]

    def _mapping(self, shape: Shape) -> dict[str, Node]:
        mapping = {}
        for value, node in shape["discriminator"]["mapping"].items():
            with suppress(BrokenRef):
                mapping[value] = self._components.schemas.get(string(node)) or node.document.resolve(string(node), node)
        return mapping

    def _alternative(self, parent: Shape, node: Node, depth: int) -> Schema:
        shape = self.shapes.of(node)
        target = self.shapes.target(node) or node
        if parent.properties.keys() - shape.properties.keys() and shape.closed:
            schema = self._reference((target,), opened=True)
        else:
            schema = self.convert(node, depth=depth) if parent.choices else self._reference((node,))
        if inherited := [name for name in shape.required if name in parent.properties and shape.properties]:
            needed = [*schema.get("required", ()), *(name for name in inherited if name in self.visible(parent))]
            schema = schema | {"required": list(dict.fromkeys(needed))}
        return with_keywords(schema, self._discriminator_note(parent, target, shape))

    def _discriminator_note(self, parent: Shape, target: Node, shape: Shape) -> Schema:
        """Say which value picks this alternative. Documents get it wrong too often for it to be checked."""
        discriminator = parent["discriminator"]
        name = string(discriminator["propertyName"]) or string(discriminator)
        if not name:
            return {}
        if name in shape.properties:
            values = self.shapes.of(*shape.properties[name]).values
            if "const" in values or (isinstance(values.get("enum"), list) and len(values["enum"]) == 1):
                return {}
        picks = [value for value, node in self._mapping(parent).items() if node.identity == target.identity]
        picks = picks or [str(step) for step in target.steps[-1:] if step in self._components.schemas]
        return {"description": f"With {name}: {' or '.join(picks)}."} if picks else {}


def with_keywords(schema: Schema, keywords: Schema) -> Schema:
    """A copy with `keywords` added, whose description follows the schema's own."""
    if "description" in schema and "description" in keywords:
        keywords = keywords | {"description": joined(schema["description"], keywords["description"])}
    return schema | keywords


def _or_null(schema: Schema) -> Schema:
    if not schema.keys().isdisjoint(("$ref", "allOf", "not", "if")):
        described = {key: value for key, value in schema.items() if key == "description"}
        return described | {"anyOf": [{key: schema[key] for key in schema if key not in described}, {"type": "null"}]}
    schema = dict(schema)
    if "type" in schema:
        schema["type"] = type_keyword([*types_of(schema), "null"])
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    if "enum" in schema and None not in schema["enum"]:
        schema["enum"] = [*schema["enum"], None]
    if "anyOf" in schema:
        schema["anyOf"] = [*schema["anyOf"], {"type": "null"}]
    return schema


class ReplySchemas(Schemas):
    """Keeps a reply's structure and descriptions, and none of the promises that real replies break."""

    hidden = "writeOnly"

    def build(self, shape: Shape, depth: int = 0, opened: bool = False) -> Schema:
        schema = super().build(shape, depth, opened=True)
        kept = ("type", "description", "properties", "items", "anyOf", "allOf")
        return _or_null({keyword: schema[keyword] for keyword in kept if keyword in schema})

    def conditions(self, shape: Shape) -> list[Schema]:
        return []

    def _constraints(self, shape: Shape, types: list[str]) -> Schema:
        return {}

    def _array(self, shape: Shape, depth: int) -> Schema:
        return {"items": {} if "prefixItems" in shape.values else self.convert(shape["items"], depth=depth)}
