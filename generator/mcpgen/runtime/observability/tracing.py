"""W3C Trace Context, from a request's `_meta` to the API."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType
from typing import TypeGuard

from ..declarations import JsonObject

# Trace Context, 3.2 and 3.3. A later version may append fields, which are not passed on.
_PARENT = re.compile(r"(?!ff)([0-9a-f]{2})-((?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2})(-.*)?")
_MEMBER = re.compile(r"(?:[a-z0-9][a-z0-9_*/@-]{0,255}=[ -+\--<>-~]{1,256})?")
_MOST_MEMBERS = 32
_LONGEST_STATE = 512

current: ContextVar[Mapping[str, str]] = ContextVar("trace_context", default=MappingProxyType({}))
"""The headers that tie a request to the API to the trace of the call under way."""


def read_trace_context(meta: JsonObject) -> dict[str, str]:
    """What is not valid is dropped, as the standard asks, and fails no call."""
    parent, state = meta.get("traceparent"), meta.get("tracestate")
    match = _PARENT.fullmatch(parent) if isinstance(parent, str) else None
    if not match or (match[1] == "00" and match[3]):
        return {}
    return {"traceparent": f"00-{match[2]}"} | ({"tracestate": state} if _is_state(state) else {})


@contextmanager
def use_trace_context(headers: Mapping[str, str]) -> Iterator[None]:
    token = current.set(headers)
    try:
        yield
    finally:
        current.reset(token)


def trace_id() -> str:
    return current.get().get("traceparent", "")[3:35]


def _is_state(state: object) -> TypeGuard[str]:
    if not isinstance(state, str) or not 0 < len(state) <= _LONGEST_STATE:
        return False
    members = state.split(",")
    return len(members) <= _MOST_MEMBERS and all(_MEMBER.fullmatch(member.strip(" \t")) for member in members)
