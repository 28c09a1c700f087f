"""The base of the checks, which look at a draft one call at a time."""

from abc import ABC, abstractmethod

import msgspec

from reviewer_proxy.core.calls import Call, Draft
from reviewer_proxy.core.reviewer import Context
from reviewer_proxy.core.verdict import Verdict


class Check(ABC):
    """Objects or passes the draft on. A check never approves."""

    name: str

    async def review(self, draft: Draft, context: Context) -> Verdict | None:
        for position, call in enumerate(draft.calls):
            if not self.applies(call, context):
                continue
            if verdict := self.objection(call, draft.calls[:position], context):
                if len(draft.calls) == 1:
                    return verdict
                where = f"Call {position + 1} of {len(draft.calls)} was rejected, so none ran."
                return msgspec.structs.replace(verdict, feedback=f"{where} {verdict.feedback}")
        return None

    def applies(self, call: Call, context: Context) -> bool:
        return self.name in context.tool_policy(call).reviewers

    @abstractmethod
    def objection(self, call: Call, before: tuple[Call, ...], context: Context) -> Verdict | None:
        """`before` holds the calls ahead of this one in the same draft."""

    def revise(self, feedback: str) -> Verdict:
        return Verdict("revise", self.name, feedback=feedback)
