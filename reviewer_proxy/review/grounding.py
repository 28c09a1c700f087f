"""Rejects an identifier that the agent can only have made up."""

from reviewer_proxy.domain.calls import Call
from reviewer_proxy.domain.reviewer import Context
from reviewer_proxy.domain.verdict import Verdict
from reviewer_proxy.knowledge.feedback import feedback
from reviewer_proxy.review.check import Check
from reviewer_proxy.review.evidence import Evidence
from reviewer_proxy.review.identifiers import identifiers
from reviewer_proxy.review.lookups import lookups_of

_ADVICE = "Do not guess identifiers: look it up, or ask the user for it."


class GroundingCheck(Check):
    name = "grounding"

    def objection(self, call: Call, before: tuple[Call, ...], context: Context) -> Verdict | None:
        conversation = context.conversation
        if not conversation.transcript.messages:
            return None
        tool = context.catalogue.find(call)
        evidence = Evidence(conversation, before)
        doubtful = identifiers(call, tool, evidence.quickly_finds)
        missing = next((each for each in doubtful if not evidence.supports(each)), None)
        if missing is None or not conversation.complete or evidence.invites_invention:
            return None
        problem = f"The value of `{missing.argument}` appears nowhere in the conversation"
        return self.revise(
            feedback(problem, _ADVICE, lookups_of(missing.argument, context.catalogue))
        )
