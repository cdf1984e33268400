"""Seals values, so that whoever carries them can neither read, change nor re-aim them."""

import hashlib
import hmac
import os
from base64 import b64decode, urlsafe_b64encode
from collections.abc import Sequence

from ..declarations import Json
from ..json_codec import canonical, encode
from ..offload import compute, is_heavy, leave_loop
from .base import Store

_SALT_SIZE = 16
# Each message has a key of its own, derived from a random salt, so one nonce serves and no key wears out.
_NONCE = bytes(12)


def digest(value: Json) -> str:
    """The same for equal JSON, whatever the order of its keys."""
    return hashlib.sha256(canonical(value)).hexdigest()


async def compute_digest(value: Json) -> str:
    """Give the `digest` of a value that may be as large as a request."""
    return await compute(_digest_off_loop, value)


def _digest_off_loop(value: Json) -> str:
    if is_heavy(encode(value)):
        leave_loop()
    return digest(value)


class Vault:
    """AES-256-GCM. A token opens only on the same server and APIs, and with the `binding` it was sealed under."""

    def __init__(self, scope: Sequence[str], secrets: Sequence[str] | None, store: Store) -> None:
        self._scope = scope
        self._store = store
        self._configured = bool(secrets)
        self._secrets = [secret.encode() for secret in secrets or ()]

    async def seal(self, data: bytes, *binding: Json) -> str:
        """As text, for a client to carry."""
        return _spell(await self.encrypt(data, *binding))

    async def encrypt(self, data: bytes, *binding: Json) -> bytes:
        """As bytes, for the store."""
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        await self._refresh()
        salt, bound = os.urandom(_SALT_SIZE), await self._bound(binding)
        return salt + AESGCM(hmac.digest(self._secrets[0], salt, "sha256")).encrypt(_NONCE, data, bound)

    async def open(self, token: str, *binding: Json) -> bytes | None:
        """None for anything but a token that was sealed here, for this."""
        try:
            raw = b64decode(token + "=" * (-len(token) % 4), b"-_", validate=True)
        except ValueError:
            return None
        # Base64 ignores the spare bits of its last character, which would give one token several spellings.
        return await self.decrypt(raw, *binding) if _spell(raw) == token else None

    async def decrypt(self, raw: bytes, *binding: Json) -> bytes | None:
        bound = await self._bound(binding)
        if (data := self._decrypt(raw, bound)) is not None:
            return data
        await self._refresh()
        return self._decrypt(raw, bound)

    def _decrypt(self, raw: bytes, bound: bytes) -> bytes | None:
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        salt, sealed = raw[:_SALT_SIZE], raw[_SALT_SIZE:]
        for secret in self._secrets:
            try:
                return AESGCM(hmac.digest(secret, salt, "sha256")).decrypt(_NONCE, sealed, bound)
            except InvalidTag:
                continue
        return None

    async def _refresh(self) -> None:
        """Take the store's key, which every process must agree on even after the store lost it."""
        if self._configured:
            return
        secret = await self._store.setdefault("key", self._secrets[0] if self._secrets else os.urandom(32))
        if self._secrets[:1] != [secret]:
            self._secrets = [secret, *self._secrets[:1]]

    async def _bound(self, binding: Json) -> bytes:
        return (await compute_digest([self._scope, binding])).encode()


def _spell(raw: bytes) -> str:
    return urlsafe_b64encode(raw).rstrip(b"=").decode()
