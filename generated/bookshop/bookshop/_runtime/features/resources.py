"""`resources/list`, `resources/templates/list` and `resources/read`."""

import mimetypes
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import msgspec

from ..access.rate import RateLimit
from ..access.scopes import require_scopes
from ..content import present
from ..declarations import File, Json, JsonObject, Resource, Schema, Server
from ..errors import INVALID_PARAMS, RESOURCE_NOT_FOUND_2025, RpcError, ToolError
from ..json_codec import decode
from ..offload import compute
from ..placeholders import spelled
from ..protocol.request import Request
from ..results.documents import Document
from ..results.media import Payload, Text, media_type_of
from ..results.status import UpstreamError
from ..results.values import as_payload, resource_contents_of, whole_payload
from ..rounds.call import Call
from ..rounds.rounds import Rounds
from ..running.arguments import argument_schema
from ..running.runner import Runner
from ..settings import Settings
from ..upstream.upstreams import Upstreams
from .caching import hinted, listed
from .uri_templates import UriTemplate


class Resources:
    def __init__(
        self, server: Server, settings: Settings, runner: Runner, upstreams: Upstreams, rounds: Rounds, rate: RateLimit
    ) -> None:
        self._settings = settings
        self._cache = server.cache
        self._runner = runner
        self._upstreams = upstreams
        self._rounds = rounds
        self._rate = rate
        self._definitions = server.definitions
        entries = [(self._guarded(resource), UriTemplate(resource.uri)) for resource in server.resources]
        self._entries = sorted(entries, key=lambda entry: (entry[1].vagueness, entry[0].uri))
        self._scoped = any(resource.scopes for resource, _ in entries)

    async def list(self, request: Request) -> JsonObject:
        return self._listed(request, "resources", templates=False)

    async def templates(self, request: Request) -> JsonObject:
        return self._listed(request, "resourceTemplates", templates=True)

    async def read(self, request: Request) -> JsonObject:
        uri, caller = request.text("uri"), request.channel.caller
        for resource, template in self._entries:
            if (values := template.match(uri)) is not None:
                require_scopes(caller, resource.scopes)
                await self._rate.count(request.channel)
                try:
                    return await self._rounds.run(request, uri, partial(self._read, request, resource, values))
                except UpstreamError as error:
                    raise _not_found(request, str(error)) if error.status in (404, 410) else error from None
        raise _not_found(request, "Resource not found")

    def scopes_of(self, uri: str) -> tuple[str, ...]:
        matching = (resource.scopes for resource, template in self._entries if template.match(uri) is not None)
        return next(matching, ()) if self._scoped else ()

    def choices(self, request: Request, uri: str, argument: str) -> tuple[str, ...] | None:
        """None for an unknown template."""
        for resource, _ in self._entries:
            if resource.uri == uri and request.channel.caller.may(resource.scopes):
                return tuple(spelled(c) for c in self._schema(resource, argument).get("enum", ()) if c is not None)
        return None

    def _guarded(self, resource: Resource) -> Resource:
        """A resource is no way round the scopes of the tool that it reads."""
        inherited = self._runner.internal[resource.operation].scopes if resource.operation else ()
        return msgspec.structs.replace(resource, scopes=tuple(dict.fromkeys(resource.scopes + inherited)))

    def _listed(self, request: Request, key: str, *, templates: bool) -> JsonObject:
        entries = [
            {"uriTemplate" if templates else "uri": resource.uri, "name": resource.name}
            | present(title=resource.title, description=resource.description, mimeType=_mime_type(resource))
            for resource, template in sorted(self._entries, key=lambda entry: entry[0].name)
            if bool(template.names) == templates and request.channel.caller.may(resource.scopes)
        ]
        return listed(request, key, entries, self._cache, private=self._scoped)

    async def _read(self, request: Request, resource: Resource, values: dict[str, str], call: Call) -> JsonObject:
        notes: Sequence[str] = ()
        if resource.file:
            payload, media_type = as_payload(_text_or_bytes(resource.file)), _mime_type(resource)
        elif resource.function:
            if (value := await self._runner.invoke(resource.function, values, call)) is None:
                raise _not_found(request, "Resource not found")
            payload, media_type = as_payload(value), None
        else:
            payload, media_type, notes = await self._fetch(request, resource, values, call)
        media_type = resource.mime_type or media_type or ("application/json" if isinstance(payload, Document) else None)
        secrets = self._upstreams.secrets(call.caller)
        contents = await compute(
            resource_contents_of, request.text("uri"), payload, media_type, self._settings, secrets, notes
        )
        private = bool(resource.scopes or call.caller.upstream or call.dialogue.record.answers)
        return hinted(request, {"contents": contents}, resource.cache, private=private)

    async def _fetch(
        self, request: Request, resource: Resource, values: dict[str, str], call: Call
    ) -> tuple[Payload, str | None, Sequence[str]]:
        """Read a resource from the API. Gives its payload, the media type that the API stated, and any note."""
        operation = self._runner.internal[resource.operation or ""]
        arguments = {name: _typed(text, self._schema(resource, name)) for name, text in values.items()}
        try:
            job = await self._runner.prepare(operation, arguments, call)
        except ToolError as error:
            raise _not_found(request, f"Resource not found. {error}") from None
        assert job.request
        caller, pager = request.channel.caller, self._runner.pager
        page = await pager.first(operation, caller, job.arguments, job.request)
        if operation.paginate and operation.paginate.max_pages > 1:
            return await whole_payload(pager, operation, page, caller) or Text(""), None, []
        notes = ["This is only the first page, and more may follow."] if await pager.has_more(operation, page) else []
        if operation.pick:
            return await whole_payload(pager, operation, page, caller) or Text(""), None, notes
        return page.payload or Text(""), media_type_of(page.reply), notes

    def _schema(self, resource: Resource, argument: str) -> Schema:
        operation = self._runner.internal.get(resource.operation or "")
        return argument_schema(operation, argument, self._definitions) if operation else {}


def _not_found(request: Request, message: str) -> RpcError:
    return RpcError(
        INVALID_PARAMS if request.modern else RESOURCE_NOT_FOUND_2025, message, {"uri": request.text("uri")}
    )


def _mime_type(resource: Resource) -> str | None:
    return resource.mime_type or (mimetypes.guess_type(resource.file.name)[0] if resource.file else None)


def _text_or_bytes(file: File) -> str | bytes:
    with suppress(UnicodeDecodeError):
        if b"\0" not in file.data:
            return file.data.decode("utf-8-sig")
    return file.data


def _typed(text: str, schema: Schema) -> Json:
    """A URI holds text, where the operation may take a number or a boolean."""
    with suppress(msgspec.DecodeError, RecursionError):
        if "string" not in schema.get("type", "string"):
            return decode(text)
    return next((choice for choice in schema.get("enum", ()) if spelled(choice) == text), text)
