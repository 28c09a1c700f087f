"""Reviews an AI agent's tool calls and forwards only the approved ones."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from reviewer_proxy.api.base import ReviewResult as ReviewResult
    from reviewer_proxy.api.client import AccessDenied as AccessDenied
    from reviewer_proxy.api.client import Client as Client
    from reviewer_proxy.api.context import conversation as conversation
    from reviewer_proxy.core.calls import Call as Call
    from reviewer_proxy.core.calls import Draft as Draft
    from reviewer_proxy.core.errors import BadInput as BadInput
    from reviewer_proxy.core.errors import Conflict as Conflict
    from reviewer_proxy.core.errors import NotFound as NotFound
    from reviewer_proxy.core.errors import SetupError as SetupError
    from reviewer_proxy.core.errors import Unavailable as Unavailable
    from reviewer_proxy.core.reviewer import Context as Context
    from reviewer_proxy.core.reviewer import Reviewer as Reviewer
    from reviewer_proxy.core.verdict import Verdict as Verdict
    from reviewer_proxy.engine.engine import Engine as Engine
    from reviewer_proxy.sync import SyncClient as SyncClient
    from reviewer_proxy.sync import SyncEngine as SyncEngine
else:
    # Each is imported at first use, because a coding agent starts the hook for every call.
    _EXPORTS = {
        "api.base": ["ReviewResult"],
        "api.client": ["AccessDenied", "Client"],
        "api.context": ["conversation"],
        "core.calls": ["Call", "Draft"],
        "core.errors": ["BadInput", "Conflict", "NotFound", "SetupError", "Unavailable"],
        "core.reviewer": ["Context", "Reviewer"],
        "core.verdict": ["Verdict"],
        "engine.engine": ["Engine"],
        "sync": ["SyncClient", "SyncEngine"],
    }
    _MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *_MODULES]
