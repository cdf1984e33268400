"""Ranks tools for a request: those that its words match, and those that come before and after them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from heapq import nlargest
from math import log1p, prod

from ...declarations import Tool
from ...text import kind, singular, words
from .index import DEPRECATED, Need, Profile, Scores, TextIndex, best_matches, profile_of
from .query import PEOPLE, SELF, Query, parse

# How surely a tool gives ids of a kind, by the evidence for it.
_IS_ITS_SUBJECT = 1.0
_IN_ITS_PATH = 0.6
_SEARCHES_ANYTHING = 0.5
_IN_ITS_REPLY = 0.4
_SEARCHES_OTHER_KINDS = 0.3

_PER_NEED = 0.5
"""A finder is this much less direct for each id that it needs itself."""

_CANDIDATES = 30
_LEADS = 8
"""The best results, whose links are followed."""

# What a linked tool scores, beside the result that brings it along.
_FINDER = 0.75
_NAME_SEARCH = 0.6
_DETAILS = 0.4
_OTHER_TAKER = 0.1
_EACH_FURTHER = 0.7


class Links:
    def __init__(self, profiles: Sequence[Profile]) -> None:
        self._profiles = profiles
        self._general: Scores = {}
        self._finders: defaultdict[str, Scores] = defaultdict(dict)
        self._takers: defaultdict[str, list[int]] = defaultdict(list)
        self._collections: dict[str, int] = {}
        for position, profile in enumerate(profiles):
            if profile.tool.hints.read_only or profile.searches or profile.path.endswith("/list"):
                self._add_finder(position, profile)
            if profile.tool.hints.read_only and len(profile.needs) == 1:
                self._takers[profile.needs[0].kind].append(position)
        # Where nothing else decides, a name is likelier to be of a kind that many tools take.
        self.searches: Scores = {
            position: _PER_NEED ** len(profile.needs) * (1 + log1p(len(self.takers(position))) / 2)
            for position, profile in enumerate(profiles)
            if profile.searches
        }

    def finders(self, need: Need) -> Scores:
        """The tools that give such an id, each with how directly it does, up to 1."""
        parent = self._collections.get(need.collection) if need.collection else None
        return self._general | self._finders.get(need.kind, {}) | ({} if parent is None else {parent: _IS_ITS_SUBJECT})

    def takers(self, position: int) -> list[int]:
        """The reads that need nothing but an id of what this tool lists."""
        profile = self._profiles[position]
        return self._takers.get(kind(profile.nouns[0]), []) if profile.nouns and not profile.needs else []

    def _add_finder(self, position: int, profile: Profile) -> None:
        self._collections.setdefault(profile.path, position)
        needed = {need.kind for need in profile.needs}
        directness = _PER_NEED ** len(needed)
        if profile.searches and not profile.nouns:
            self._general[position] = directness * (_SEARCHES_OTHER_KINDS if profile.returns else _SEARCHES_ANYTHING)
        for found, certainty in _finds(profile):
            if found not in needed:
                self._finders[found].setdefault(position, certainty * directness)


def _finds(profile: Profile) -> Iterator[tuple[str, float]]:
    """The kinds of id that a tool gives, the surest first."""
    if profile.nouns and not profile.single:
        yield kind(profile.nouns[-1]), _IS_ITS_SUBJECT
    if profile.personal and profile.nouns[-1] in SELF:
        yield "user", _IS_ITS_SUBJECT
    if not profile.needs:
        yield from ((kind(word), _IN_ITS_PATH) for segment in profile.segments for word in words(segment)[-1:])
    for noun in profile.returns:
        yield kind(noun), _IS_ITS_SUBJECT if profile.searches and not profile.nouns else _IN_ITS_REPLY
        if singular(noun) in PEOPLE:
            yield from (("person", _IN_ITS_REPLY), ("user", _IN_ITS_REPLY))


class Search:
    def __init__(self, tools: Iterable[Tool]) -> None:
        self._profiles = [profile_of(tool) for tool in tools]
        self._by_name = {each.tool.name.lower(): position for position, each in enumerate(self._profiles)}
        self._index = TextIndex(self._profiles)
        self._links = Links(self._profiles)

    def find(self, text: str, limit: int, allowed: Callable[[Tool], bool]) -> list[Tool]:
        def visible(position: int) -> bool:
            return allowed(self._profiles[position].tool)

        query = parse(text)
        matches = self._index.scores(query.terms)
        direct = best_matches(query, matches, self._profiles, visible, max(limit, _CANDIDATES))
        scores = _Expansion(query, direct, self._profiles, self._links, visible).scores()
        exact = self._by_name.get(text.strip().lower())
        first = [exact] if exact is not None and visible(exact) else []
        order = dict.fromkeys([*first, *list(direct)[:1], *sorted(scores, key=lambda each: (-scores[each], each))])
        return [self._profiles[position].tool for position in order][:limit]


class _Expansion:
    """Adds to one request's matches the tools that they link to."""

    def __init__(
        self, query: Query, direct: Scores, profiles: Sequence[Profile], links: Links, visible: Callable[[int], bool]
    ) -> None:
        self._query = query
        self._direct = direct
        self._profiles = profiles
        self._links = links
        self._visible = visible
        self._scores = dict(direct)

    def scores(self) -> Scores:
        if self._query.named:
            self._add_likeliest(self._links.searches, 4, _NAME_SEARCH)
        self._add_takers()
        # Twice, as a finder may need an id itself.
        self._add_finders()
        self._add_finders()
        return self._scores

    def _leads(self) -> list[int]:
        return nlargest(_LEADS, self._scores, key=self._scores.__getitem__)

    def _raise(self, position: int, score: float) -> None:
        self._scores[position] = max(self._scores.get(position, 0), score)

    def _add_takers(self) -> None:
        """A list is mostly followed by a look at one of its items."""
        for lead in self._leads():
            for taker in filter(self._visible, self._links.takers(lead)):
                linked = self._scores[lead] * (_DETAILS if self._profiles[taker].single else _OTHER_TAKER)
                self._raise(taker, 1 - (1 - self._direct.get(taker, 0)) * (1 - linked))

    def _add_finders(self) -> None:
        wanted: dict[Need, float] = {}
        for lead in self._leads():
            for need in self._profiles[lead].needs:
                wanted.setdefault(need, self._scores[lead])
        for need, score in wanted.items():
            self._add_likeliest(self._links.finders(need), 3, _FINDER * score)

    def _add_likeliest(self, finders: Scores, count: int, score: float) -> None:
        """Gives `score` to the finder that suits the request best, and less to the next ones."""
        fits = {each: directness * self._fit(each) for each, directness in finders.items() if self._visible(each)}
        best = nlargest(count, fits, key=fits.__getitem__)
        for rank, position in enumerate(best):
            self._raise(position, score * fits[position] / fits[best[0]] * _EACH_FURTHER**rank)

    def _fit(self, position: int) -> float:
        finder = self._profiles[position]
        factors = (
            (self._query.named and finder.searches, 3),
            (self._query.personal and finder.personal, 1.5),
            (finder.tool.deprecated, DEPRECATED),
        )
        # A finder that no word matched keeps a chance.
        return (0.25 + self._direct.get(position, 0)) * prod(factor for applies, factor in factors if applies)
