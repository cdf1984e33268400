"""What a server is made of, as frozen values with no behaviour. The rest of the runtime interprets them."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, TypeAlias

from msgspec import Struct

Json: TypeAlias = Any
JsonObject: TypeAlias = dict[str, Any]
Schema: TypeAlias = dict[str, Any]
"""JSON Schema, by default 2020-12. `#/$defs/NAME` refers to `Server.definitions` where it has no such entry itself."""

Style: TypeAlias = Literal[
    "simple", "label", "matrix", "form", "cookie", "spaceDelimited", "pipeDelimited", "tabDelimited", "deepObject"
]
Security: TypeAlias = tuple[tuple[str, ...], ...]
"""Alternatives, each naming the schemes that are sent together. An empty alternative means no credential."""

CatalogChoice: TypeAlias = Literal["auto", "full", "search"]

READ_METHODS = frozenset({"GET", "HEAD", "OPTIONS", "QUERY", "TRACE"})


def variable_suffix(name: str) -> str:
    """A scheme's or an API's name as it appears in an environment variable."""
    return re.sub(r"[^A-Z0-9]", "_", name.upper())


# Where an argument goes in the request


class Slot(Struct, frozen=True):
    """A named place in a request. It takes the argument called `argument`, which defaults to its own wire name."""

    name: str
    argument: str = ""

    @property
    def key(self) -> str:
        return self.argument or self.name


class Parameter(Slot, frozen=True, kw_only=True):
    location: ClassVar[str]
    style: Style = "simple"
    explode: bool = False
    allow_reserved: bool = False
    media_type: str | None = None
    """The value is one document of this type (OpenAPI's `content`), and `style` does not apply."""
    inner_delimiters: str = ""
    """What joins an array within the array, a character for each level (Swagger 2.0)."""


class PathParam(Parameter, frozen=True, kw_only=True):
    location = "path"


class QueryParam(Parameter, frozen=True, kw_only=True):
    location = "query"
    style: Style = "form"
    explode: bool = True


class QueryStringParam(Parameter, frozen=True, kw_only=True):
    """The whole query string as one value of `media_type` (OpenAPI 3.2)."""

    location = "querystring"
    fields: tuple["Field", ...] = ()
    """The properties that have a style of their own."""


class HeaderParam(Parameter, frozen=True, kw_only=True):
    location = "header"


class CookieParam(Parameter, frozen=True, kw_only=True):
    location = "cookie"
    style: Style = "form"
    explode: bool = True


class Field(Slot, frozen=True, kw_only=True):
    """A top-level property of an object body. All but its names applies to form and multipart bodies only."""

    style: Style | None = None
    """With None, the value's type and `media_type` decide, as they do without an OpenAPI `encoding` style."""
    explode: bool = True
    allow_reserved: bool = False
    media_type: str | None = None
    file: bool = False
    """The argument is base64, or an array of base64, and the bytes are sent."""
    layout: Schema | None = None
    """As an `XmlBody`'s, where the value is written as XML."""


class Body(Struct, frozen=True, kw_only=True):
    media_type: str
    required: bool = False
    whole: str | None = None
    """The argument that holds the whole body. With None, the body is an object of `fields`."""
    fields: tuple[Field, ...] = ()
    """With `whole`, only the properties that need an encoding of their own."""
    open: bool = False
    """Arguments that no parameter or field takes are properties of the body too."""


class JsonBody(Body, frozen=True, kw_only=True):
    """JSON; an array is sent as a sequence where the media type is JSON Lines or json-seq."""

    media_type: str = "application/json"


class FormBody(Body, frozen=True, kw_only=True):
    media_type: str = "application/x-www-form-urlencoded"


class MultipartBody(Body, frozen=True, kw_only=True):
    media_type: str = "multipart/form-data"


class XmlBody(Body, frozen=True, kw_only=True):
    media_type: str = "application/xml"
    layout: Schema = {}
    """The body's schema under its wire names, with OpenAPI's `xml` objects. The root's `xml.name` is always set."""


class TextBody(Body, frozen=True, kw_only=True):
    media_type: str = "text/plain"
    whole: str | None = "body"


class BinaryBody(Body, frozen=True, kw_only=True):
    """The argument is base64, and the bytes are sent."""

    media_type: str = "application/octet-stream"
    whole: str | None = "body"


# Upstream APIs


class Scheme(Struct, frozen=True):
    """A way to present a credential to an API."""

    name: str

    @property
    def variable(self) -> str:
        return f"MCP_AUTH_{variable_suffix(self.name)}"


class ApiKey(Scheme, frozen=True, kw_only=True):
    location: Literal["header", "query", "cookie"] = "header"
    parameter: str
    prefix: str = ""


class Basic(Scheme, frozen=True, kw_only=True):
    pass


class Bearer(Scheme, frozen=True, kw_only=True):
    word: str = "Bearer"
    """What precedes the token in the Authorization header."""


class OAuth(Scheme, frozen=True, kw_only=True):
    """An access token: given as it is, or obtained with client credentials or a refresh token."""

    token_url: str | None = None
    refresh_url: str | None = None
    discovery_url: str | None = None
    scopes: tuple[str, ...] = ()
    """Every scope that a selected operation asks of this scheme."""


class Api(Struct, frozen=True, kw_only=True):
    name: str = "api"
    base_url: str = ""
    """Empty or relative where the spec does not say. The server then needs MCP_UPSTREAM_URL."""
    schemes: tuple[Scheme, ...] = ()
    security: Security = ()
    timeout: float | None = None


# Tools


class Hints(Struct, frozen=True, kw_only=True):
    """MCP's tool annotations."""

    read_only: bool = False
    destructive: bool = False
    idempotent: bool = False
    open_world: bool = True


READS = Hints(read_only=True, idempotent=True)
WRITES = Hints()
REPLACES = Hints(idempotent=True)
DELETES = Hints(destructive=True, idempotent=True)


class Confirm(Struct, frozen=True, kw_only=True):
    message: str = ""
    """Shown above the request. `{name}` stands for an argument."""
    expires: float = 300


class Poll(Struct, frozen=True, kw_only=True):
    """Follow a job that the API accepted until it ends."""

    operation: str
    """One of `Server.internal`."""
    until: str
    """JMESPath over each poll's reply, as is `failed`."""
    failed: str | None = None
    arguments: Mapping[str, str] = {}
    """JMESPath over the first reply, for each argument of `operation` that cannot be found by its name."""
    every: float = 2


class Paginate(Struct, frozen=True, kw_only=True):
    """How an operation pages. `argument` names the argument that moves; `next` and `items` are JMESPath."""

    kind: Literal["cursor", "page", "offset", "link"]
    argument: str | None = None
    next: str | None = None
    items: str | None = None
    max_pages: int = 1
    """Pages fetched in a client's call. Above 1, a handler or a resource gets all pages."""
    member: str | None = None
    """The member of `argument` that moves, where that is an object."""


class Tool(Struct, frozen=True, kw_only=True):
    name: str
    title: str = ""
    description: str = ""
    tag: str = ""
    hints: Hints = WRITES
    confirm: Confirm | None = None
    ask: Mapping[str, str] = {}
    """The question to put to the user for each argument that the caller may leave out."""
    scopes: tuple[str, ...] = ()
    task: bool | Poll = False
    only_as_task: bool = False
    """A client without the Tasks extension is refused, where it would otherwise wait for the result."""
    pinned: bool = False
    """Listed in the search catalog too."""
    deprecated: bool = False
    input: Schema
    """Always `type: object`. Mirrored arguments carry `x-mcp-header`."""
    exact_input: bool = False
    """`input` is advertised exactly as it stands."""
    output: Schema | None = None


class Operation(Tool, frozen=True, kw_only=True):
    """A tool that makes one HTTP request."""

    method: str
    path: str
    """With `{wire name}` placeholders, and perhaps a fixed query string."""
    api: str = ""
    """Empty where the server has one API."""
    base_url: str | None = None
    """Replaces the API's, unless MCP_UPSTREAM_URL is set. A relative one resolves against the API's."""
    parameters: tuple[Parameter, ...] = ()
    body: Body | None = None
    accept: str | None = "application/json"
    security: Security | None = None
    """None for the API's."""
    fixed: Mapping[str, Json] = {}
    """Arguments that the caller neither sees nor sets."""
    idempotency_header: str | None = None
    pick: str | None = None
    paginate: Paginate | None = None
    page_token: bool = False
    """`mcp_page` is advertised, as the reply may have a next page that the arguments cannot express."""
    large_reply: bool = False
    """Field selection is advertised."""
    returns: tuple[str, ...] = ()
    """The kinds of thing whose ids the reply holds, by which search links a tool to those that find its ids."""


class Handler(Tool, frozen=True, kw_only=True):
    """A tool that runs a function of the handlers module."""

    function: str
    stateless_answers: bool = False
    """Take answers to its questions that come without `requestState`. Confirmations never do."""


# Resources and prompts


class Cache(Struct, frozen=True, kw_only=True):
    ttl: float = 300
    scope: Literal["public", "private"] = "public"


class File(Struct, frozen=True):
    name: str
    data: bytes


class Resource(Struct, frozen=True, kw_only=True):
    """Has exactly one of `operation`, `file` and `function`. A `uri` with `{placeholders}` is a template."""

    name: str
    uri: str
    title: str = ""
    description: str = ""
    mime_type: str | None = None
    cache: Cache = Cache(ttl=0, scope="private")
    scopes: tuple[str, ...] = ()
    operation: str | None = None
    """One of `Server.internal`, whose arguments are the placeholders."""
    file: File | None = None
    function: str | None = None


class PromptArgument(Struct, frozen=True):
    name: str
    description: str = ""
    required: bool = False
    choices: tuple[str, ...] = ()
    default: str = ""


class Prompt(Struct, frozen=True, kw_only=True):
    """Has exactly one of `text`, in which `{name}` stands for an argument, and `function`."""

    name: str
    title: str = ""
    description: str = ""
    arguments: tuple[PromptArgument, ...] = ()
    text: str | None = None
    function: str | None = None


class Server(Struct, frozen=True, kw_only=True):
    name: str
    title: str = ""
    version: str = "0"
    instructions: str = ""
    cache: Cache = Cache()
    catalog: CatalogChoice = "auto"
    apis: tuple[Api, ...] = ()
    tools: tuple[Tool, ...] = ()
    internal: tuple[Operation, ...] = ()
    """Operations that resources, polls and handlers call. Clients neither see nor call them."""
    resources: tuple[Resource, ...] = ()
    prompts: tuple[Prompt, ...] = ()
    definitions: Mapping[str, Schema] = {}
