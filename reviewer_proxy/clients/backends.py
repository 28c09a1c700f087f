"""Sends requests to tool backends and model providers: once, unchanged, and nowhere else."""

import os
from functools import lru_cache
from pathlib import Path
from string import Template
from typing import NamedTuple

import aiohttp
from multidict import CIMultiDict, MultiMapping
from yarl import URL

from reviewer_proxy.config.load import read_text
from reviewer_proxy.config.settings import BackendConfig, Config, McpServerConfig, ModelProxyConfig
from reviewer_proxy.core.errors import SetupError
from reviewer_proxy.core.outcome import NOT_SENT, UNKNOWN, Outcome
from reviewer_proxy.core.toolset import ToolSet
from reviewer_proxy.protocols.http.calls import HttpRequest
from reviewer_proxy.protocols.http.openapi import Api, read_api

SESSION_HEADER = "X-Reviewer-Session"
USER_HEADER = "X-Reviewer-User"
REVIEW_ID_HEADER = "X-Reviewer-Review-Id"
RECEIPT_HEADER = "X-Reviewer-Receipt"

HOP_BY_HOP = frozenset({"connection", "keep-alive", "proxy-authenticate", "proxy-authorization"})
HOP_BY_HOP |= {"te", "proxy-connection", "trailer", "transfer-encoding", "upgrade"}
_NOT_FORWARDED = HOP_BY_HOP | {"host", "content-length", "expect"}
_CONNECT_SECONDS = 10


class BackendError(Exception):
    """No response came. `outcome` says whether the call may have run all the same."""

    def __init__(self, message: str, status: int, outcome: Outcome) -> None:
        super().__init__(message)
        self.status = status
        self.outcome = outcome


def open_client() -> aiohttp.ClientSession:
    client = aiohttp.ClientSession(
        # Idle connections go before servers drop them, since a call is never sent again.
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=1),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
    )
    # aiohttp resends GET, PUT and DELETE after a dropped connection, and has no public switch.
    client._retry_connection = False
    return client


class Backend:
    def __init__(
        self,
        name: str,
        settings: BackendConfig | ModelProxyConfig | McpServerConfig,
        api: Api | None,
        client: aiohttp.ClientSession,
    ) -> None:
        self.name = name
        self.api = api
        self.url = settings.url or ""
        # An MCP client would follow a redirect, and so leave the proxy.
        self._refuses_redirects = isinstance(settings, McpServerConfig)
        self.requires_approval = isinstance(settings, BackendConfig) and settings.require_approval
        self.receipts_in_body = isinstance(settings, BackendConfig) and settings.receipts == "body"
        self._credentials = {
            header: from_environment(value, f"{name}.credentials.{header}")
            for header, value in settings.credentials.items()
        }
        self._client = client
        self._timeout = aiohttp.ClientTimeout(
            total=None, sock_connect=_CONNECT_SECONDS, sock_read=settings.timeout
        )

    async def send(
        self, request: HttpRequest, review_id: str, *, decompress: bool = False
    ) -> aiohttp.ClientResponse:
        headers = end_to_end(request.headers, _NOT_FORWARDED)
        headers.update(self._credentials)
        if review_id:
            headers[REVIEW_ID_HEADER] = review_id
        target = self.url + request.path + (request.query and f"?{request.query}")
        try:
            response = await self._client.request(
                request.method,
                URL(target, encoded=True),
                headers=headers,
                data=request.body or None,
                allow_redirects=False,
                timeout=self._timeout,
                auto_decompress=decompress,
            )
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
            message = f"The backend `{self.name}` cannot be reached. The call did not run."
            raise BackendError(message, 502, NOT_SENT) from None
        except aiohttp.ClientError as error:
            raise self.broke_off(error) from None
        if self._refuses_redirects and 300 <= response.status < 400:
            response.release()
            raise BackendError(f"`{self.name}` redirects; correct its `url`.", 502, NOT_SENT)
        return response

    def broke_off(self, error: Exception) -> BackendError:
        message = f"The backend `{self.name}` gave no complete answer. The call may have run."
        return BackendError(message, 504 if isinstance(error, TimeoutError) else 502, UNKNOWN)


def from_environment(template: str, setting: str) -> str:
    variables = {name: value.strip() for name, value in os.environ.items() if value.strip()}
    try:
        filled = Template(template).substitute(variables)
    except KeyError as error:
        raise SetupError(f"{setting}: the variable {error.args[0]} is not set") from None
    except ValueError:
        raise SetupError(f"{setting}: write a variable as ${{NAME}}, and a dollar as $$") from None
    if not filled.isprintable():
        raise SetupError(f"{setting}: the value has a line break or another control character")
    return filled


def end_to_end(
    headers: MultiMapping[str], dropped: frozenset[str] = HOP_BY_HOP
) -> CIMultiDict[str]:
    """The headers to pass on.

    Those that `Connection` names are kept: dropping one, such as Content-Type, would change
    how the backend reads a call that was already reviewed.
    """
    kept = CIMultiDict(headers)
    for name in _among(tuple(headers), dropped):
        del kept[name]
    return kept


@lru_cache(maxsize=256)
def _among(names: tuple[str, ...], dropped: frozenset[str]) -> set[str]:
    """A client sends the same few names every time."""
    return {n for n in map(str.lower, names) if n in dropped or n.startswith("x-reviewer-")}


def uncompressed(headers: MultiMapping[str]) -> CIMultiDict[str]:
    """For a body that the proxy has decompressed, whose answer it must read too."""
    plain = CIMultiDict(headers)
    plain.popall("Content-Encoding", None)
    plain["Accept-Encoding"] = "identity"
    return plain


async def load_api(source: str, client: aiohttp.ClientSession) -> Api:
    if not source.lower().startswith(("http://", "https://")):
        return read_api(read_text(Path(source)), source)
    origin = source.partition("?")[0].rpartition("@")[2]
    try:
        async with client.get(
            source, raise_for_status=True, auto_decompress=True, timeout=aiohttp.ClientTimeout(30)
        ) as response:
            return read_api(await response.text("utf-8-sig"), origin)
    except aiohttp.ClientResponseError as error:
        raise SetupError(f"{origin}: the server answered {error.status}") from None
    except (aiohttp.ClientError, TimeoutError, UnicodeDecodeError) as error:
        cause = getattr(error, "strerror", None) or type(error).__name__
        raise SetupError(f"{origin}: cannot fetch the OpenAPI document: {cause}") from None


async def load_toolsets(config: Config) -> dict[str, ToolSet]:
    """Needs no upstream's credentials."""
    async with open_client() as client:
        documents = {name: each.openapi for name, each in config.tools.items() if each.openapi}
        return {name: (await load_api(each, client)).toolset for name, each in documents.items()}


class Upstreams(NamedTuple):
    backends: dict[str, Backend]
    providers: dict[str, Backend]
    mcp_servers: dict[str, Backend]

    @property
    def toolsets(self) -> dict[str, ToolSet]:
        """Of the backends that have a document."""
        return {name: each.api.toolset for name, each in self.backends.items() if each.api}


async def load_upstreams(config: Config, client: aiohttp.ClientSession) -> Upstreams:
    backends = {}
    for name, settings in config.tools.items():
        api = await load_api(settings.openapi, client) if settings.openapi else None
        backends[name] = Backend(name, settings, api, client)
    return Upstreams(
        backends,
        {name: Backend(name, each, None, client) for name, each in config.models.items()},
        {name: Backend(name, each, None, client) for name, each in config.mcp.items() if each.url},
    )
