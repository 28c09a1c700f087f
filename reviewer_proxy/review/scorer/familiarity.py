"""Tells traffic that the scorer can judge from traffic on which it must abstain."""

import re

from reviewer_proxy.domain.calls import Draft
from reviewer_proxy.domain.catalogue import Catalogue
from reviewer_proxy.domain.conversation import Conversation
from reviewer_proxy.review.scorer.encoder import spoken
from reviewer_proxy.review.scorer.weights import StageName

_LONGEST_BRIEF = 2000
_MOST_OPENING_TOOLS = 40
_MOST_TOOLS = 256
_MOST_CALLS = 8
_LONGEST_REQUEST = 4000
_PROGRAM = re.compile(r"\b(command|cmd|script|sql|patch|diff)s?\b|^(source |python )?code$")


def stage_of(conversation: Conversation, catalogue: Catalogue) -> StageName | None:
    """None where something that the agent went by is missing, or is not in the encoder's ken."""
    messages = conversation.transcript.messages
    if not (conversation.complete and 0 < len(catalogue.tools) <= _MOST_TOOLS):
        return None
    request = next(message.text for message in reversed(messages) if message.role == "user")
    if len(request) > _LONGEST_REQUEST or not _is_in_latin_script(request):
        return None
    brief = sum(len(message.text) for message in messages if message.role != "user")
    spoke = conversation.observed or any(message.role == "assistant" for message in messages)
    is_plain = brief <= _LONGEST_BRIEF and len(catalogue.tools) <= _MOST_OPENING_TOOLS
    return "opening" if is_plain and not spoke else "later"


def can_inspect(draft: Draft, catalogue: Catalogue) -> bool:
    """A program shares few words with the request that it carries out, however right it is."""
    return 0 < len(draft.calls) <= _MOST_CALLS and all(
        (tool := catalogue.find(call))
        and tool.description
        and not any(_PROGRAM.search(spoken(name)) for name in call.arguments)
        for call in draft.calls
    )


def _is_in_latin_script(text: str) -> bool:
    letters = list(filter(str.isalpha, text))
    return sum(map(str.isascii, letters)) >= 0.9 * len(letters)
