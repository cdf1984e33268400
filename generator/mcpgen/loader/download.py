"""Fetches a document over HTTP."""

import base64
import gzip
import re
import ssl
import string
import time
import zlib
from collections.abc import Callable
from http.client import HTTPException, HTTPResponse
from urllib.parse import quote, unquote_to_bytes
from urllib.request import HTTPHandler, HTTPSHandler, OpenerDirector, ProxyHandler, Request

from .input_limits import Budget, LoadError
from .locations import Address

_READ_TIMEOUT_SECONDS = 30
_TOTAL_TIMEOUT_SECONDS = 120
_MAX_REDIRECTS = 10
_REDIRECT_STATUSES = (301, 302, 303, 307, 308)
_HEADERS = {
    "Accept": "application/json, application/yaml, */*;q=0.5",
    "Accept-Encoding": "gzip",
    "User-Agent": "mcpgen",
}
_MANUAL_DOWNLOAD_HELP = "or download the document and give its path"


def download(address: Address, budget: Budget, check_access: Callable[[Address], None]) -> tuple[Address, bytes]:
    """Download a document, and return its final address and its body.

    `check_access` raises LoadError for a redirect that may not be followed.
    """
    deadline = time.monotonic() + _TOTAL_TIMEOUT_SECONDS
    try:
        for _ in range(_MAX_REDIRECTS + 1):
            with _get(address) as response:
                if response.status not in _REDIRECT_STATUSES or "Location" not in response.headers:
                    return address, _read_body(response, budget, deadline)
                target = address.join(response.headers["Location"])
            if not target.remote:
                raise _download_error("the server redirects to a local file", "check the URL")
            # Whoever could alter the document would choose where the server sends its credentials.
            if (address.origin[0], target.origin[0]) == ("https", "http"):
                raise _download_error("the server's redirect leaves TLS", "give the http: URL itself if you trust it")
            check_access(address := target)
    except (OSError, HTTPException, EOFError, UnicodeError, zlib.error) as error:
        raise _translate_error(error) from None
    raise _download_error(f"the server redirects more than {_MAX_REDIRECTS} times", "check the URL")


def _get(address: Address) -> HTTPResponse:
    # Unlike urlopen, this opener follows no redirect by itself and knows no scheme but these.
    opener = OpenerDirector()
    for handler in (ProxyHandler(), HTTPHandler(), HTTPSHandler()):
        opener.add_handler(handler)
    request = Request(quote(address.url, safe=string.punctuation), headers=_HEADERS)
    if address.userinfo:
        user, _, password = address.userinfo.partition(":")
        request.add_header(
            "Authorization", "Basic " + base64.b64encode(unquote_to_bytes(f"{user}:{password}")).decode()
        )
    response: HTTPResponse = opener.open(request, timeout=_READ_TIMEOUT_SECONDS)
    return response


def _read_body(response: HTTPResponse, budget: Budget, deadline: float) -> bytes:
    """Read and decompress a 200 response, within the size limit and the deadline."""
    if response.status != 200:
        help = "give a login as https://user:password@host/" if response.status in (401, 403) else "check the URL"
        raise _download_error(f"the server answered with status {response.status}", help)
    stream = gzip.GzipFile(fileobj=response) if response.headers.get("Content-Encoding") == "gzip" else response
    chunks = []
    while chunk := stream.read1(1 << 20):
        budget.spend(len(chunk))
        chunks.append(chunk)
        if time.monotonic() > deadline:
            raise _download_error(f"the download took more than {_TOTAL_TIMEOUT_SECONDS} seconds", "try again")
    # A truncated YAML document would still parse.
    if response.length:
        raise _download_error("the connection closed before the document was complete", "try again")
    return b"".join(chunks)


def _translate_error(error: Exception) -> LoadError:
    """Convert a network, TLS or decoding exception to a LoadError with advice."""
    cause = getattr(error, "reason", None)
    cause = cause if isinstance(cause, OSError) else error
    if isinstance(cause, ssl.SSLCertVerificationError):
        return _download_error(
            f"the certificate is not trusted: {cause.verify_message}", "name its CA in SSL_CERT_FILE"
        )
    if isinstance(cause, TimeoutError):
        return _download_error(f"the server sent nothing for {_READ_TIMEOUT_SECONDS} seconds", "try again")
    if refused := re.match(r"Tunnel connection failed: ([0-9]+)", str(cause)):
        return _download_error(
            f"the proxy refused the connection with status {refused[1]}", "check HTTPS_PROXY and NO_PROXY"
        )
    # The text of other exceptions can quote the URL's query.
    reason = getattr(cause, "strerror", None) or type(cause).__name__
    return _download_error(f"the download failed: {reason}", "check the URL and the network")


def _download_error(message: str, help: str) -> LoadError:
    return LoadError("download", message, f"{help}, {_MANUAL_DOWNLOAD_HELP}")
