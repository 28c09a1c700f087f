"""Verdicts and errors as HTTP responses. Every refusal is `application/problem+json`."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from reviewer_proxy.clients.backends import REVIEW_ID_HEADER
from reviewer_proxy.core.errors import BadInput, Conflict, NotFound, TooLarge, Unavailable
from reviewer_proxy.core.log import get_logger
from reviewer_proxy.core.record import Review
from reviewer_proxy.core.verdict import Verdict
from reviewer_proxy.prompting.feedback import unavailable

_STATUS = {"revise": 422, "deny": 403, "unavailable": 503}
_ERROR_STATUS = {TooLarge: 413, BadInput: 400, NotFound: 404, Conflict: 409, Unavailable: 503}
_TITLES = {
    "revise": "The call needs revising and did not run",
    "deny": "The call was denied and did not run",
    "unavailable": "The call could not be reviewed and did not run",
}
_ADVICE = ("Allow", "Retry-After", "WWW-Authenticate")
_WRONG_ADDRESS = (
    "Nothing is at this path. The agents' port has /tools/NAME, /models/NAME, /mcp/NAME, "
    "/v1/review and /v1/execute. The admin port has /console, /metrics and /openapi.json."
)


def json_response(
    value: Any,
    status: int = 200,
    headers: Mapping[str, str] | None = None,
    content_type: str = "application/json",
) -> web.Response:
    body = msgspec.json.encode(value)
    return web.Response(body=body, status=status, headers=headers, content_type=content_type)


def problem(
    status: int, detail: str, headers: Mapping[str, str] | None = None, **more: Any
) -> web.Response:
    fields = {"title": HTTPStatus(status).phrase, "status": status, "detail": detail} | more
    return json_response(fields, status, headers, "application/problem+json")


def status_of(error: Exception) -> int:
    return next(status for kind, status in _ERROR_STATUS.items() if isinstance(error, kind))


def answer(review: Review) -> dict[str, Any]:
    """What the agent is told. In shadow mode that is always the same."""
    return _fields(review.told) | {"id": review.id, "choice": review.released}


def rejection(review: Review) -> web.Response:
    return _refusal(answer(review), {REVIEW_ID_HEADER: review.id})


@web.middleware
async def map_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except (BadInput, NotFound, Conflict) as error:
        return problem(status_of(error), str(error))
    except Unavailable as error:
        return _refusal(_fields(unavailable("store", str(error))), {})
    except web.HTTPError as error:
        advice = {name: error.headers[name] for name in _ADVICE if name in error.headers}
        detail = _WRONG_ADDRESS if _is_unrouted(request, error) else error.text or error.reason
        # Of an error, the providers' SDKs show only this.
        for_sdks = {"error": {"message": detail}} if request.path.startswith("/models/") else {}
        return problem(error.status, detail, advice, **for_sdks)
    except ConnectionError:
        raise  # The client has gone, or was cut off on purpose; there is nobody to answer.
    except Exception:
        get_logger().exception("request failed")
        return problem(500, "The proxy failed on this request; its log says where.")


def _is_unrouted(request: web.Request, error: web.HTTPError) -> bool:
    return error.status == 404 and error is request.match_info.http_exception


def _fields(verdict: Verdict) -> dict[str, Any]:
    return {"decision": verdict.decision, "risk": verdict.risk, "feedback": verdict.feedback}


def _refusal(fields: dict[str, Any], headers: dict[str, str]) -> web.Response:
    decision = fields["decision"]
    if decision == "unavailable":
        headers["Retry-After"] = "2"
    kind = {"type": f"urn:reviewer-proxy:{decision}", "title": _TITLES[decision]}
    return problem(_STATUS[decision], fields["feedback"], headers, **kind, **fields)
