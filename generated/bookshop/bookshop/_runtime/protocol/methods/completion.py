"""`completion/complete`, from the choices that an argument declares."""

from ...auth.rate_limit import RateLimit
from ...declarations import JsonObject
from ...errors import INVALID_PARAMS, RpcError
from ..request import RpcRequest
from .prompts import Prompts
from .resources import Resources

_MOST = 100


async def complete(prompts: Prompts, resources: Resources, rate: RateLimit, request: RpcRequest) -> JsonObject:
    match request.mapping("ref"), request.mapping("argument"):
        case {"type": "ref/prompt", "name": str(prompt)}, {"name": str(argument), "value": str(typed)}:
            choices = prompts.choices(prompt, argument)
        case {"type": "ref/resource", "uri": str(uri)}, {"name": str(argument), "value": str(typed)}:
            choices = resources.choices(request, uri, argument)
        case _:
            raise RpcError(INVALID_PARAMS, "params needs ref (a prompt or a resource) and argument (name and value)")
    if choices is None:
        raise RpcError(INVALID_PARAMS, "params.ref names no prompt or resource of this server")
    await rate.count(request.channel)
    values = [choice for choice in choices if choice.casefold().startswith(typed.casefold())]
    return {"completion": {"values": values[:_MOST], "total": len(values), "hasMore": len(values) > _MOST}}
