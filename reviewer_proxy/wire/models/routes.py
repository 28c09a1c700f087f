"""Sorts a provider's routes: reviewed, relayed as they are, or refused."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from reviewer_proxy.wire import paths
from reviewer_proxy.wire.models.chat import ChatExchange
from reviewer_proxy.wire.models.exchange import Exchange
from reviewer_proxy.wire.models.messages import MessagesExchange
from reviewer_proxy.wire.models.responses import ResponsesExchange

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


def route_of(path: str) -> str:
    """The path less the differences that routers ignore. Raises where they disagree."""
    paths.refuse_escape(path)
    return "/" + paths.tool_name(path).lower().removeprefix("/")


def api_of(method: str, route: str) -> type[Exchange] | None:
    if method != "POST" or "/threads/" in route:
        return None
    return next((api for ending, api in _GENERATING.items() if route.endswith(ending)), None)


def may_relay(method: str, route: str, allowed: Sequence[str]) -> bool:
    """A POST that is not known to generate nothing may be another API that makes calls."""
    if method == "POST":
        known = bool(_HARMLESS.search(route)) and "/threads/" not in route
    else:
        known = method in ("DELETE", "OPTIONS") or not _STORED.search(route)
    return known or any(fnmatchcase(route, glob.lower()) for glob in allowed)
