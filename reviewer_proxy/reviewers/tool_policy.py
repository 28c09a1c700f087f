"""Works out which of the operator's per-tool settings apply to a call."""

from functools import lru_cache, partial
from typing import Any

import msgspec

from reviewer_proxy.config.settings import Config, ToolConfig
from reviewer_proxy.core.calls import Call, matches
from reviewer_proxy.core.conversation import Conversation
from reviewer_proxy.core.reviewer import Context, ToolPolicy
from reviewer_proxy.core.secrets.marks import Override
from reviewer_proxy.core.toolset import ToolSet
from reviewer_proxy.protocols.http.calls import is_identified

OTHER = "other"
_SELECTORS = {"tool", "backend", "methods"}


class ToolPolicies:
    def __init__(self, config: Config) -> None:
        self._entries = config.review.tools
        globs = [each.tool for each in self._entries] + [each.tool for each in config.rules]
        self._labels = sorted(globs, key=lambda glob: ("*" in glob, -len(glob)))
        self._resolve = lru_cache(maxsize=4096)(self._resolve_afresh)
        self.overrides = overrides_of(config)
        review, everyone = config.review, frozenset(config.reviewer_names)
        self.default = ToolPolicy(
            "write", review.mode, review.strategy, "withhold", everyone, OTHER, review.max_risk
        )

    def context(
        self,
        conversation: Conversation,
        toolset: ToolSet,
        backend: str = "",
        user: str | None = None,
    ) -> Context:
        tool_policy = partial(self.of, backend, toolset)
        return Context(
            conversation, toolset, backend, tool_policy, user=user, overrides=self.overrides
        )

    def of(self, backend: str, toolset: ToolSet, call: Call) -> ToolPolicy:
        tool = toolset.tools.get(call.name)
        declared, reads = bool(tool and toolset.configured), bool(tool and tool.reads)
        names = (call.name, call.full_name)
        return self._resolve(backend, names, call.method, declared, reads, is_identified(call))

    def ever_applies(self, reviewer: str, glob: str) -> bool:
        applies = True
        for entry in self._entries:
            if entry.reviewers is None:
                continue
            if reviewer in entry.reviewers:
                applies = applies or matches(glob, entry.tool) or matches(entry.tool, glob)
            elif matches(glob, entry.tool) and not (entry.backend or entry.methods):
                applies = False
        return applies

    def _resolve_afresh(
        self,
        backend: str,
        names: tuple[str, str],
        method: str,
        declared: bool,
        reads: bool,
        identified: bool,
    ) -> ToolPolicy:
        named = (glob for glob in self._labels if any(matches(n, glob) for n in names))
        settings: dict[str, Any] = {"label": names[0] if declared else next(named, OTHER)}
        if reads:
            settings["kind"] = "read"
        for entry in self._entries:
            if any(_selects(entry, backend, name, method) for name in names):
                settings |= entry.model_dump(exclude=_SELECTORS, exclude_none=True)
        # A path that cannot be read might be an enforced tool's, spelt to look like another.
        if not identified and self.enforces_some_tool(backend):
            settings["mode"] = "enforce"
        return msgspec.structs.replace(self.default, **settings)

    def enforces_some_tool(self, backend: str) -> bool:
        enforced = self.default.mode == "enforce"
        for entry in self._entries:
            if entry.mode and entry.backend in (None, backend):
                covers_all = entry.tool == "*" and not entry.methods
                enforced = entry.mode == "enforce" or (enforced and not covers_all)
        return enforced


def overrides_of(config: Config) -> list[Override]:
    """A call in a conversation has no backend or method, so an entry with one can only mask it."""
    return [
        Override(
            each.tool,
            each.secret_arguments or frozenset(),
            (not (each.backend or each.methods) and each.visible_arguments) or frozenset(),
        )
        for each in config.review.tools
        if each.secret_arguments or each.visible_arguments
    ]


def _selects(entry: ToolConfig, backend: str, name: str, method: str) -> bool:
    return (
        entry.backend in (None, backend)
        and (entry.methods is None or method in entry.methods)
        and matches(name, entry.tool, any_format=not entry.relaxes)
    )
