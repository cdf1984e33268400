"""A credential in the form in which it travels."""

import re
from base64 import b64encode
from collections.abc import Iterable, Mapping
from urllib.parse import unquote_plus

import msgspec
from msgspec import Struct

from ..declarations import ApiKey, Basic, Bearer, Scheme
from ..masking import MASK, Secret
from .builder import FRAMING_HEADERS
from .messages import join_queries
from .secret_detection import is_secret
from .styles import cookie_text, header_text, percent

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_PARAMETER = re.compile(r'([\w-]+)="?([^\s",;=]+=*)')


class Proof(Struct, frozen=True):
    headers: Mapping[str, str] = {}
    query: str = ""
    cookie: str = ""
    secrets: tuple[Secret, ...] = ()

    def __repr__(self) -> str:
        return "Proof(...)"

    def over(self, headers: Mapping[str, str]) -> Mapping[str, str]:
        """A request's headers with these added, or put in the place of any of the same name."""
        merged = {**headers, **self.headers}
        if len(set(map(str.lower, merged))) < len(merged):
            merged = dict({name.lower(): (name, value) for name, value in merged.items()}.values())
        if self.cookie:
            merged["Cookie"] = "; ".join(filter(None, (self.cookie, headers.get("Cookie"))))
        return merged

    def masked(self) -> "Proof":
        return Proof(
            {name: re.sub(r"^((?:Basic|Bearer|token) )?.*", rf"\1{MASK}", text) for name, text in self.headers.items()},
            re.sub(r"=[^&]*", f"={MASK}", self.query),
            re.sub(r"=[^;]*", f"={MASK}", self.cookie),
        )


def together(proofs: Iterable[Proof]) -> Proof:
    total = Proof()
    for each in proofs:
        cookie = "; ".join(filter(None, (total.cookie, each.cookie)))
        headers = Proof(each.headers).over(total.headers)
        total = Proof(headers, join_queries(total.query, each.query), cookie, total.secrets + each.secrets)
    return total


def present(scheme: Scheme, credential: str) -> Proof:
    """Raises ValueError, worded to follow "must be", for a credential that cannot be sent."""
    if not credential.isprintable():
        raise ValueError("one line of text")
    if isinstance(scheme, Basic):
        return _basic(credential)
    if not isinstance(scheme, ApiKey):
        word = scheme.word if isinstance(scheme, Bearer) else "Bearer"
        scheme = ApiKey(scheme.name, parameter="Authorization", prefix=f"{word} " if word else "")
    if credential.lower().startswith(scheme.prefix.lower()):
        credential = credential[len(scheme.prefix) :].lstrip()
    name, text = scheme.parameter, scheme.prefix + credential
    if scheme.location == "query":
        return Proof(query=f"{percent(name)}={percent(text)}", secrets=(Secret(credential, name),))
    if scheme.location == "header":
        label = scheme.prefix.strip() if scheme.prefix.endswith(" ") else name
        return Proof({name: text}, secrets=_header_secrets(label, credential))
    try:
        return Proof(cookie=f"{name}={cookie_text(text)}", secrets=(Secret(credential, name),))
    except ValueError:
        raise ValueError("the value of one cookie, with no semicolon") from None


def _basic(credential: str) -> Proof:
    user, colon, password = credential.partition(":")
    if not colon:
        raise ValueError("user:password, with the colon even where there is no password")
    encoded = b64encode(credential.encode()).decode()
    # Many APIs take their key as the user name, with a stand-in for a password or none.
    keyed = not password or (len(user) >= 16 and len(password) < 10 and "@" not in user)
    secrets = Secret(encoded, "Basic"), Secret(user) if keyed else Secret(password, "password")
    return Proof({"Authorization": f"Basic {encoded}"}, secrets=secrets)


def _header_secrets(label: str, text: str) -> tuple[Secret, ...]:
    """An API may echo the value without its scheme, as in `Api-Key KEY`, or just a parameter: `Token token=KEY`."""
    word, _, rest = text.partition(" ")
    if not rest:
        return (Secret(text, label),)
    whole = () if word.isalpha() else (Secret(text, label),)
    parameters = (Secret(value, key) for key, value in _PARAMETER.findall(rest) if is_secret(key, value))
    return *whole, Secret(rest, word), *parameters


def operator_headers(text: str) -> Proof:
    """From a JSON object, or lines of "Name: value"."""
    try:
        if text.startswith("{"):
            headers = msgspec.json.decode(text, type=dict[str, str])
        else:
            headers = dict(line.split(":", 1) for line in text.splitlines() if line.strip())
        return together(_operator_header(name.strip(), header_text(value).strip()) for name, value in headers.items())
    except (ValueError, msgspec.DecodeError):
        raise ValueError('"Name: value", or a JSON object of them, without Host or Content-Length') from None


def _operator_header(name: str, value: str) -> Proof:
    if not _HEADER_NAME.fullmatch(name) or name.lower() in FRAMING_HEADERS:
        raise ValueError(name)
    if name.lower() == "cookie":
        pairs = (each.strip().partition("=") for each in value.split(";"))
        return Proof(cookie=value, secrets=tuple(Secret(text, key) for key, _, text in pairs if is_secret(key, text)))
    return Proof({name: value}, secrets=_header_secrets(name, value) if is_secret(name, value) else ())


def without_keys(query: str, keys: Iterable[ApiKey]) -> str:
    """A link's query without the API keys that the API copied into it, which are added afresh as it is sent."""
    names = {key.parameter for key in keys if key.location == "query"}
    return "&".join(pair for pair in query.split("&") if unquote_plus(pair.partition("=")[0]) not in names)
