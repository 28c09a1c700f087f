"""Rejects an identifier that the agent can only have made up."""

from reviewer_proxy.domain.calls import Call
from reviewer_proxy.domain.catalogue import Catalogue
from reviewer_proxy.domain.reviewer import Context
from reviewer_proxy.domain.verdict import Verdict
from reviewer_proxy.knowledge.feedback import feedback
from reviewer_proxy.review.check import Check
from reviewer_proxy.review.evidence import Evidence
from reviewer_proxy.review.identifiers import LOOKING, identifiers, subject, words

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
            feedback(problem, _ADVICE, _lookups(missing.argument, context.catalogue))
        )


def _lookups(argument: str, catalogue: Catalogue) -> list[str]:
    """Tools that read about the identifier's subject without needing the identifier."""
    about = subject(argument)
    scores = {
        tool.name: 2 * len(about.intersection(words(tool.name)))
        + sum(word in tool.description.lower() for word in about)
        for tool in catalogue.tools.values()
        if (tool.method == "GET" or LOOKING.intersection(words(tool.name)))
        and not tool.argument(argument)
    }
    return sorted(filter(scores.get, scores), key=lambda tool: -scores[tool])[:3]
