"""Tells credentials from ordinary values, where the operator gives both in one place: headers, cookies and URLs."""

import re
from itertools import pairwise
from urllib.parse import unquote

from ..masking import Secret

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_NAME = re.compile(
    r"(token|secret|pass(word|wd|phrase|code)|credentials?|authorization|authentication|signature|sess(ion)?-?(id)?"
    r"|(^|-)(auth|pass|pwd|pin|sid|sig|jwt)"
    r"|(^|^x-|(api|app|application|auth|access|secret|private|master|admin|license|subscription)-?)key)$"
)
_AMBIGUOUS_NAMES = frozenset({"token", "session", "signature", "auth", "authentication", "credentials", "pin"})
_CREDENTIAL_WORD = re.compile(r"key|token|secret|pass|auth(?!or$|or-)")
_IDENTIFIER_NAME = re.compile(
    r"(^|-)(version|accept|agent|content|prefer|beta|tenant|org|organi[sz]ation|account|project|workspace|region|user"
    r"|subscription|space|store|team|compan(y|ie)|customer|database|zone)s?($|-)"
)
_IDENTIFIER_ENDING = re.compile(r"-(id|email|user|name|username|host|domain|url|type|version)$|^(origin|referer)$")
_CREDENTIAL_SCHEME = re.compile(r"(bearer|basic|token|api-?key) \S+$", re.IGNORECASE)
_RUN = re.compile(r"[A-Za-z0-9]{6,}")
_MIXED = re.compile(r"[A-Za-z][0-9]+[A-Za-z]|[0-9][A-Za-z]+[0-9]|(?:[a-z]{1,2}[A-Z]+){4}|[a-f]{20}")
_WORDS_WITH_DIGIT = re.compile(r"(?=.{,23}$)[a-z._-]+[0-9][a-z._-]+")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


def has_secret_name(name: str) -> bool:
    """Tell whether a header, cookie or argument is named as a credential."""
    return bool(_SECRET_NAME.search(_kebab_case(name)))


def is_secret(name: str, value: str) -> bool:
    """Tell whether a header or cookie is a credential: by its name, or else by a value that looks generated."""
    if has_secret_name(name) or _CREDENTIAL_SCHEME.match(value):
        return True
    name = _kebab_case(name)
    if _IDENTIFIER_ENDING.search(name) or (_IDENTIFIER_NAME.search(name) and not _CREDENTIAL_WORD.search(name)):
        return False
    return looks_generated(value)


def looks_generated(value: str) -> bool:
    """Tell a random token from a word, a date, an address or a version."""
    return (
        len(value) >= 12
        and "@" not in value
        and any([_UUID.fullmatch(value), *map(_MIXED.search, _RUN.findall(value))])
    )


def secrets_in_path(path: str) -> list[Secret]:
    """Find the tokens in a base URL's path, such as a Telegram bot's or a webhook's."""
    return [
        Secret(token, suspected=_may_be_name(before, token))
        for before, segment in pairwise(unquote(path).split("/"))
        for token in filter(looks_generated, segment.split(":"))
    ]


def secrets_in_fixed(name: str, value: str) -> list[Secret]:
    """Find the credential in a value that a manifest fixes."""
    # A bare `key` is as often a project's or a setting's.
    if not has_secret_name(name) or (name.lower() == "key" and not looks_generated(value)):
        return []
    # Such as `token: USDC`, `session: morning`, or an email's `signature`.
    is_words = all(word.isalpha() and len(word) < 12 for word in re.split(r"[,.]?\s+", value.strip()))
    return [Secret(value, name, suspected=is_words and name.lower() in _AMBIGUOUS_NAMES)]


def _may_be_name(before: str, segment: str) -> bool:
    """Tell whether a path segment may be an id, or a name such as b2bcommerce-api."""
    is_name = _UUID.fullmatch(segment) or _WORDS_WITH_DIGIT.fullmatch(segment)
    return bool(is_name or _IDENTIFIER_NAME.search(before.lower()))


def _kebab_case(name: str) -> str:
    return "-".join(_WORD.findall(name)).lower()
