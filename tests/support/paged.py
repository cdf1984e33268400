"""Paged APIs in the shapes that common frameworks and services send."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, urlencode, urlsplit

from support.upstream import Answer

INT, TEXT = {"type": "integer"}, {"type": "string"}
ONE, ZERO = INT | {"default": 1}, INT | {"description": "Zero-based page index (0..N)"}


@dataclass
class Slice:
    """One request's view of the rows."""

    rows: list
    query: dict
    size: int
    start: int
    url: str

    def __post_init__(self):
        self.total, self.end = len(self.rows), self.start + self.size
        self.items = self.rows[self.start : self.end]
        self.more = self.end < self.total
        self.index, self.pages = self.start // self.size, math.ceil(self.total / self.size)
        self.cursor = f"/c+{self.end}=" if self.more else None

    def link(self, changes, *, keep=True, when=None):
        if not (self.more if when is None else when):
            return None
        return f"{self.url}?{urlencode((self.query if keep else {}) | changes)}"


@dataclass
class Style:
    parameters: dict
    start: Callable
    """From the query and the page size to the index of the first item."""
    reply: Callable
    """From a Slice to a body, or to a body and headers."""
    items: str = ""
    size: str | None = None
    paginate: dict = field(default_factory=lambda: {"link": True})
    method: str = "get"
    tells_the_end: bool = True
    """Otherwise a client can only find the end by asking for an empty page."""


def page(first, name="page"):
    return lambda query, size: max(int(query.get(name, first)) - first, 0) * size


def offset(name="offset"):
    return lambda query, size: int(query.get(name, 0))


def cursor(name, otherwise=lambda query, size: 0):
    return lambda query, size: int(query[name][3:-1]) if query.get(name) else otherwise(query, size)


def present(**members):
    return {key: value for key, value in members.items() if value}


def django(s, following):
    return {"count": s.total, "next": s.link(following), "previous": None, "results": s.items}


def spring_slice(s):
    pageable = {"pageNumber": s.index, "pageSize": s.size, "offset": s.start, "sort": []}
    numbers = {"size": s.size, "number": s.index, "numberOfElements": len(s.items)}
    return {"content": s.items, "pageable": pageable, "first": not s.index, "last": not s.more, **numbers}


def spring_metadata(s):
    return {"page": {"size": s.size, "number": s.index, "totalElements": s.total, "totalPages": s.pages}}


def hal(s):
    following = present(next=s.more and {"href": s.link({"page": s.index + 1, "size": s.size})})
    links = {"self": {"href": s.url}, **following}
    return present(_embedded=s.items and {"thingList": s.items}) | {"_links": links} | spring_metadata(s)


def laravel(s):
    following = s.link({"page": s.index + 2}, keep=False)
    return {"current_page": s.index + 1, "data": s.items, "next_page_url": following, "path": s.url, "per_page": s.size}


def laravel_resource(s):
    links = {"first": f"{s.url}?page=1", "prev": None, "next": s.link({"page": s.index + 2}, keep=False)}
    buttons = [{"url": None, "label": "Previous", "active": False}]
    meta = {"current_page": s.index + 1, "last_page": max(s.pages, 1), "links": buttons, "total": s.total}
    return {"data": s.items, "links": links, "meta": meta | {"path": s.url, "per_page": s.size}}


def odata(s, following):
    return {"@odata.context": "x", "value": s.items} | present(**{"@odata.nextLink": s.link(following)})


def airflow_cursor(s):
    by_cursor = "cursor" in s.query
    total, following = (None, s.cursor) if by_cursor else (s.total, None)
    return {"dag_runs": s.items, "total_entries": total, "next_cursor": following}


def github(s, body):
    relations = {"next": s.link({"page": s.index + 2}), "prev": s.link({"page": s.index}, when=s.index > 0)}
    # It names a repository by its id in links.
    links = [f'<{url.replace("/api/", "/by-id/7/")}>; rel="{name}"' for name, url in relations.items() if url]
    return body, present(link=", ".join(links))


def gitlab(s):
    numbers = {"x-page": s.index + 1, "x-per-page": s.size, "x-next-page": s.index + 2 if s.more else ""}
    return s.items, numbers


def next_link(url):
    return present(link=url and f'<{url}>; rel="next"')


def after_id(query, size):
    return int(query["starting_after"][1:]) + 1 if "starting_after" in query else 0


BY_PAGE, BY_OFFSET = {"page": "page"}, {"offset": "offset"}
STYLES = {
    "django_page": Style({"page": INT}, page(1), lambda s: django(s, {"page": s.index + 2}), "results", "page_size"),
    "django_offset": Style(
        {"offset": INT},
        offset(),
        lambda s: django(s, {"limit": s.size, "offset": s.end}),
        "results",
        "limit",
        BY_OFFSET,
    ),
    "django_cursor": Style(
        {"cursor": TEXT},
        cursor("cursor"),
        lambda s: {"next": s.link({"cursor": s.cursor}), "previous": None, "results": s.items},
        "results",
        paginate={"cursor": "cursor", "next": "next"},
    ),
    "django_undeclared": Style({}, page(1), lambda s: django(s, {"page": s.index + 2}), "results"),
    "spring_page": Style(
        {"page": INT},
        page(0),
        lambda s: spring_slice(s) | {"totalElements": s.total, "totalPages": s.pages},
        "content",
        "size",
        BY_PAGE,
    ),
    "spring_slice": Style({"page": ZERO}, page(0), spring_slice, "content", "size", BY_PAGE),
    "spring_from_one": Style({"page": ONE}, page(1), spring_slice, "content", "size", BY_PAGE),
    "spring_model": Style(
        {"page": INT}, page(0), lambda s: {"content": s.items} | spring_metadata(s), "content", "size", BY_PAGE
    ),
    "spring_hal": Style({"page": INT}, page(0), hal, "_embedded.thingList", "size"),
    "spring_post": Style({"page": ZERO}, page(0), spring_slice, "content", "size", BY_PAGE, "post"),
    "laravel_simple": Style({"page": INT}, page(1), laravel, "data", "per_page", BY_PAGE),
    "laravel_undeclared": Style({}, page(1), lambda s: laravel(s) | {"total": s.total}, "data", "per_page"),
    "laravel_resource": Style({"page": INT}, page(1), laravel_resource, "data", "per_page"),
    "laravel_cursor": Style(
        {},
        cursor("cursor"),
        lambda s: {
            "data": s.items,
            "path": s.url,
            "per_page": s.size,
            "next_cursor": s.cursor,
            "next_page_url": s.link({"cursor": s.cursor}, keep=False),
        },
        "data",
        "per_page",
    ),
    "odata_skip": Style(
        {"$skip": INT}, offset("$skip"), lambda s: odata(s, {"$skip": s.end}) | {"@odata.count": s.total}, "value"
    ),
    "odata_token": Style(
        {"$skip": INT}, cursor("$skiptoken", offset("$skip")), lambda s: odata(s, {"$skiptoken": s.cursor}), "value"
    ),
    "azure": Style(
        {},
        cursor("$skiptoken"),
        lambda s: {"value": s.items, "nextLink": s.link({"$skiptoken": s.cursor})},
        "value",
        paginate={"link": True, "next": "nextLink"},
    ),
    "airflow": Style(
        {"offset": INT}, offset(), lambda s: {"dags": s.items, "total_entries": s.total}, "dags", "limit", BY_OFFSET
    ),
    "airflow_cursor": Style(
        {"offset": INT, "cursor": TEXT}, cursor("cursor", offset()), airflow_cursor, "dag_runs", "limit", BY_OFFSET
    ),
    "offset_and_cursor": Style(
        {"offset": INT, "cursor": TEXT},
        lambda query, size: cursor("cursor")(query, size) + offset()(query, size),
        lambda s: {"items": s.items, "next_cursor": s.cursor},
        "items",
        "limit",
        {"cursor": "cursor", "next": "next_cursor"},
    ),
    "jira": Style(
        {"startAt": INT},
        offset("startAt"),
        lambda s: {"startAt": s.start, "maxResults": s.size, "total": s.total, "issues": s.items},
        "issues",
        "maxResults",
        {"offset": "startAt"},
        "post",
    ),
    "jira_bean": Style(
        {"startAt": INT},
        offset("startAt"),
        lambda s: {"isLast": not s.more, "values": s.items} | present(nextPage=s.link({"startAt": s.end})),
        "values",
        "maxResults",
    ),
    "jira_token": Style(
        {"nextPageToken": TEXT},
        cursor("nextPageToken"),
        lambda s: {"isLast": not s.more, "issues": s.items} | present(nextPageToken=s.cursor),
        "issues",
        "maxResults",
        {"cursor": "nextPageToken", "next": "nextPageToken"},
        "post",
    ),
    "google": Style(
        {"pageToken": TEXT},
        cursor("pageToken"),
        lambda s: {"kind": "list"} | present(files=s.items, nextPageToken=s.cursor),
        "files",
        "pageSize",
        {"cursor": "pageToken", "next": "nextPageToken"},
    ),
    "slack": Style(
        {"cursor": TEXT},
        cursor("cursor"),
        lambda s: {"ok": True, "members": s.items, "response_metadata": {"next_cursor": s.cursor or ""}},
        "members",
        "limit",
        {"cursor": "cursor", "next": "response_metadata.next_cursor"},
    ),
    "slack_search": Style(
        {"page": TEXT},
        page(1),
        lambda s: {
            "ok": True,
            "messages": {
                "matches": s.items,
                "paging": {"count": s.size, "total": s.total, "page": s.index + 1, "pages": s.pages},
            },
        },
        "messages.matches",
        "count",
        BY_PAGE,
    ),
    "stripe": Style(
        {"starting_after": TEXT, "ending_before": TEXT},
        after_id,
        lambda s: {"object": "list", "data": s.items, "has_more": s.more, "url": "/v1/things"},
        "data",
        "limit",
        {"cursor": "starting_after", "next": "has_more && data[-1].id || `null`"},
    ),
    "stripe_search": Style(
        {"page": TEXT},
        cursor("page"),
        lambda s: {"object": "search_result", "data": s.items, "has_more": s.more, "next_page": s.cursor},
        "data",
        "limit",
        {"cursor": "page", "next": "next_page"},
    ),
    "github": Style({"page": ONE}, page(1), lambda s: github(s, s.items), "", "per_page", tells_the_end=False),
    "github_search": Style(
        {"page": ONE}, page(1), lambda s: github(s, {"total_count": s.total, "items": s.items}), "items", "per_page"
    ),
    "gitlab": Style({"page": INT}, page(1), gitlab, "", "per_page", BY_PAGE),
    "header_cursor": Style({}, cursor("after"), lambda s: (s.items, next_link(s.link({"after": s.cursor}))), "", "n"),
    "json_api": Style(
        {"page[number]": INT},
        page(1, "page[number]"),
        lambda s: {
            "data": s.items,
            "included": [{"id": "other" * 50}],
            "links": {"first": s.url} | present(next=s.link({"page[number]": s.index + 2})),
        },
        "data",
        "page[size]",
    ),
    "kubernetes": Style(
        {"continue": TEXT},
        cursor("continue"),
        lambda s: {"items": s.items, "metadata": {"resourceVersion": "7"} | present(**{"continue": s.cursor})},
        "items",
        "limit",
        {"cursor": "continue", "next": "metadata.continue"},
    ),
    "fastapi": Style(
        {"page": ONE},
        page(1),
        lambda s: {"items": s.items, "total": s.total, "page": s.index + 1, "size": s.size, "pages": s.pages},
        "items",
        "size",
        BY_PAGE,
    ),
    "total_from_one": Style(
        {"page": ONE}, page(1), lambda s: {"rows": s.items, "total": s.total}, "rows", "limit", BY_PAGE
    ),
    "total_unsaid_zero": Style(
        {"page": INT}, page(0), lambda s: (s.items, {"x-total-count": s.total}), "", None, BY_PAGE
    ),
    "total_unsaid_one": Style(
        {"page": INT}, page(1), lambda s: (s.items, {"x-total-count": s.total}), "", None, BY_PAGE
    ),
    "pages_from_zero": Style(
        {"page": INT},
        page(0),
        lambda s: {"rows": s.items, "page": s.index, "total_pages": s.pages},
        "rows",
        None,
        BY_PAGE,
    ),
    "bare_zero": Style({"page": INT}, page(0), lambda s: s.items, "", "limit", BY_PAGE, tells_the_end=False),
    "bare_one": Style({"page": INT}, page(1), lambda s: s.items, "", "limit", BY_PAGE, tells_the_end=False),
    "bare_offset": Style({"offset": INT}, offset(), lambda s: s.items, "", "limit", BY_OFFSET, tells_the_end=False),
}


@dataclass
class PagedApi:
    """Answers in one style. Without the filter `kind`, it lists rows that no test wants."""

    style: Style
    rows: list
    default_size: int
    max_size: int
    origin: str
    past_the_end: int = 200
    failures: int = 0

    def __call__(self, seen):
        target, style = urlsplit(seen.target), self.style
        query = dict(parse_qsl(target.query, keep_blank_values=True)) | (seen.json if seen.body else {})
        size = min(int(query.get(style.size, self.default_size)), self.max_size)
        rows = self.rows if query.get("kind") == "a b" else [{"id": "r0", "unwanted": True}]
        view = Slice(rows, query, size, style.start(query, size), self.origin + target.path)
        if not target.path.startswith("/api/") or (view.start and not view.items and self.past_the_end != 200):
            self.failures += 1
            return Answer({"detail": "Invalid page."}, 404)
        reply = style.reply(view)
        return Answer(reply[0], headers=reply[1]) if isinstance(reply, tuple) else Answer(reply)


def schema_of(value):
    if isinstance(value, dict):
        return {"type": "object", "properties": {key: schema_of(each) for key, each in value.items()}}
    if isinstance(value, list):
        return {"type": "array", "items": schema_of(value[0]) if value else TEXT}
    return {bool: {"type": "boolean"}, int: INT}.get(type(value), TEXT)


def document():
    """Describe each style twice: with the schema of its reply, and as NAME_bare without."""
    paths = {}
    for name, style in STYLES.items():
        parameters = style.parameters | {"kind": TEXT} | ({style.size: INT} if style.size else {})
        if style.method == "post":
            request = {"requestBody": {"content": {"application/json": {"schema": {"properties": parameters}}}}}
        else:
            request = {"parameters": [{"name": key, "in": "query", "schema": each} for key, each in parameters.items()]}
        sample = style.reply(Slice([{"id": "r"}] * 3, {}, 1, 1, "http://example.test"))
        body, headers = sample if isinstance(sample, tuple) else (sample, {})
        described = {
            "content": {"application/json": {"schema": schema_of(body)}},
            "headers": {key: {} for key in headers},
        }
        for tool, response in ((name, described), (f"{name}_bare", {})):
            operation = {"operationId": tool, "responses": {"200": {"description": "OK"} | response}} | request
            paths[f"/{tool}/{'search' if style.method == 'post' else 'things'}"] = {style.method: operation}
    return {"openapi": "3.1.0", "info": {"title": "Paged", "version": "1"}, "paths": paths}
