"""Every difference between two schemas, at any depth. Each pair of subschemas is compared once for all tools."""

from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from enum import Enum, auto
from fractions import Fraction
from itertools import combinations
from math import inf
from typing import NamedTuple

from .normal_form import TYPES, Shape, canonical

_FLAGS = ("uniqueItems", "deprecated")
_WIDER_FORMATS = {("int32", "int64"), ("float", "double"), ("uri", "uri-reference")}
_WORDING = ("title", "description", "examples", "contentMediaType")
_MOST_VALUES_SHOWN = 5

_DEPTH = 3
_SCALARS = (str, int, float)


class Effect(Enum):
    NARROWS = auto()
    WIDENS = auto()
    CHANGES = auto()
    """Narrows and widens, or may."""
    ADMITS = auto()
    """Declares a property that was refused."""
    NOTES = auto()
    """Refuses nothing that a caller had reason to send."""
    REWORDS = auto()


class Difference(NamedTuple):
    effect: Effect
    message: str
    step: str = ""
    """The property that it concerns, as `.name`."""


class Limit(NamedTuple):
    type: str
    keywords: tuple[str, ...]
    """The inclusive one first."""
    sign: int
    """Makes the tighter of two limits the greater."""
    unset: float = -inf


_LIMITS = (
    Limit("integer", ("minimum", "exclusiveMinimum"), 1),
    Limit("integer", ("maximum", "exclusiveMaximum"), -1),
    Limit("string", ("minLength",), 1, unset=0),
    Limit("string", ("maxLength",), -1),
    Limit("array", ("minItems",), 1, unset=0),
    Limit("array", ("maxItems",), -1),
    Limit("object", ("minProperties",), 1, unset=0),
    Limit("object", ("maxProperties",), -1),
)

# What adding and what removing each keyword does. Changing its value does both.
_RULES = {
    "pattern": (Effect.NARROWS, Effect.WIDENS),
    "format": (Effect.NARROWS, Effect.WIDENS),
    "multipleOf": (Effect.NARROWS, Effect.WIDENS),
    "uniqueItems": (Effect.NARROWS, Effect.WIDENS),
    "dependentRequired": (Effect.NARROWS, Effect.WIDENS),
    "minContains": (Effect.CHANGES, Effect.CHANGES),
    "maxContains": (Effect.NARROWS, Effect.WIDENS),
    "contentEncoding": (Effect.CHANGES, Effect.CHANGES),
    "x-mcp-header": (Effect.NARROWS, Effect.NOTES),
    "default": (Effect.NOTES, Effect.NOTES),
    "deprecated": (Effect.NOTES, Effect.NOTES),
}


def differences(old: Shape, new: Shape) -> Iterator[Difference]:
    """A keyword that applies only to a type which one side lacks is not compared: the change of type says it all."""
    stated = old.keywords | new.keywords
    if old.types != new.types:
        effect = _effect(lost=not old.types <= new.types, gained=not new.types <= old.types)
        yield Difference(effect, f"type changed from {type_label(old)} to {type_label(new)}")
    if shared := old.types & new.types:
        yield from value_changes(old.values, new.values)
        for limit in _LIMITS:
            if limit.type in shared and not stated.isdisjoint(limit.keywords):
                yield from _limit(limit, old, new)
        for keyword in sorted(stated & _RULES.keys()):
            yield from _rule(keyword, old, new)
    for keyword in _WORDING:
        if keyword in stated and old.stated(keyword)[:1] != new.stated(keyword)[:1]:
            yield Difference(Effect.REWORDS, f"{keyword} changed")


def type_label(shape: Shape) -> str:
    return "anything" if len(shape.types) == len(TYPES) else " or ".join(shape.type_names) or "nothing"


def listed(values: Iterable[str]) -> str:
    ordered = sorted(values)
    more = len(ordered) - _MOST_VALUES_SHOWN
    return ", ".join(ordered[:_MOST_VALUES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def _effect(*, lost: bool, gained: bool) -> Effect:
    return Effect.CHANGES if lost and gained else Effect.NARROWS if lost else Effect.WIDENS


def value_changes(old: frozenset[str] | None, new: frozenset[str] | None) -> Iterator[Difference]:
    if old is not None and new is not None:
        if old - new:
            yield Difference(Effect.NARROWS, f"can no longer be {listed(old - new)}")
        if new - old:
            yield Difference(Effect.WIDENS, f"can now be {listed(new - old)}")
    elif new is not None:
        yield Difference(Effect.NARROWS, f"is now limited to {listed(new)}")
    elif old is not None:
        yield Difference(Effect.WIDENS, f"is no longer limited to {listed(old)}")


def _limit(limit: Limit, old: Shape, new: Shape) -> Iterator[Difference]:
    def tightest(shape: Shape) -> tuple[tuple[float, int], str]:
        stated = [
            ((value * limit.sign, exclusive), f"{keyword} {value}")
            for exclusive, keyword in enumerate(limit.keywords)
            for value in shape.stated(keyword)
        ]
        return max(stated, default=((limit.unset, 0), ""))

    (before, was), (after, now) = tightest(old), tightest(new)
    if before != after:
        yield Difference(Effect.NARROWS if after > before else Effect.WIDENS, _replaced(was, now))


def _rule(keyword: str, old: Shape, new: Shape) -> Iterator[Difference]:
    before, after = (
        {canonical(value): value for value in shape.stated(keyword) if value or keyword not in _FLAGS}
        for shape in (old, new)
    )
    removed, added = before.keys() - after.keys(), after.keys() - before.keys()
    if not removed and not added:
        return
    on_adding, on_removing = _RULES[keyword]
    effect = on_adding if not removed else on_removing if not added else Effect.CHANGES
    if added and removed:
        if on_removing is Effect.NOTES:
            effect = on_adding
        elif all(any(_implies(keyword, before[was], after[now]) for was in removed) for now in added):
            effect = Effect.WIDENS
    was, now = (f"{keyword} {listed(values)}" if values else "" for values in (removed, added))
    yield Difference(effect, _replaced(was, now))


def _implies(keyword: str, old: object, new: object) -> bool:
    if keyword == "multipleOf":
        return Fraction(str(old)) % Fraction(str(new)) == 0
    return keyword == "format" and (old, new) in _WIDER_FORMATS


def _replaced(was: str, now: str) -> str:
    return f"has {now} in place of {was}" if was and now else f"now has {now}" if now else f"no longer has {was}"


class Matcher:
    """Pairs branches by likeness. A poor pair overstates a change; it never hides one."""

    def __init__(self) -> None:
        self._traits: dict[tuple[Shape, int], frozenset[Hashable]] = {}

    def successors(self, olds: list[Shape], news: list[Shape]) -> list[int | None]:
        """For each of `olds`, a position in `news`. Among equals, the first that is not taken."""
        found: list[int | None] = []
        for old in olds:
            likeness = {at: self._likeness(old, new) for at, new in enumerate(news) if not old.excludes(new)}
            best = max(likeness.values(), default=0)
            equals = [at for at in likeness if likeness[at] == best]
            found.append(min(equals, key=found.__contains__, default=None))
        return found

    def _likeness(self, old: Shape, new: Shape) -> float:
        before, after = self._traits_of(old, _DEPTH), self._traits_of(new, _DEPTH)
        return len(before & after) / (len(before | after) or 1)

    def _traits_of(self, shape: Shape, depth: int) -> frozenset[Hashable]:
        if (shape, depth) not in self._traits:
            traits: set[Hashable] = {shape.types, shape.values, shape.required, *shape.properties, *shape.conditions}
            traits.update(
                (keyword, value)
                for part in shape.parts
                for keyword, value in part.items()
                if isinstance(value, _SCALARS) and keyword != "$ref"
            )
            members = [*shape.properties.items(), ("[]", shape.items), ("*", shape.other_properties)]
            members += [("|", branch) for branch in shape.branches if shape.choice]
            members += [(name, each) for name, stated in shape.conditions.items() for each in stated]
            if depth:
                traits.update((step, self._traits_of(member, depth - 1)) for step, member in members if member.parts)
            self._traits[shape, depth] = frozenset(traits)
        return self._traits[shape, depth]


def alternatives(shape: Shape) -> list[Shape]:
    """Without those that no value fits."""
    return [each for branch in shape.branches for each in branch.by_type() if not each.excludes(each)]


def may_overlap(shape: Shape) -> bool:
    """A `oneOf` refuses a value that fits two branches, so there widening a branch can narrow the whole."""
    return shape.exclusive and not all(one.excludes(other) for one, other in combinations(shape.branches, 2))


def label(branch: Shape) -> str:
    """What tells a branch from its neighbours."""
    if branch.values:
        return listed(branch.values)
    choices = {name: each.values or () for name, each in branch.properties.items()}
    marks = [f"{name} {listed(values)}" for name, values in choices.items() if len(values) == 1]
    details = listed(marks or branch.required or branch.properties)
    return f"{type_label(branch)} with {details}" if details and "object" in branch.types else type_label(branch)


_IN_OVERLAP = frozenset({Effect.WIDENS, Effect.ADMITS})

_IN_CONDITION = frozenset(Effect) - {Effect.REWORDS}


class Pair(NamedTuple):
    old: Shape
    new: Shape
    unsure: frozenset[Effect] = frozenset()
    """The effects that may turn into their opposite where this pair stands."""


class Descent(NamedTuple):
    step: str
    pair: Pair


class SchemaComparer:
    def __init__(self) -> None:
        self._matcher = Matcher()
        self._found: dict[Pair, list[Difference | Descent]] = {}
        self._parents: dict[Pair, list[Pair]] = {}
        self._differing: set[Pair] = set()

    def compare(self, old: Shape, new: Shape) -> Iterator[Difference]:
        """Each `step` is a whole path: the shortest, where a definition is reached by several."""
        root = Pair(old, new)
        self._explore(root)
        seen, queue = {root}, deque([Descent("", root)])
        while queue:
            path, pair = queue.popleft()
            for found in self._found[pair]:
                if isinstance(found, Difference):
                    effect = Effect.CHANGES if found.effect in pair.unsure else found.effect
                    yield Difference(effect, found.message, path + found.step)
                elif found.pair in self._differing and found.pair not in seen:
                    seen.add(found.pair)
                    queue.append(Descent(path + found.step, found.pair))

    def _explore(self, root: Pair) -> None:
        """Compare all that `root` reaches, and mark the pairs from which a difference can be reached."""
        pending, marks = [root], []
        while pending:
            if (pair := pending.pop()) in self._found:
                continue
            self._found[pair] = list(self._examine(pair))
            for found in self._found[pair]:
                if isinstance(found, Difference) or found.pair in self._differing:
                    marks.append(pair)
                if isinstance(found, Descent):
                    self._parents.setdefault(found.pair, []).append(pair)
                    pending.append(found.pair)
        while marks:
            if (pair := marks.pop()) not in self._differing:
                self._differing.add(pair)
                marks += self._parents.get(pair, ())

    def _examine(self, pair: Pair) -> Iterable[Difference | Descent]:
        if pair.old.repeats(pair.new):
            return ()
        return self._alternatives(pair) if pair.old.choice or pair.new.choice else _plain(pair)

    def _alternatives(self, pair: Pair) -> Iterator[Difference | Descent]:
        olds, news = alternatives(pair.old), alternatives(pair.new)
        successors = self._matcher.successors(olds, news)
        added = [new for at, new in enumerate(news) if at not in successors]
        overlapping = may_overlap(pair.new)
        if overlapping and (added or not pair.old.exclusive):
            yield Difference(Effect.NARROWS, "must fit exactly one of alternatives that may overlap")
        elif (len(news) < len(olds) or not pair.new.exclusive) and may_overlap(pair.old):
            yield Difference(Effect.WIDENS, "takes values that fitted more than one alternative")
        for old, at in zip(olds, successors, strict=True):
            if at is None:
                yield Difference(Effect.NARROWS, f"can no longer be {label(old)}")
            else:
                yield Descent("", Pair(old, news[at], pair.unsure | _IN_OVERLAP if overlapping else pair.unsure))
        yield from (Difference(Effect.WIDENS, f"can now be {label(new)}") for new in added)


def _plain(pair: Pair) -> Iterator[Difference | Descent]:
    old, new, unsure = pair
    yield from differences(old, new)
    shared = old.types & new.types
    if "object" in shared:
        yield from _properties(pair)
    if "array" in shared and (old.items.parts or new.items.parts):
        yield Descent("[]", Pair(old.items, new.items, unsure))
    for name in sorted(old.conditions.keys() | new.conditions.keys()):
        before, after = old.conditions.get(name, []), new.conditions.get(name, [])
        if len(before) == len(after):
            yield from (Descent(f"({name})", Pair(*each, _IN_CONDITION)) for each in zip(before, after, strict=True))
        else:
            yield Difference(Effect.CHANGES, f"{'now' if len(after) > len(before) else 'no longer'} has {name}")


def _properties(pair: Pair) -> Iterator[Difference | Descent]:
    old, new, unsure = pair
    for name in sorted(old.properties.keys() | new.properties.keys() | old.required | new.required):
        before, after, step = old.properties.get(name), new.properties.get(name), f".{name}"
        newly_required = name in new.required and name not in old.required
        if before and not after:
            yield Difference(Effect.CHANGES, "is gone", step)
            continue
        if newly_required:
            yield Difference(Effect.NARROWS, "is now required" if before else "is new and required", step)
        elif name in old.required and name not in new.required:
            yield Difference(Effect.WIDENS, "is no longer required", step)
        if after and not before and not newly_required:
            yield Difference(Effect.NOTES if old.other_properties.types else Effect.ADMITS, "is new", step)
        # The values of a map were described before, so a key that is now declared must still take them.
        in_map = old.other_properties.types and old.other_properties.keywords
        if after and (before or in_map):
            yield Descent(step, Pair(before or old.other_properties, after, unsure))
    before, after = old.other_properties, new.other_properties
    if before.types and not after.types:
        yield Difference(Effect.NARROWS, "can no longer have undeclared properties")
    elif after.types and not before.types:
        yield Difference(Effect.ADMITS, "can now have undeclared properties")
    elif before.types and (before.parts or after.parts):
        yield Descent(".*", Pair(before, after, unsure))
