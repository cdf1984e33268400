"""Scores the tools that a request's own words match."""

import re
import sqlite3
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from heapq import nlargest
from itertools import islice
from math import log, prod
from typing import NamedTuple

from ...declarations import Operation, Tool
from ...text import IDENTIFIERS, first_sentence, kind, words
from .query import FREE_TEXT_ARGUMENTS, READ_VERBS, SEARCH_WORDS, SELF, STOP_WORDS, Query, Term

_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
_SAYS_ID = re.compile(r"\b(?:IDs?|[Ii]dentifier)\b")
_NAMING = IDENTIFIERS | {"name", "number", "index", "code", "or"}
_NAMING_END = re.compile(r"(?<=[a-z]{4})(?:name|id)$")
_NOT_NOUNS = SEARCH_WORDS | {"list", "all", "json", "get", "api", "rest"}
_UNTELLING = STOP_WORDS | READ_VERBS

Scores = dict[int, float]
"""By a tool's position."""

# BM25 weighs a match by the length of its whole row, so the short, telling fields have a table of their own.
_TABLES = {
    "head": {"name": 0.7, "summary": 1.0, "subject": 1.0, "place": 0.4},
    "body": {"description": 1.0, "arguments": 0.5, "returns": 0.5},
}
_BODY = 0.35
_PLENTY = 60
"""With this many matches, weaker ones cost more time than they are worth."""
_FEW_TERMS = 3
"""Two words, and the pair that they make."""
_ONLY_SYNONYM = 0.8
_PREFIX = 0.6
_SHORTEST_PREFIX = 5
_DESCRIPTION_LENGTH = 600
_MOST_ARGUMENTS = 40

DEPRECATED = 0.7

_STILL_WORTH = 0.85
"""What a word counts for once a result has matched it, so that every step of a request gets its tools."""
_RESULTS_SPREAD = 8


class Need(NamedTuple):
    """An id that a tool takes."""

    kind: str
    collection: str = ""
    """The path that leads up to the id, where it is in the path."""


class Profile(NamedTuple):
    tool: Tool
    headline: str
    path: str
    """With its placeholders unnamed."""
    segments: list[str]
    """The path without its placeholders."""
    nouns: list[str]
    """Of the path, or else of the name."""
    returns: tuple[str, ...]
    needs: tuple[Need, ...]
    searches: bool
    """It finds things by free text."""
    personal: bool
    """It is about the current user."""
    subject_kinds: frozenset[str]
    """The nouns of the last segment."""
    headline_kinds: frozenset[str]

    @property
    def single(self) -> bool:
        """It is about one thing, given by its id."""
        return self.path.endswith("}")


def profile_of(tool: Tool) -> Profile:
    path, returns = (tool.path.partition("?")[0], tool.returns) if isinstance(tool, Operation) else ("", ())
    segments = [segment for segment in _PLACEHOLDER.sub("", path).split("/") if segment.strip(".")]
    literal = words(" ".join(segments))
    nouns = _nouns(literal or words(tool.name))
    headline = tool.title or first_sentence(tool.description, 100)
    in_path = _PLACEHOLDER.findall(path)
    required = [name for name in tool.input.get("required", ()) if name not in in_path]
    takes_text = tool.hints.read_only and not FREE_TEXT_ARGUMENTS.isdisjoint(required)
    needs = {need.kind: need for need in (*_argument_needs(tool, required, nouns), *_path_needs(tool, path))}
    return Profile(
        tool=tool,
        headline=headline,
        path=_unnamed(path),
        segments=segments,
        nouns=nouns,
        returns=returns,
        needs=tuple(needs.values()),
        searches=takes_text or not SEARCH_WORDS.isdisjoint(literal or words(tool.name)),
        personal=not in_path and not SELF.isdisjoint(literal),
        subject_kinds=frozenset(map(kind, _nouns(words(" ".join(segments[-1:]))))),
        headline_kinds=frozenset(kind(word) for word in words(headline) if word not in _UNTELLING),
    )


def _nouns(candidates: Iterable[str]) -> list[str]:
    return [word for word in candidates if word.isalpha() and word not in _NOT_NOUNS]


def _unnamed(path: str) -> str:
    return _PLACEHOLDER.sub("{}", path).removesuffix(".json").rstrip("/")


def _path_needs(tool: Tool, path: str) -> Iterator[Need]:
    """`{petId}` and `{username}` name their kind. `{id}` takes it from the segment before it."""
    for match in _PLACEHOLDER.finditer(path):
        schema = tool.input.get("properties", {}).get(match[1])
        if isinstance(schema, dict) and "enum" in schema:
            continue
        before = _unnamed(path[: match.start()])
        named = [word for word in words(_NAMING_END.sub("", match[1])) if word not in _NAMING]
        if nouns := named or words(before):
            yield Need(kind(nouns[-1]), before)


def _argument_needs(tool: Tool, required: list[str], own_nouns: list[str]) -> Iterator[Need]:
    """Required arguments named or described as ids. One called just `ids` holds ids of the tool's own subject."""
    for name, schema in tool.input.get("properties", {}).items():
        if name in required or name in ("ids", "uris"):
            *nouns, last = words(name) or [""]
            if last in IDENTIFIERS and (nouns := nouns or own_nouns):
                yield Need(kind(nouns[-1]))
            elif isinstance(schema, dict) and _SAYS_ID.search(schema.get("description", "")[:40]):
                yield Need(kind(last))


class TextIndex:
    def __init__(self, profiles: Sequence[Profile]) -> None:
        self._count = len(profiles)
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        # Since Python 3.13, a connection that is collected while open gives a ResourceWarning.
        weakref.finalize(self, self._database.close)
        for table, fields in (("head", _head), ("body", _body)):
            columns = ", ".join(_TABLES[table])
            self._database.execute(
                f"CREATE VIRTUAL TABLE {table} USING fts5({columns}, content='', tokenize='porter unicode61')"
            )
            self._database.executemany(
                f"INSERT INTO {table}(rowid, {columns}) VALUES (?{', ?' * len(_TABLES[table])})",
                (
                    (position, *(" ".join(words(text)) for text in fields(each)))
                    for position, each in enumerate(profiles)
                ),
            )

    def scores(self, terms: Sequence[Term]) -> list[Scores]:
        """For each term that matches anything. Higher for a closer match and for a rarer word."""
        # Ranking a common word is slow, and matters only where few other words can decide.
        most_ranked = _PLENTY if len(terms) > _FEW_TERMS else self._count
        return [scores for term in terms if (scores := self._term(term, most_ranked))]

    def _term(self, term: Term, most_ranked: int) -> Scores:
        found = self._matches([f'"{term.text}"'], term.weight, most_ranked)
        if not found and not term.synonyms and len(term.text) >= _SHORTEST_PREFIX:
            # Stemming leaves "director" apart from "directed", and a slip of the keys apart from everything.
            prefix = term.text[: max(_SHORTEST_PREFIX, len(term.text) - 3)]
            return self._matches([f'"{prefix}"*'], term.weight * _PREFIX, most_ranked)
        if len(found) >= _PLENTY:
            return found
        weight = term.weight * (term.likeness if found else _ONLY_SYNONYM)
        for position, score in self._matches([f'"{each}"' for each in term.synonyms], weight, most_ranked).items():
            if score > found.get(position, 0):
                found[position] = score
        return found

    def _matches(self, phrases: list[str], weight: float, most_ranked: int) -> Scores:
        if not phrases:
            return {}
        expression = " OR ".join(phrases)
        head = self._ranks("head", expression, most_ranked)
        is_pair = " " in phrases[0]
        body = {} if is_pair or len(head) >= _PLENTY else self._ranks("body", expression, most_ranked)
        # FTS5's own measure of rarity is nil for a word in half the rows, such as the main noun of a small API.
        # So each table's scores are scaled to its best, and rarity is applied here.
        weight *= log(1 + self._count / (1 + len(head) + _BODY * len(body)))
        scores = _scaled(head, weight)
        for position, score in _scaled(body, weight * _BODY).items():
            scores[position] = scores.get(position, 0) + score
        return scores

    def _ranks(self, table: str, expression: str, most_ranked: int) -> Scores:
        """As FTS5 gives them: the lower, the better."""
        matching = f"FROM {table} WHERE {table} MATCH ?"
        (count,) = self._database.execute(f"SELECT count(*) {matching}", (expression,)).fetchone()
        rank = f"bm25({table}, {', '.join(map(str, _TABLES[table].values()))})" if count <= most_ranked else "-1"
        return dict(self._database.execute(f"SELECT rowid, {rank} {matching}", (expression,))) if count else {}


def _scaled(ranks: Scores, best: float) -> Scores:
    scale = best / min(ranks.values(), default=1)
    return {position: rank * scale for position, rank in ranks.items()}


def _head(profile: Profile) -> Iterable[str]:
    *place, subject = profile.segments or [""]
    return profile.tool.name, profile.headline, subject, " ".join((profile.tool.tag, *place))


def _body(profile: Profile) -> Iterable[str]:
    arguments = list(profile.tool.input.get("properties", {}))[:_MOST_ARGUMENTS]
    return profile.tool.description[:_DESCRIPTION_LENGTH], " ".join(arguments), " ".join(profile.returns)


def best_matches(
    query: Query, matches: Sequence[Scores], profiles: Sequence[Profile], visible: Callable[[int], bool], count: int
) -> Scores:
    """From the scores of each word, the `count` best tools. The very best comes first, at 1."""
    totals: Scores = {}
    for scores in matches:
        for position, score in scores.items():
            totals[position] = totals.get(position, 0) + score
    candidates = islice(filter(visible, sorted(totals, key=totals.__getitem__, reverse=True)), 3 * count)
    fits = {position: _fit(profiles[position], query) for position in candidates}
    best = nlargest(count, fits, key=lambda position: totals[position] * fits[position])
    return _spread({position: totals[position] * fits[position] for position in best}, fits, matches)


def _fit(profile: Profile, query: Query) -> float:
    """A factor for what words alone do not show."""
    commands = frozenset() if profile.tool.hints.read_only else query.commands
    commanded = commands & (profile.subject_kinds | profile.headline_kinds)
    factors = (
        (not commanded and not _does_what_is_asked(profile, query), 0.65),
        (commanded & profile.subject_kinds and not profile.single, 1.3),
        (profile.tool.deprecated, DEPRECATED),
        (query.wants_many and profile.single, 0.8),
        (query.personal and profile.personal, 1.15),
        (profile.subject_kinds and profile.subject_kinds <= query.kinds, 1.35),
        (profile.headline_kinds and profile.headline_kinds <= query.kinds, 1.3),
    )
    return prod(factor for applies, factor in factors if applies)


def _does_what_is_asked(profile: Profile, query: Query) -> bool:
    tool = profile.tool
    if tool.hints.read_only:
        return query.reads or not query.methods
    if query.methods:
        return not isinstance(tool, Operation) or tool.method in query.methods
    return not query.reads and not tool.hints.destructive


def _spread(left: Scores, fits: Scores, matches: Sequence[Scores]) -> Scores:
    """Takes the best of `left` in turn, each lowering the worth of the words that it matched."""
    worth = [1.0] * len(matches)
    peaks = [max(scores.values()) for scores in matches]
    taken: Scores = {}
    for _ in range(min(_RESULTS_SPREAD, len(left))):
        best = max(left, key=left.__getitem__)
        taken[best] = left.pop(best)
        for term, scores in enumerate(matches):
            if best in scores:
                loss = worth[term] * (1 - _STILL_WORTH) * scores[best] / peaks[term]
                worth[term] -= loss
                for position in left.keys() & scores.keys():
                    left[position] -= loss * scores[position] * fits[position]
    top = max(taken.values(), default=1)
    return {position: score / top for position, score in (taken | left).items()}
