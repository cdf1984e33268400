"""Merges a schema with all that it includes through `$ref` and `allOf`, one level deep."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

from ..diagnostics import Findings
from ..loader.node import BrokenRef, Node
from ..runtime.declarations import Json
from ..runtime.schemas.walk import MIRROR
from .names import cleaned, settle, with_digest
from .values import named_types, strings, truth

Keywords: TypeAlias = dict[str, Any]

BOUNDS = {"minimum": "exclusiveMinimum", "maximum": "exclusiveMaximum"}
_LISTING = ("const", "enum")

_STRUCTURE = frozenset({"properties", "items", "schema", "allOf", "anyOf", "oneOf", "additionalProperties"})

_BESIDE_REF = frozenset(
    {"title", "description", "default", "example", "examples", "deprecated", "readOnly", "writeOnly", "xml", MIRROR}
)
"""Before 3.1 a `$ref`'s siblings are ignored, but authors mean these."""

CONDITIONS = ("not", "if", "contains", "propertyNames", "dependentSchemas")

_COMBINERS = frozenset({"$ref", "allOf", "anyOf", "oneOf"})
_GATHERED = _COMBINERS | {"required", "nullable", "x-nullable"}


def contradiction(earlier: Keywords, later: Keywords) -> str | None:
    """The keyword of `later` by which no value fits both."""
    before, after = _families(earlier), _families(later)
    if before and after and before.isdisjoint(after):
        return "type"
    if _listed_values(earlier) and _listed_values(later) and _spellings(earlier).isdisjoint(_spellings(later)):
        return next(keyword for keyword in _LISTING if keyword in later)
    return None


def overridden(earlier: Keywords, later: Keywords) -> Keywords:
    # Before 3.1, `exclusiveMinimum: true` qualifies the bound beside it, and so goes with that bound.
    stale = [flag for bound, flag in BOUNDS.items() if bound in later and truth(earlier.get(flag))]
    return _without(earlier, stale) | later


def either(earlier: Keywords, later: Keywords) -> Keywords:
    """With the types and the listed values of both."""
    merged = _without(overridden(earlier, later), [*_LISTING, "type"])
    if types := named_types(earlier.get("type")) + named_types(later.get("type")):
        merged["type"] = types
    if _listed_values(earlier) and _listed_values(later):
        merged["enum"] = _listed_values(earlier) + _listed_values(later)
    return merged


def _families(keywords: Keywords) -> set[str]:
    return {"number" if each == "integer" else each for each in named_types(keywords.get("type"))}


def _listed_values(keywords: Keywords) -> list[Json]:
    listed = [keywords["const"]] if "const" in keywords else keywords.get("enum")
    return listed if isinstance(listed, list) else []


def _spellings(keywords: Keywords) -> set[str]:
    return set(map(repr, _listed_values(keywords)))


def _without(keywords: Keywords, dropped: list[str]) -> Keywords:
    return {keyword: value for keyword, value in keywords.items() if keyword not in dropped}


class Components:
    def __init__(self, root: Node) -> None:
        self._root = root
        self.schemas = dict(root["definitions"].items()) | dict(root["components"]["schemas"].items())

    def name(self, *nodes: Node, variant: str = "") -> str:
        """Depends only on where the nodes stand, so not on the order in which they are met."""
        last = nodes[-1]
        if len(nodes) == 1 and (name := self._names.get(last.identity) or self._aliases.get(last.identity)):
            return with_digest(name, variant) if variant else name
        steps = [step for step in last.steps if isinstance(step, str) and step not in _STRUCTURE]
        label = steps[-1] if steps else posixpath.splitext(posixpath.basename(last.document.uri))[0]
        return with_digest(cleaned(label), " ".join([*map(self._address, nodes), variant]))

    def heirs(self, base: Node) -> list[Node]:
        """The named schemas that include `base` through one `allOf` or several."""
        found, seen = [base], {base.identity}
        for parent in found:
            for heir in self._heirs.get(parent.identity, ()):
                if heir.identity not in seen:
                    seen.add(heir.identity)
                    found.append(heir)
        return found[1:]

    def _address(self, node: Node) -> str:
        uri, home = node.document.uri, self._root.document.uri
        return node.pointer if uri == home else f"{posixpath.relpath(uri, posixpath.dirname(home))}#{node.pointer}"

    @cached_property
    def _names(self) -> dict[object, str]:
        wishes = [
            (key if key == cleaned(key) else "", cleaned(key), with_digest(cleaned(key), key)) for key in self.schemas
        ]
        return {node.identity: name for node, name in zip(self.schemas.values(), settle(wishes), strict=True)}

    @cached_property
    def _aliases(self) -> dict[object, str]:
        """A schema in a file of its own goes by the name under which the root document lists it."""
        aliases: dict[object, str] = {}
        for _, node in sorted(self.schemas.items()):
            with suppress(BrokenRef):
                if (target := node.target()) is not None and len(node.value) == 1:
                    aliases.setdefault(target.identity, self._names[node.identity])
        return aliases

    @cached_property
    def _heirs(self) -> dict[object, list[Node]]:
        heirs: dict[object, list[Node]] = defaultdict(list)
        for _, node in sorted(self.schemas.items()):
            with suppress(BrokenRef):
                for member in node.follow()["allOf"].elements():
                    heirs[member.follow().identity].append(node)
        return heirs


@dataclass
class Shape:
    """What a schema and its members say together."""

    node: Node
    values: Keywords = field(default_factory=dict)
    """Each keyword as its last owner gives it."""
    owners: dict[str, Node] = field(default_factory=dict)
    properties: dict[str, tuple[Node, ...]] = field(default_factory=dict)
    items: tuple[Node, ...] = ()
    """Those of the last two members that have any."""
    required: dict[str, None] = field(default_factory=dict)
    choices: list[list[Node]] = field(default_factory=list)
    """The alternatives of each `anyOf` and `oneOf`, but for `null`."""
    conditioned: list[Node] = field(default_factory=list)
    """The members with any of CONDITIONS. These all hold, and a `then` belongs to its own member's `if`."""
    nullable: bool = False
    targets: list[Node] = field(default_factory=list)
    """What the `$ref`s point at, outermost first."""
    incomplete: bool = False
    """A `$ref` is broken, so there may be more properties."""

    def __getitem__(self, keyword: str) -> Node:
        return self.owners.get(keyword, self.node)[keyword]

    def says(self, keyword: str) -> bool:
        return truth(self.values.get(keyword))

    @cached_property
    def types(self) -> list[str]:
        """The declared types but null, or else the one that the other keywords imply."""
        types = named_types(self.values.get("type"))
        if not types and (self.properties or "additionalProperties" in self.values):
            return ["object"]
        return ["array"] if not types and "items" in self.values else types

    @property
    def closed(self) -> bool:
        return any(self.values.get(key) is False for key in ("additionalProperties", "unevaluatedProperties"))

    @property
    def is_empty_object(self) -> bool:
        """Closed, with `properties: {}`. Without that keyword it is how some generators write "any object"."""
        return self.closed and "properties" in self.values and not (self.properties or self.choices)

    @property
    def is_leaf(self) -> bool:
        return not (self.choices or self.properties or {"object", "array"}.intersection(self.types))


class Shapes:
    def __init__(self, root: Node, components: Components, findings: Findings) -> None:
        self._components = components
        self._findings = findings
        self.since_3_1 = not str(root["swagger"].value or root["openapi"].value).startswith(("2", "3.0"))
        self._known: dict[tuple[object, ...], Shape] = {}

    def of(self, *nodes: Node) -> Shape:
        """Everything that the nodes say together."""
        key = nodes[0].identity if len(nodes) == 1 else tuple(node.identity for node in nodes)
        if (shape := self._known.get(key)) is None:
            shape = self._known[key] = self._through_ref(nodes) or self._gather(nodes, follow=True)
        return shape

    def _through_ref(self, nodes: tuple[Node, ...]) -> Shape | None:
        """A bare `$ref` to a plain schema shares its parts, so a schema that is used often is still read once."""
        node = nodes[0]
        if len(nodes) > 1 or not isinstance(node.value, dict) or node.value.keys() != {"$ref"}:
            return None
        target = self.target(node)
        if target is None or not isinstance(target.value, dict) or not _COMBINERS.isdisjoint(target.value):
            return None
        return replace(self.of(target), node=node, targets=[target])

    def variants(self, shape: Shape) -> list[Shape]:
        """The shape's alternatives, then the shape itself."""
        return [*(self.of(each) for group in shape.choices for each in group), shape]

    def items_of(self, shape: Shape) -> tuple[Node, ...]:
        """The last member's `items`, with those before them where the two contradict each other."""
        if len(shape.items) > 1 and contradiction(*(self.of(each).values for each in shape.items)):
            return shape.items
        return (shape["items"],)

    def local(self, *nodes: Node) -> Shape:
        """What the nodes say in place: the targets of their `$ref`s are listed, not merged."""
        if len(nodes) == 1 and isinstance(nodes[0].value, dict) and _COMBINERS.isdisjoint(nodes[0].value):
            return self.of(*nodes)
        return self._gather(nodes, follow=False)

    def _gather(self, nodes: tuple[Node, ...], follow: bool) -> Shape:
        shape = Shape(nodes[-1])
        seen: set[object] = set()
        stack = [(node, False) for node in reversed(nodes)]
        while stack:
            node, members_done = stack.pop()
            if not isinstance(node.value, dict):
                self._report_stray(node)
            elif members_done or _COMBINERS.isdisjoint(node.value):
                self._absorb(shape, node)
            elif node.identity not in seen:
                seen.add(node.identity)
                stack.append((node, True))
                stack.extend((member, False) for member in reversed(list(self._members(shape, node, follow))))
        return shape

    def _members(self, shape: Shape, node: Node, follow: bool) -> Iterator[Node]:
        if (target := self.target(node)) is not None:
            shape.targets.append(target)
            if follow:
                yield target
        elif isinstance(node.value.get("$ref"), str):
            shape.incomplete = True
        yield from _listed(node["allOf"])
        for keyword in filter(node.value.get, ("oneOf", "anyOf")):
            alternatives = _listed(node[keyword])
            real = [each for each in alternatives if not _is_null(each)]
            shape.nullable |= len(real) < len(alternatives)
            if len(real) == 1:
                yield real[0]
            elif real:
                shape.choices.append(real)

    def target(self, node: Node) -> Node | None:
        try:
            return node.target()
        except BrokenRef as error:
            # Authors write "Pet" alone, or point into another version's section.
            ref = node.value["$ref"]
            name = ref.rpartition("/")[2] if ref.startswith("#/") else ref
            meant = self._components.schemas.get(name)
            outcome = f'the schema "{name}" is taken' if meant else "any value is taken"
            self._findings.repaired(error.place, "broken-ref", f"{error.message}; {outcome}", error.help)
            return meant

    def _absorb(self, shape: Shape, node: Node) -> None:
        value = node.value
        declared = value.get("type")
        shape.nullable |= truth(value.get("nullable")) or truth(value.get("x-nullable"))
        shape.nullable |= isinstance(declared, list) and ("null" in declared or None in declared)
        keywords: Iterable[str] = value
        if "$ref" in value and not self.since_3_1:
            keywords = [key for key in value if key in _BESIDE_REF]
        else:
            if "properties" in value or "required" in value:
                self._absorb_properties(shape, node)
            if not value.keys().isdisjoint(CONDITIONS):
                shape.conditioned.append(node)
        own = {
            key: value[key] for key in keywords if key not in _GATHERED and (value[key] is not None or key == "const")
        }
        shape.values = self._combined(shape.values, own, node) if shape.values else own
        shape.owners |= dict.fromkeys(own, node)
        if "items" in own:
            shape.items = (*shape.items[-1:], node["items"])

    def _combined(self, earlier: Keywords, later: Keywords, node: Node) -> Keywords:
        if (keyword := contradiction(earlier, later)) is None:
            return overridden(earlier, later)
        message = f'no value fits both this "{keyword}" and the schema that it extends; what fits either is taken'
        self._findings.repaired(node[keyword].place, "conflicting-members", message, "correct one of the two")
        return either(earlier, later)

    def _absorb_properties(self, shape: Shape, node: Node) -> None:
        if isinstance(node.value.get("required"), list):
            shape.required.update(dict.fromkeys(strings(node["required"])))
        for name, child in node["properties"].items():
            # Only the nearest base is kept, which bounds the number of distinct merges.
            shape.properties[name] = (*shape.properties.get(name, ())[-1:], child)
            if child["required"].value is True:
                shape.required[name] = None
                message = '"required: true" on a property is read as listing it in the object\'s "required"'
                self._findings.repaired(child["required"].place, "required-on-property", message, "list it there")

    def _report_stray(self, node: Node) -> None:
        if node.value is not None and not isinstance(node.value, bool):
            self._findings.repaired(node.place, "bad-schema", "this is no schema; any value is taken", "use a mapping")


def _listed(node: Node) -> list[Node]:
    return [node] if isinstance(node.value, dict) else list(node.elements())


def _is_null(node: Node) -> bool:
    value = node.value
    return isinstance(value, dict) and (value.get("type", "") in ("null", None) or value.get("enum") == [None])
