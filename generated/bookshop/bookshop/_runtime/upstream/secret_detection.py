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
_CREDENTIAL_WORD = re.compile(r"key|token|secret|pass|auth(?!or$|or-)")
_IDENTIFIER_NAME = re.compile(
    r"(^|-)(version|accept|agent|content|prefer|beta|tenant|org|organi[sz]ation|account|project|workspace|region|user"
    r"|subscription|space|store|team|compan(y|ie)|customer|database|zone)s?($|-)"
)
_IDENTIFIER_ENDING = re.compile(r"-(id|email|user|name|username|host|url|type|version)$")
_CREDENTIAL_SCHEME = re.compile(r"(bearer|basic|token|api-?key) \S+$", re.IGNORECASE)
_RUN = re.compile(r"[A-Za-z0-9]{6,}")
_MIXED = re.compile(r"[A-Za-z][0-9]+[A-Za-z]|[0-9][A-Za-z]+[0-9]|(?:[a-z]{1,2}[A-Z]+){4}|[a-f]{20}")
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
        Secret(token, suspected=bool(_UUID.fullmatch(token) or _IDENTIFIER_NAME.search(before.lower())))
        for before, segment in pairwise(unquote(path).split("/"))
        for token in filter(looks_generated, segment.split(":"))
    ]


def _kebab_case(name: str) -> str:
    return "-".join(_WORD.findall(name)).lower()
