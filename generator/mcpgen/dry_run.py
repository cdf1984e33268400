"""What a call would send, without sending it."""

from .runtime.caller import LOCAL
from .runtime.content import ToolResult
from .runtime.declarations import JsonObject
from .runtime.errors import ToolError
from .runtime.service import Service


async def dry_run(service: Service, name: str, arguments: JsonObject) -> str | None:
    """The whole request, secrets masked, or a handler's call. None where the catalog answers. Raises ToolError."""
    routed = service.catalog.route(name, arguments, LOCAL)
    if isinstance(routed, ToolResult):
        return None
    if routed is None and name not in service.catalog.tools:
        raise ToolError(service.catalog.unknown(name, LOCAL))
    job = await service.runner.check(*(routed or (service.catalog.tools[name], arguments)))
    return (await service.runner.describe(job, LOCAL, show_fixed=True)).rstrip()
