"""Keeps web pages out. A page in the operator's browser can reach any port on loopback."""

from functools import lru_cache

from aiohttp import web
from yarl import URL

from reviewer_proxy.config.settings import ServerConfig, is_loopback


def refuse_other_hosts(request: web.Request, settings: ServerConfig) -> None:
    """By DNS rebinding a page can become our own origin, but the Host still names its site."""
    name = _name_in(request.host)
    if not (name is None or name in settings.allowed_hosts):
        raise web.HTTPForbidden(text="This Host is not among server.allowed_hosts.")


def is_from_another_site(request: web.Request) -> bool:
    """Another port of this machine counts as another site."""
    headers = request.headers
    if site := headers.get("Sec-Fetch-Site"):
        return site not in ("same-origin", "none")
    origin = headers.get("Origin")
    return origin is not None and origin.partition("://")[2] != request.host


def refuse_web_pages(request: web.Request, settings: ServerConfig) -> None:
    """Even a link that the operator follows must not make a call."""
    is_from_a_page = "Sec-Fetch-Site" in request.headers or is_from_another_site(request)
    if is_from_a_page and request.headers.get("Origin") not in settings.allowed_origins:
        raise web.HTTPForbidden(text="Only web pages among server.allowed_origins may call this.")


@lru_cache(maxsize=64)
def _name_in(host: str) -> str | None:
    """None for loopback."""
    try:
        name = URL.build(authority=host).host or ""
    except ValueError:
        return ""
    return None if is_loopback(name) else name
