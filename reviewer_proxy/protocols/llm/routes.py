"""Sorts a provider's routes: reviewed, relayed as they are, or refused."""

import re
from fnmatch import fnmatchcase

from reviewer_proxy.config.settings import ModelProxyConfig
from reviewer_proxy.core.errors import BadInput
from reviewer_proxy.protocols.http import bodies, paths
from reviewer_proxy.protocols.http.calls import HttpRequest
from reviewer_proxy.protocols.llm.anthropic import MessagesExchange
from reviewer_proxy.protocols.llm.chat import ChatExchange
from reviewer_proxy.protocols.llm.exchange import Exchange
from reviewer_proxy.protocols.llm.responses import ResponsesExchange

_GENERATING: dict[str, type[Exchange]] = {
    "/chat/completions": ChatExchange,
    "/responses": ResponsesExchange,
    "/messages": MessagesExchange,
}
# Through these, a reply that was stored or made later would come back unreviewed.
_STORED = re.compile(
    r"/(responses|chat|messages|items|batches|threads|realtime|live|sessions|agents)(/|$)"
    r"|^(?!.*/containers/).*/files/[^/]+/content$"  # The output of a batch.
)
_HARMLESS = re.compile(
    r"(/(embeddings|moderations|rerank|decisions|tokenize|detokenize|count_tokens|input_tokens"
    r"|responses/compact|v1/completions|files|conversations(/[^/]+(/items)?)?)"
    r"|/(audio|images|videos|uploads|vector_stores|containers|skills|fine_tuning)(/.*)?)$"
)


def exchange_of(request: HttpRequest, settings: ModelProxyConfig) -> Exchange | None:
    """None for a route that generates nothing. Raises for one whose calls cannot be held."""
    route = "/" + paths.tool_name(request.path).lower().removeprefix("/")
    posts = request.method == "POST"
    api = next((api for ending, api in _GENERATING.items() if route.endswith(ending)), None)
    if api and posts and "/threads/" not in route:
        encoding = request.headers.get("Content-Encoding", "")
        exchange = api(bodies.decompress(request.body, encoding, settings.max_body_bytes))
        if reason := exchange.refusal():
            raise BadInput(f"reviewer-proxy refuses this request: {reason}")
        return exchange

    # A POST that is not known to generate nothing may be another API that makes calls.
    if posts:
        harmless = bool(_HARMLESS.search(route)) and "/threads/" not in route
    else:
        harmless = request.method in ("DELETE", "OPTIONS") or not _STORED.search(route)
    if harmless or any(fnmatchcase(route, glob.lower()) for glob in settings.relay):
        return None
    raise BadInput(
        "reviewer-proxy refuses this route, because a tool call could come back through it "
        "unreviewed. If none can, list it under `relay` in this model's settings"
    )
