"""Follows one forwarded call to its receipt."""

import msgspec
import structlog

from reviewer_proxy.domain.calls import Call
from reviewer_proxy.domain.outcome import Outcome, Receipt
from reviewer_proxy.domain.reviewer import Handling
from reviewer_proxy.flows.proposal import Proposal
from reviewer_proxy.outcomes.monitor import Monitor
from reviewer_proxy.review.lookups import looks_like_a_read


class Watch(msgspec.Struct):
    monitor: Monitor
    proposal: Proposal
    call: Call
    handling: Handling
    receipt: Receipt | None = None
    #: Whether the agent was given the receipt.
    shown: bool = False
    inspected: bool = False

    @property
    def speaks(self) -> bool:
        """Whether the agent may be given a receipt. In shadow mode it sees no change."""
        return self.handling.receipts and self.handling.mode == "enforce"

    @property
    def checks_body(self) -> bool:
        proposal = self.proposal
        return self.handling.receipts and self.monitor.checks(
            proposal.backend, self.call, proposal.catalogue
        )

    def text_for(self, outcome: Outcome, data: bytes | None = None) -> str:
        """For a door that can still add to the result: what to add, or ""."""
        if not self.speaks:
            return ""
        self.inspect(outcome, data)
        self.shown = self.receipt is not None
        return self.receipt.text if self.receipt else ""

    def inspect(self, outcome: Outcome, data: bytes | None = None) -> None:
        if self.inspected or not self.handling.receipts:
            return
        proposal, session = self.proposal, self.proposal.session
        # An agent may have been given only some of a backend's tools.
        told = session and self.call.name in session.catalogue.tools
        catalogues = (
            proposal.catalogue,
            session.catalogue if session and told else proposal.catalogue,
        )
        self.inspected = True
        try:
            self.receipt = self.monitor.receipt(
                proposal.backend, self.call, outcome, catalogues, data
            )
        except Exception:  # The call has run, so nothing may keep its result from the agent.
            structlog.get_logger().exception("a result could not be checked")


def may_write(call: Call, handling: Handling) -> bool:
    """Every tool counts as a write until a setting says otherwise, which is too wide for labels."""
    return handling.kind == "write" and not looks_like_a_read(call.name, call.method)
