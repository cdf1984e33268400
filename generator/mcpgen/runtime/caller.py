"""Who a request comes from."""

import time
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from msgspec import Struct


class _Secret(Struct, frozen=True):
    text: str

    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"


class Credential(_Secret, frozen=True, tag="Credential"):
    """The caller's own credential for an API."""


class SubjectToken(_Secret, frozen=True, tag="Subject"):
    """The token presented to this server. It goes to the authorization server, in exchange for the API's."""


class MissingCredential(Struct, frozen=True, tag="Lacking"):
    """The caller must act as itself at an API, and has nothing to do that with."""

    reason: str
    """Worded to follow "The API was not called, as "."""


UpstreamAuth: TypeAlias = Credential | SubjectToken | MissingCredential
"""How a caller authenticates to one API. Tasks store it, so the tags are part of the store's format."""


class Caller(Struct, frozen=True):
    id: str
    """Stable across requests and replicas, and what state, handles and tasks are bound to.

    The account, then after a space the hash of each Credential.
    """
    scopes: frozenset[str] | None = None
    """None where the way in has no scopes, which allows everything."""
    upstream: Mapping[str, UpstreamAuth] | None = None
    """By API, for those at which it acts as itself. The others are called with the server's credentials."""
    expires: float | None = None
    """When its token does."""

    @property
    def seconds_left(self) -> float | None:
        return None if self.expires is None else self.expires - time.time()

    @property
    def account(self) -> str:
        """For logs and rate limits: it holds no trace of a credential, and is not the caller's to choose."""
        return self.id.partition(" ")[0]

    def __repr__(self) -> str:
        return f"Caller({self.account!r})"

    def may(self, scopes: Iterable[str]) -> bool:
        return self.scopes is None or self.scopes.issuperset(scopes)


LOCAL = Caller("local")
