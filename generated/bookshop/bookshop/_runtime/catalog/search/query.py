"""What a request asks for: its telling words, the kind of action, and whether it names something."""

import re
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from ...text import kind, singular, words

STOP_WORDS = frozenset(
    words(
        "a about also am an and another any are as at be been but by can could d did do does for from give had has "
        "have he her him his how i if in into is it its just ll m many me much need now of on one or our please re s "
        "she should so some t tell than that the their them then there these they this those to us ve want was we "
        "were what when where which who whom whose why will with would you your called named titled first"
    )
)

FIRST_PERSON = frozenset({"me", "my", "mine", "myself", "i", "our", "whoami"})
SELF = frozenset({"me", "myself", "self", "whoami", "user"})
"""Path segments that stand for the current user."""
CURRENT_USER = ("me", "my", "myself", "self", "whoami", "current user", "authenticated user", "own")

PEOPLE = tuple(words("person people user member author owner creator staff crew contributor participant"))

SEARCH_WORDS = frozenset({"search", "find", "lookup", "query"})
FREE_TEXT_ARGUMENTS = frozenset({"q", "query", "search", "term", "keyword", "keywords", "text", "name"})

# The methods that each group of verbs stands for. A verb also finds the others of its group.
_VERBS = (
    (("POST", "PUT"), words("create add new make insert")),
    (("PUT", "PATCH", "POST"), words("update edit change modify set rename patch replace")),
    (("DELETE",), words("delete remove clear erase destroy drop purge empty")),
    (("POST", "PUT"), words("start run trigger launch execute resume")),
    (("POST", "PUT", "DELETE"), words("stop cancel abort pause")),
    (("POST", "PUT"), words("send post submit")),
    (("POST", "PUT"), words("add append attach put save")),
    (("POST", "PUT"), words("upload import")),
    (("PUT", "PATCH", "POST"), words("set adjust increase decrease raise lower turn toggle")),
    (("POST", "PUT"), words("copy duplicate clone")),
    (("POST", "PUT", "PATCH"), words("move transfer")),
    (("POST", "PUT", "PATCH"), words("enable activate")),
    (("POST", "PUT", "PATCH", "DELETE"), words("disable deactivate")),
)
READ_VERBS = frozenset(
    words("get list show find search fetch read view see check count tell give what which who when where how")
)

_SYNONYM_GROUPS = tuple(
    words(group)
    for group in (
        "search find lookup",
        "get fetch retrieve show read view",
        "image photo picture thumbnail logo avatar cover poster",
        "person people",
        "user account",
        "details info information",
        "latest newest recent last",
        "similar related",
        "statistics stats",
        "settings configuration config preferences",
        "repository repo",
        "organization org organisation",
        "directory folder",
        "application app",
        "database db",
        "environment env",
        "administrator admin",
        "message msg",
        "document doc",
        "email mail",
        "webhook hook",
    )
)

_LONGEST = 500
_MOST_TERMS = 16
_UNTELLING = STOP_WORDS | FIRST_PERSON
_QUOTED = r"""(?<!\w)(?:"[^"]+"|“[^”]+”|'[^']+')(?!\w)"""
_CAPITALIZED = r"(?<=[^.!?\s]\s)[A-Z][a-z][\w-]*"
_NAME = re.compile(f"{_QUOTED}|{_CAPITALIZED}")

_WHO = re.compile(r"\b[Ww]ho(?:m|se)?\b")
_SOMEONE = re.compile(r"\bby [A-Z]|[^.!?\s] [A-Z]\w+['\u2019]s\b")
_CURRENT = re.compile(r"\b(?:current|authenticated|logged.in|signed.in) user\b")
_FILLER = re.compile(r"\b(?:number of|looks? like|would like|at least|right now|(?<=[Gg]ive |[Tt]ell |[Ss]how )me)\b")
_REMOVAL = re.compile(r"\b(?:[Gg]et rid of|[Tt]ake (?=[^,.;]{0,60}\b(?:off|out)\b))")
# Any word can be a verb, as in "refund a charge". It shows by opening a clause, before an object.
_COMMAND = re.compile(
    r"(?:^|[,.;] |\b(?:and|then|[Pp]lease|you|to) )([A-Za-z][a-z]+) "
    r"(?=(?:an?|the|my|all|this|that|these|it|them|him|her|some|every\w*|to|for)\b|[A-Z\"'“])"
)

# The weights of terms. An ordinary word has 1.
_IN_NAME = 0.3
_READ_VERB = 0.5
_WRITE_VERB = 0.6
_UNDONE = 0.8
_PAIR = 0.3
_FIRST_PERSON = 0.35
_ASKS_WHO = 0.7
_NAMES_SOMEONE = 0.5

_ALIKE = 0.8
"""The likeness of synonyms that an API's author picks among at will, such as edit and update."""


def _by_word(groups: Iterable[tuple[Iterable[str], Iterable[str]]]) -> dict[str, tuple[str, ...]]:
    """Gives each word the values of all the groups that it is in."""
    merged: dict[str, tuple[str, ...]] = {}
    for values, members in groups:
        merged |= {word: tuple(dict.fromkeys((*merged.get(word, ()), *values))) for word in members}
    return merged


METHODS = _by_word(_VERBS)

SYNONYMS = _by_word((group, group) for group in (*_SYNONYM_GROUPS, *(verbs for _, verbs in _VERBS)))

_KNOWN = _UNTELLING | READ_VERBS | METHODS.keys()


class Term(NamedTuple):
    text: str
    weight: float
    synonyms: tuple[str, ...] = ()
    likeness: float = 0.45
    """What a synonym counts for beside the word itself."""


class Query(NamedTuple):
    terms: tuple[Term, ...]
    kinds: frozenset[str]
    """Its words and their synonyms, as kinds of thing."""
    methods: frozenset[str]
    """Those that its verbs of writing stand for."""
    commands: frozenset[str]
    """The kinds that its other verbs name."""
    reads: bool
    """It has a verb of reading or is a question."""
    wants_many: bool
    named: bool
    """It has a proper name or a quotation, for which something must find an id."""
    personal: bool


def parse(text: str) -> Query:
    text = _REMOVAL.sub("remove ", _FILLER.sub(" ", text[:_LONGEST]))
    commands = {word for word in map(str.lower, _COMMAND.findall(text)) if word not in _KNOWN}
    # An API may have "unpin", or else "delete pin".
    undone = sorted(word.removeprefix("un") for word in commands if word.startswith("un"))
    plain = words(_NAME.sub(" ", text))
    every = words(text)
    verbs = [*plain, "delete"] if undone else plain
    terms = [_term(word, word in plain) for word in dict.fromkeys(every) if word not in _UNTELLING]
    terms += [Term(word, _UNDONE) for word in undone]
    if personal := bool(FIRST_PERSON.intersection(plain) or _CURRENT.search(text)):
        terms.insert(0, Term("my", _FIRST_PERSON, CURRENT_USER, _ALIKE))
    if _WHO.search(text):
        terms.insert(0, Term("who", _ASKS_WHO, PEOPLE))
    if _SOMEONE.search(text):
        terms.insert(0, Term("person", _NAMES_SOMEONE, ("people", "user")))
    pairs = dict.fromkeys(pairwise(every))
    terms += [Term(" ".join(pair), _PAIR, ("".join(pair),)) for pair in pairs if STOP_WORDS.isdisjoint(pair)]
    return Query(
        terms=tuple(terms[:_MOST_TERMS] or [Term(word, 1) for word in every[:_MOST_TERMS]]),
        kinds=frozenset(kind(word) for term in terms for word in " ".join((term.text, *term.synonyms)).split()),
        methods=frozenset(method for word in verbs for method in METHODS.get(word, ())),
        commands=frozenset(map(kind, commands)),
        reads=not READ_VERBS.isdisjoint(plain),
        wants_many="list" in plain[:1] or "all" in plain,
        named=len(plain) < len(every),
        personal=personal,
    )


def _term(word: str, outside_names: bool) -> Term:
    if not outside_names:
        return Term(word, _IN_NAME)
    synonyms = tuple(each for each in SYNONYMS.get(word) or SYNONYMS.get(singular(word), ()) if each != word)
    if word in READ_VERBS or word in METHODS:
        return Term(word, _READ_VERB if word in READ_VERBS else _WRITE_VERB, synonyms, _ALIKE)
    return Term(word, 1, synonyms)
