"""Finds the differences between two schemas, at any depth. Each pair of subschemas is compared once for all tools."""

from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from enum import Enum, auto
from fractions import Fraction
from itertools import combinations
from math import inf
from typing import NamedTuple

from .normal_form import TYPES, NormalForm, canonical_json

_FLAGS = ("uniqueItems", "deprecated")
_WIDER_FORMATS = {("int32", "int64"), ("float", "double"), ("uri", "uri-reference")}
_WORDING = ("title", "description", "examples", "contentMediaType")
_MAX_VALUES_SHOWN = 5

_SIMILARITY_DEPTH = 3
_SCALARS = (str, int, float)


class Effect(Enum):
    """The effect of a difference on the set of valid values."""

    NARROWS = auto()
    WIDENS = auto()
    CHANGES = auto()
    """May both narrow and widen the set of valid values."""
    ADDS_PROPERTY = auto()
    """Allows a property that was rejected."""
    NEUTRAL = auto()
    """Rejects nothing that a caller had reason to send."""
    REWORDS = auto()


# The effects that may be reversed inside an overlapping `oneOf`, and inside a condition.
_IN_OVERLAP = frozenset({Effect.WIDENS, Effect.ADDS_PROPERTY})
_IN_CONDITION = frozenset(Effect) - {Effect.REWORDS}


class Difference(NamedTuple):
    """One difference between two schemas."""

    effect: Effect
    message: str
    path: str = ""
    """The path to the property that differs, such as `.name`."""


class _Limit(NamedTuple):
    """A lower or upper bound on values of one type."""

    type: str
    keywords: tuple[str, ...]
    """The keywords that set the bound, the inclusive one first."""
    sign: int
    """1 for a lower bound and -1 for an upper one, so that the tighter of two bounds compares greater."""
    unset: float = -inf


_LIMITS = (
    _Limit("integer", ("minimum", "exclusiveMinimum"), 1),
    _Limit("integer", ("maximum", "exclusiveMaximum"), -1),
    _Limit("string", ("minLength",), 1, unset=0),
    _Limit("string", ("maxLength",), -1),
    _Limit("array", ("minItems",), 1, unset=0),
    _Limit("array", ("maxItems",), -1),
    _Limit("object", ("minProperties",), 1, unset=0),
    _Limit("object", ("maxProperties",), -1),
)

# What adding and what removing each keyword does. Changing its value does both.
_KEYWORD_EFFECTS = {
    "pattern": (Effect.NARROWS, Effect.WIDENS),
    "format": (Effect.NARROWS, Effect.WIDENS),
    "multipleOf": (Effect.NARROWS, Effect.WIDENS),
    "uniqueItems": (Effect.NARROWS, Effect.WIDENS),
    "dependentRequired": (Effect.NARROWS, Effect.WIDENS),
    "minContains": (Effect.CHANGES, Effect.CHANGES),
    "maxContains": (Effect.NARROWS, Effect.WIDENS),
    "contentEncoding": (Effect.CHANGES, Effect.CHANGES),
    "x-mcp-header": (Effect.NARROWS, Effect.NEUTRAL),
    "default": (Effect.NEUTRAL, Effect.NEUTRAL),
    "deprecated": (Effect.NEUTRAL, Effect.NEUTRAL),
}


class _Pair(NamedTuple):
    """The old and new versions of a subschema."""

    old: NormalForm
    new: NormalForm
    reversible: frozenset[Effect] = frozenset()
    """The effects that may be reversed at this position, such as under `not`."""


class _Child(NamedTuple):
    """An old and a new subschema to compare, and the path segment from their parent schemas to them."""

    path: str
    pair: _Pair


class SchemaComparer:
    """A comparer of schemas, which caches the result for each pair of subschemas."""

    def __init__(self) -> None:
        self._matcher = _BranchMatcher()
        self._found: dict[_Pair, list[Difference | _Child]] = {}
        self._parents: dict[_Pair, list[_Pair]] = {}
        self._differing: set[_Pair] = set()

    def compare(self, old: NormalForm, new: NormalForm) -> Iterator[Difference]:
        """Yield each difference between two schemas with its path: the shortest, if several reach one definition."""
        root = _Pair(old, new)
        self._explore(root)
        seen, queue = {root}, deque([_Child("", root)])
        while queue:
            prefix, pair = queue.popleft()
            for found in self._found[pair]:
                if isinstance(found, Difference):
                    effect = Effect.CHANGES if found.effect in pair.reversible else found.effect
                    yield Difference(effect, found.message, prefix + found.path)
                elif found.pair in self._differing and found.pair not in seen:
                    seen.add(found.pair)
                    queue.append(_Child(prefix + found.path, found.pair))

    def _explore(self, root: _Pair) -> None:
        """Compare all subschema pairs under `root`, and mark those from which a difference can be reached."""
        pending, to_mark = [root], []
        while pending:
            if (pair := pending.pop()) in self._found:
                continue
            self._found[pair] = list(self._examine(pair))
            for found in self._found[pair]:
                if isinstance(found, Difference) or found.pair in self._differing:
                    to_mark.append(pair)
                if isinstance(found, _Child):
                    self._parents.setdefault(found.pair, []).append(pair)
                    pending.append(found.pair)
        while to_mark:
            if (pair := to_mark.pop()) not in self._differing:
                self._differing.add(pair)
                to_mark += self._parents.get(pair, ())

    def _examine(self, pair: _Pair) -> Iterable[Difference | _Child]:
        if pair.old.is_identical(pair.new):
            return ()
        return self._compare_unions(pair) if pair.old.choice or pair.new.choice else _compare_plain(pair)

    def _compare_unions(self, pair: _Pair) -> Iterator[Difference | _Child]:
        olds, news = _alternatives(pair.old), _alternatives(pair.new)
        matches = self._matcher.match(olds, news)
        added = [new for index, new in enumerate(news) if index not in matches]
        overlapping = _may_overlap(pair.new)
        if overlapping and (added or not pair.old.exclusive):
            yield Difference(Effect.NARROWS, "must fit exactly one of alternatives that may overlap")
        elif (len(news) < len(olds) or not pair.new.exclusive) and _may_overlap(pair.old):
            yield Difference(Effect.WIDENS, "takes values that fitted more than one alternative")
        for old, index in zip(olds, matches, strict=True):
            if index is None:
                yield Difference(Effect.NARROWS, f"can no longer be {_branch_label(old)}")
            else:
                yield _Child(
                    "", _Pair(old, news[index], pair.reversible | _IN_OVERLAP if overlapping else pair.reversible)
                )
        yield from (Difference(Effect.WIDENS, f"can now be {_branch_label(new)}") for new in added)


def _compare_plain(pair: _Pair) -> Iterator[Difference | _Child]:
    old, new, reversible = pair
    yield from _compare_keywords(old, new)
    shared = old.types & new.types
    if "object" in shared:
        yield from _compare_properties(pair)
    if "array" in shared and (old.items.parts or new.items.parts):
        yield _Child("[]", _Pair(old.items, new.items, reversible))
    for name in sorted(old.conditions.keys() | new.conditions.keys()):
        before, after = old.conditions.get(name, []), new.conditions.get(name, [])
        if len(before) == len(after):
            yield from (_Child(f"({name})", _Pair(*each, _IN_CONDITION)) for each in zip(before, after, strict=True))
        else:
            yield Difference(Effect.CHANGES, f"{'now' if len(after) > len(before) else 'no longer'} has {name}")


def _compare_properties(pair: _Pair) -> Iterator[Difference | _Child]:
    old, new, reversible = pair
    for name in sorted(old.properties.keys() | new.properties.keys() | old.required | new.required):
        before, after, path = old.properties.get(name), new.properties.get(name), f".{name}"
        newly_required = name in new.required and name not in old.required
        if before and not after:
            yield Difference(Effect.CHANGES, "is gone", path)
            continue
        if newly_required:
            yield Difference(Effect.NARROWS, "is now required" if before else "is new and required", path)
        elif name in old.required and name not in new.required:
            yield Difference(Effect.WIDENS, "is no longer required", path)
        if after and not before and not newly_required:
            yield Difference(Effect.NEUTRAL if old.other_properties.types else Effect.ADDS_PROPERTY, "is new", path)
        # The values of a map were described before, so a key that is now declared must still take them.
        in_map = old.other_properties.types and old.other_properties.keywords
        if after and (before or in_map):
            yield _Child(path, _Pair(before or old.other_properties, after, reversible))
    before, after = old.other_properties, new.other_properties
    if before.types and not after.types:
        yield Difference(Effect.NARROWS, "can no longer have undeclared properties")
    elif after.types and not before.types:
        yield Difference(Effect.ADDS_PROPERTY, "can now have undeclared properties")
    elif before.types and (before.parts or after.parts):
        yield _Child(".*", _Pair(before, after, reversible))


def _compare_keywords(old: NormalForm, new: NormalForm) -> Iterator[Difference]:
    """Compare the keywords of two schemas, without their subschemas.

    Keywords for a type that one side lacks are skipped, because the change of type covers them.
    """
    stated = old.keywords | new.keywords
    if old.types != new.types:
        effect = _effect(lost=not old.types <= new.types, gained=not new.types <= old.types)
        yield Difference(effect, f"type changed from {_type_label(old)} to {_type_label(new)}")
    if shared := old.types & new.types:
        yield from value_changes(old.values, new.values)
        for limit in _LIMITS:
            if limit.type in shared and not stated.isdisjoint(limit.keywords):
                yield from _compare_limit(limit, old, new)
        for keyword in sorted(stated & _KEYWORD_EFFECTS.keys()):
            yield from _compare_keyword(keyword, old, new)
    for keyword in _WORDING:
        if keyword in stated and old.keyword_values(keyword)[:1] != new.keyword_values(keyword)[:1]:
            yield Difference(Effect.REWORDS, f"{keyword} changed")


def _type_label(form: NormalForm) -> str:
    return "anything" if len(form.types) == len(TYPES) else " or ".join(form.type_names) or "nothing"


def format_values(values: Iterable[str]) -> str:
    """Format values as a sorted, comma-separated list, abbreviated if it is long."""
    ordered = sorted(values)
    more = len(ordered) - _MAX_VALUES_SHOWN
    return ", ".join(ordered[:_MAX_VALUES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def _effect(*, lost: bool, gained: bool) -> Effect:
    return Effect.CHANGES if lost and gained else Effect.NARROWS if lost else Effect.WIDENS


def value_changes(old: frozenset[str] | None, new: frozenset[str] | None) -> Iterator[Difference]:
    """Compare two sets of enum values. None means that any value is allowed."""
    if old is not None and new is not None:
        if old - new:
            yield Difference(Effect.NARROWS, f"can no longer be {format_values(old - new)}")
        if new - old:
            yield Difference(Effect.WIDENS, f"can now be {format_values(new - old)}")
    elif new is not None:
        yield Difference(Effect.NARROWS, f"is now limited to {format_values(new)}")
    elif old is not None:
        yield Difference(Effect.WIDENS, f"is no longer limited to {format_values(old)}")


def _compare_limit(limit: _Limit, old: NormalForm, new: NormalForm) -> Iterator[Difference]:
    def tightest(form: NormalForm) -> tuple[tuple[float, int], str]:
        stated = [
            ((value * limit.sign, exclusive), f"{keyword} {value}")
            for exclusive, keyword in enumerate(limit.keywords)
            for value in form.keyword_values(keyword)
        ]
        return max(stated, default=((limit.unset, 0), ""))

    (before, was), (after, now) = tightest(old), tightest(new)
    if before != after:
        yield Difference(Effect.NARROWS if after > before else Effect.WIDENS, _describe_replacement(was, now))


def _compare_keyword(keyword: str, old: NormalForm, new: NormalForm) -> Iterator[Difference]:
    before, after = (
        {canonical_json(value): value for value in form.keyword_values(keyword) if value or keyword not in _FLAGS}
        for form in (old, new)
    )
    removed, added = before.keys() - after.keys(), after.keys() - before.keys()
    if not removed and not added:
        return
    on_adding, on_removing = _KEYWORD_EFFECTS[keyword]
    effect = on_adding if not removed else on_removing if not added else Effect.CHANGES
    if added and removed:
        if on_removing is Effect.NEUTRAL:
            effect = on_adding
        elif all(any(_implies(keyword, before[was], after[now]) for was in removed) for now in added):
            effect = Effect.WIDENS
    was, now = (f"{keyword} {format_values(values)}" if values else "" for values in (removed, added))
    yield Difference(effect, _describe_replacement(was, now))


def _implies(keyword: str, old: object, new: object) -> bool:
    if keyword == "multipleOf":
        return Fraction(str(old)) % Fraction(str(new)) == 0
    return keyword == "format" and (old, new) in _WIDER_FORMATS


def _describe_replacement(was: str, now: str) -> str:
    return f"has {now} in place of {was}" if was and now else f"now has {now}" if now else f"no longer has {was}"


class _BranchMatcher:
    """A matcher of the old subschemas of an `anyOf` or `oneOf` to the new ones, by similarity.

    A poor match overstates a change but never hides one.
    """

    def __init__(self) -> None:
        self._features: dict[tuple[NormalForm, int], frozenset[Hashable]] = {}

    def match(self, olds: list[NormalForm], news: list[NormalForm]) -> list[int | None]:
        """Return the index of the most similar new `anyOf` or `oneOf` subschema for each old one, or None.

        Ties prefer an unmatched subschema.
        """
        found: list[int | None] = []
        for old in olds:
            similarity = {index: self._similarity(old, new) for index, new in enumerate(news) if not old.excludes(new)}
            best = max(similarity.values(), default=0)
            ties = [index for index in similarity if similarity[index] == best]
            found.append(min(ties, key=found.__contains__, default=None))
        return found

    def _similarity(self, old: NormalForm, new: NormalForm) -> float:
        before, after = self._features_of(old, _SIMILARITY_DEPTH), self._features_of(new, _SIMILARITY_DEPTH)
        return len(before & after) / (len(before | after) or 1)

    def _features_of(self, form: NormalForm, depth: int) -> frozenset[Hashable]:
        if (form, depth) not in self._features:
            features: set[Hashable] = {form.types, form.values, form.required, *form.properties, *form.conditions}
            features.update(
                (keyword, value)
                for part in form.parts
                for keyword, value in part.items()
                if isinstance(value, _SCALARS) and keyword != "$ref"
            )
            members = [*form.properties.items(), ("[]", form.items), ("*", form.other_properties)]
            members += [("|", branch) for branch in form.branches if form.choice]
            members += [(name, each) for name, stated in form.conditions.items() for each in stated]
            if depth:
                features.update(
                    (path, self._features_of(member, depth - 1)) for path, member in members if member.parts
                )
            self._features[form, depth] = frozenset(features)
        return self._features[form, depth]


def _alternatives(form: NormalForm) -> list[NormalForm]:
    """Return the subschemas of an `anyOf` or `oneOf`, split by type, without those that no value matches."""
    return [each for branch in form.branches for each in branch.by_type() if not each.excludes(each)]


def _may_overlap(form: NormalForm) -> bool:
    """Return whether a value may match two subschemas of a `oneOf`. If so, widening one can narrow the whole."""
    return form.exclusive and not all(one.excludes(other) for one, other in combinations(form.branches, 2))


def _branch_label(branch: NormalForm) -> str:
    """Describe an `anyOf` or `oneOf` subschema by what distinguishes it from the others."""
    if branch.values:
        return format_values(branch.values)
    choices = {name: each.values or () for name, each in branch.properties.items()}
    discriminators = [f"{name} {format_values(values)}" for name, values in choices.items() if len(values) == 1]
    details = format_values(discriminators or branch.required or branch.properties)
    return f"{_type_label(branch)} with {details}" if details and "object" in branch.types else _type_label(branch)
