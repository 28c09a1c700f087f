"""Follows one forwarded call to its receipt."""

import msgspec

from reviewer_proxy.core.calls import Call
from reviewer_proxy.core.log import get_logger
from reviewer_proxy.core.outcome import Outcome, Receipt
from reviewer_proxy.core.reviewer import ToolPolicy
from reviewer_proxy.core.toolset import ToolSet
from reviewer_proxy.receipts.monitor import Monitor
from reviewer_proxy.reviewers.identifiers import looks_like_a_read


class ResultCheck(msgspec.Struct):
    monitor: Monitor
    backend: str
    #: The backend's tools, and those that the agent was told of.
    toolsets: tuple[ToolSet, ToolSet]
    call: Call
    tool_policy: ToolPolicy
    #: Whether a session will remember the result.
    is_remembered: bool
    receipt: Receipt | None = None
    #: Whether the agent was given the receipt.
    shown: bool = False
    inspected: bool = False

    @property
    def shows_receipts(self) -> bool:
        """Whether the agent may be given a receipt. In shadow mode it sees no change."""
        return self.tool_policy.receipts and self.tool_policy.mode == "enforce"

    @property
    def checks_body(self) -> bool:
        wanted = self.tool_policy.receipts
        return wanted and self.monitor.checks(self.backend, self.call, self.toolsets[0])

    def text_for(self, outcome: Outcome, data: bytes | None = None) -> str:
        """For a route that can still add to the result: what to add, or ""."""
        if not self.shows_receipts:
            return ""
        self.inspect(outcome, data)
        self.shown = self.receipt is not None
        return self.receipt.text if self.receipt else ""

    def inspect(self, outcome: Outcome, data: bytes | None = None) -> None:
        if self.inspected or not self.tool_policy.receipts:
            return
        self.inspected, outcome = True, outcome.given(self.tool_policy.error_effect)
        try:
            self.receipt = self.monitor.receipt(
                self.backend, self.call, outcome, self.toolsets, data
            )
        except Exception:  # The call has run, so nothing may keep its result from the agent.
            get_logger().exception("a result could not be checked")


def may_write(call: Call, tool_policy: ToolPolicy) -> bool:
    """Every tool counts as a write until a setting says otherwise, which is too wide for labels."""
    return tool_policy.kind == "write" and not looks_like_a_read(call.name, call.method)
