"""Follows one forwarded call to its receipt."""

import msgspec
import structlog

from reviewer_proxy.core.calls import Call
from reviewer_proxy.core.outcome import Outcome, Receipt
from reviewer_proxy.core.reviewer import ToolPolicy
from reviewer_proxy.engine.request import ReviewRequest
from reviewer_proxy.receipts.monitor import Monitor
from reviewer_proxy.reviewers.identifiers import looks_like_a_read


class ResultCheck(msgspec.Struct):
    monitor: Monitor
    proposal: ReviewRequest
    call: Call
    tool_policy: ToolPolicy
    receipt: Receipt | None = None
    #: Whether the agent was given the receipt.
    shown: bool = False
    inspected: bool = False

    @property
    def speaks(self) -> bool:
        """Whether the agent may be given a receipt. In shadow mode it sees no change."""
        return self.tool_policy.receipts and self.tool_policy.mode == "enforce"

    @property
    def checks_body(self) -> bool:
        proposal = self.proposal
        return self.tool_policy.receipts and self.monitor.checks(
            proposal.backend, self.call, proposal.toolset
        )

    def text_for(self, outcome: Outcome, data: bytes | None = None) -> str:
        """For a door that can still add to the result: what to add, or ""."""
        if not self.speaks:
            return ""
        self.inspect(outcome, data)
        self.shown = self.receipt is not None
        return self.receipt.text if self.receipt else ""

    def inspect(self, outcome: Outcome, data: bytes | None = None) -> None:
        if self.inspected or not self.tool_policy.receipts:
            return
        proposal, session = self.proposal, self.proposal.session
        # An agent may have been given only some of a backend's tools.
        told = session and self.call.name in session.toolset.tools
        toolsets = (
            proposal.toolset,
            session.toolset if session and told else proposal.toolset,
        )
        self.inspected = True
        try:
            self.receipt = self.monitor.receipt(
                proposal.backend, self.call, outcome, toolsets, data
            )
        except Exception:  # The call has run, so nothing may keep its result from the agent.
            structlog.get_logger().exception("a result could not be checked")


def may_write(call: Call, tool_policy: ToolPolicy) -> bool:
    """Every tool counts as a write until a setting says otherwise, which is too wide for labels."""
    return tool_policy.kind == "write" and not looks_like_a_read(call.name, call.method)
