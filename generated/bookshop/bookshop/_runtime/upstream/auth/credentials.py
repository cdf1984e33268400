"""Which of an API's credentials a call presents."""

from collections.abc import Mapping, Sequence
from functools import partial

from ...declarations import Api, ApiKey, Basic, Bearer, OAuth, Operation, Scheme, Security, Server
from ...errors import SettingError, ToolError
from ...masking import Secret
from ...settings import read_variable
from ..base_urls import BaseUrls
from ..client import Client
from ..variables import HEADERS, in_effect, operations_of, preferred
from .fields import AuthFields, auth_fields, merge_fields, operator_headers, secrets_in_fixed, secrets_in_path
from .oauth import TokenSource

_GRANT_VARIABLES = ("CLIENT_ID", "CLIENT_SECRET", "REFRESH_TOKEN")
_ANY_TOKEN = Bearer("token")


class CallCredentials:
    """What one call presents. `advice` is for when the API refuses it."""

    def __init__(self, fixed: AuthFields, tokens: Sequence[TokenSource], advice: str) -> None:
        self.fixed = fixed
        self.tokens = tokens
        self.advice = advice

    async def proof(self) -> AuthFields:
        return merge_fields([self.fixed, *[await each.proof() for each in self.tokens]])

    def masked(self) -> AuthFields:
        return merge_fields([self.fixed, *(auth_fields(_ANY_TOKEN, "token") for _ in self.tokens)]).masked()


class Credentials:
    def __init__(
        self, server: Server, api: Api, bases: BaseUrls, environ: Mapping[str, str], client: Client, timeout: float
    ) -> None:
        self._schemes = {scheme.name: scheme for scheme in api.schemes}
        self.keys = tuple(scheme for scheme in api.schemes if isinstance(scheme, ApiKey))
        self._headers_variable = preferred(HEADERS, server, api)
        if self._headers_variable != HEADERS and environ.get(HEADERS):
            raise SettingError(f"{HEADERS} would reach every API; set {self._headers_variable} or its like instead")
        self._headers = read_variable(environ, in_effect(HEADERS, api, environ), operator_headers) or AuthFields()
        self._proofs: dict[str, AuthFields] = {}
        self._tokens: dict[str, TokenSource] = {}
        for scheme in api.schemes:
            if isinstance(scheme, OAuth) and any(environ.get(f"{scheme.variable}_{x}") for x in _GRANT_VARIABLES):
                self._tokens[scheme.name] = TokenSource(scheme, bases, environ, client, timeout)
            elif proof := read_variable(environ, scheme.variable, partial(auth_fields, scheme)):
                self._proofs[scheme.name] = proof
        self._secrets = (
            *merge_fields([self._headers, *self._proofs.values()]).secrets,
            *secrets_in_path(bases.main.path if bases.main else ""),
            *_fixed_secrets(server, api),
        )
        self._default = api.security
        self.renews = bool(self._tokens)
        """Whether `secrets` changes, as OAuth tokens are issued."""

    def secrets(self) -> tuple[Secret, ...]:
        """All that the server holds for this API, as a reply may show one that its request did not carry."""
        return sum((each.secrets for each in self._tokens.values()), self._secrets) if self._tokens else self._secrets

    def secrets_in(self, credential: str) -> tuple[Secret, ...]:
        """List the forms in which a caller's own credential could come back."""
        scheme = min(self._schemes.values(), key=partial(_misfit, credential), default=_ANY_TOKEN)
        try:
            return auth_fields(scheme, credential).secrets
        except ValueError:
            return (Secret(credential),)

    def of_server(self, operation: Operation) -> CallCredentials:
        alternatives = self._alternatives(operation)
        # The first that is complete, even where none is needed. Failing that, as much as there is of one.
        chosen = max(alternatives, key=lambda names: sum(map(self._is_set, names)) / len(names), default=())
        if () in self._security(operation) and not all(map(self._is_set, chosen)):
            chosen = ()
        fixed = merge_fields([self._headers, *(self._proofs[name] for name in chosen if name in self._proofs)])
        tokens = [self._tokens[name] for name in chosen if name in self._tokens]
        return CallCredentials(fixed, tokens, self._advice(chosen, alternatives))

    def of_caller(self, operation: Operation, credential: str) -> CallCredentials:
        """Nothing of the server's goes with it, or the API might act on the server's authority."""
        schemes = [self._schemes[name] for names in self._alternatives(operation) for name in names]
        if not schemes and (self._schemes or operation.security == ()):
            return CallCredentials(AuthFields(), (), "")
        scheme = min(schemes, key=partial(_misfit, credential), default=_ANY_TOKEN)
        try:
            return CallCredentials(
                auth_fields(scheme, credential), (), "The caller's own credential for the API was sent."
            )
        except ValueError as error:
            raise ToolError(f"Your credential for the API must be {error}.") from None

    def _security(self, operation: Operation) -> Security:
        return self._default if operation.security is None else operation.security

    def _alternatives(self, operation: Operation) -> list[tuple[str, ...]]:
        known = (tuple(filter(self._schemes.__contains__, names)) for names in self._security(operation))
        return [names for names in known if names]

    def _is_set(self, name: str) -> bool:
        return name in self._proofs or name in self._tokens

    def _advice(self, chosen: tuple[str, ...], alternatives: list[tuple[str, ...]]) -> str:
        if chosen and all(map(self._is_set, chosen)):
            return f"The server sent the credential from {self._variables(chosen)}. It may be wrong, or lack a right."
        if alternatives:
            missing = ([name for name in names if not self._is_set(name)] for names in alternatives)
            return f"A credential is missing: the operator can set {', or '.join(map(self._variables, missing))}."
        if self._headers.headers or self._headers.cookie:
            return f"The server sent the headers from {self._headers_variable}. They may be wrong, or lack a right."
        return f"The spec asks for no credential here. If one is needed, the operator can set {self._headers_variable}."

    def _variables(self, names: Sequence[str]) -> str:
        return " and ".join(self._schemes[name].variable + ("_CLIENT_ID" * (name in self._tokens)) for name in names)


def _fixed_secrets(server: Server, api: Api) -> list[Secret]:
    """Find the credentials among the values that a manifest fixes."""
    fixed = {pair for each in operations_of(server, api) for pair in each.fixed.items() if isinstance(pair[1], str)}
    return [secret for name, value in fixed for secret in secrets_in_fixed(name, value)]


def _misfit(credential: str, scheme: Scheme) -> int:
    """Ranks the schemes that a caller's one credential might be meant for."""
    if isinstance(scheme, Basic):
        return 1 if ":" in credential else 5
    if isinstance(scheme, ApiKey):
        return 2 if scheme.parameter.lower() == "authorization" else 3 if scheme.location == "header" else 4
    return 2 if ":" in credential else 0
