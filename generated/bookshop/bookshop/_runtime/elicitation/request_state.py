"""`requestState`: a sealed ticket, good for one use, to a record that waits in the store."""

import secrets
import time

import msgspec
from msgspec import Struct

from ..declarations import Json
from ..errors import INVALID_PARAMS, RpcError
from ..json_codec import decode, encode
from ..settings import Settings
from ..store.base import Store
from ..store.vault import Vault, digest
from ..upstream.variables import CALLER_HEADER, HEADERS
from .dialogue import Record

_PREFIXES = ("MCP_AUTH_", HEADERS, "MCP_UPSTREAM_CERT", CALLER_HEADER, "MCP_EXCHANGE_")

_USED = b""
_RECORD = msgspec.json.Decoder(Record, float_hook=decode)


def credential_variables(settings: Settings) -> dict[str, str]:
    """Return the variables that decide as whom a process calls its APIs."""
    return {name: value for name, value in settings.environ.items() if name.startswith(_PREFIXES)}


def account_digest(settings: Settings) -> str:
    """Return a digest of those variables, which is only ever stored sealed.

    An OAuth client is the same account whatever its secret. A new key cannot be told from another account's.
    """
    variables = {name: value.strip() for name, value in credential_variables(settings).items() if value.strip()}
    secrets = {name.removesuffix("ID") + "SECRET" for name in variables if name.endswith("_CLIENT_ID")}
    return digest({name: value for name, value in variables.items() if name not in secrets})[:32]


class _Ticket(Struct, array_like=True):
    nonce: str
    expires: float
    caution: str
    account: str = ""
    """Empty in a ticket issued by 0.1.0."""


class RequestStates:
    def __init__(self, vault: Vault, store: Store, account: str) -> None:
        self._vault = vault
        self._store = store
        self._account = account

    async def issue(self, record: Record, binding: Json) -> str:
        ticket = _Ticket(secrets.token_urlsafe(16), time.time() + record.seconds, record.caution, self._account)
        epoch = await self._store.epoch()
        sealed = await self._vault.encrypt(encode(record), "record", ticket.nonce, epoch)
        await self._store.put(f"state:{ticket.nonce}", sealed, record.seconds)
        return await self._vault.seal(msgspec.json.encode(ticket), "state", binding)

    async def redeem(self, state: str, binding: Json) -> Record:
        if (data := await self._vault.open(state, "state", binding)) is None:
            raise RpcError(INVALID_PARAMS, "requestState was not issued for this request, or was changed.")
        ticket = msgspec.json.decode(data, type=_Ticket)
        if ticket.expires <= time.time():
            raise RpcError(INVALID_PARAMS, f"requestState has expired, and the call did not go on.{ticket.caution}")
        if ticket.account not in ("", self._account):
            message = "requestState was issued under other credentials for the API, so the call did not go on."
            raise RpcError(INVALID_PARAMS, message + (ticket.caution or " Call again without it."))
        sealed = await self._store.swap(f"state:{ticket.nonce}", _USED)
        if sealed == _USED:
            raise RpcError(INVALID_PARAMS, "requestState was already used, and the call is not run a second time.")
        epoch = await self._store.epoch()
        if sealed is not None and (data := await self._vault.decrypt(sealed, "record", ticket.nonce, epoch)):
            return _RECORD.decode(data)
        # The store lost its data, or some. Asking again is safe unless starting over would repeat a write.
        if ticket.caution:
            raise RpcError(INVALID_PARAMS, f"The server lost this call's state, and cannot go on.{ticket.caution}")
        return Record()
