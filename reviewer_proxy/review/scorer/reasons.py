"""Puts a draft's riskiest part into words that the agent can act on."""

from reviewer_proxy.knowledge.feedback import feedback
from reviewer_proxy.review.scorer.parts import Part
from reviewer_proxy.review.scorer.weights import Signs

_NO_TOOL = "If no tool does what the user asked, answer in text."
_ASK = "Take it from the conversation, leave it out if it is optional, or ask the user."

#: For each kind of part: the signs that tell of a problem, the problem, and what to do.
#: The first of a kind stands where no sign tells of another.
_REASONS: dict[str, list[tuple[set[str], str, str]]] = {
    "tool": [
        ({"unused words"}, "`{tool}` does not seem to do what the user asked for", _NO_TOOL),
    ],
    "value": [
        (
            {"unsupported", "unsupported share", "numbers not said", "no number said", "copied"}
            | {"number swapped", "name swapped"},
            "The value of `{subject}` does not seem to come from what the user said",
            _ASK,
        ),
        (
            {"fewer parts", "more parts", "last part differs", "date form differs"}
            | {"form differs", "form differs from samples"},
            "The value of `{subject}` is not in the form that its description shows",
            "Read that description, and follow its format and examples.",
        ),
        (
            {"year not said", "year from nowhere", "day from nowhere"},
            "The date in `{subject}` rests on a year or a day that nobody gave",
            "Ask the user for it, or leave it out if it is optional.",
        ),
        (
            {"percentage kept", "percentage unwanted"},
            "`{subject}` is given as a percentage, and may need to be a fraction",
            "Check the scale in its description.",
        ),
        (
            {"other option said", "only other option said"},
            "The user seems to have named another of the options for `{subject}`",
            "Choose the one that they asked for.",
        ),
    ],
    "omission": [
        (set(), "The user seems to have given a value for `{subject}`", "Pass it in the call."),
    ],
    "coverage": [
        (
            {"rival said", "rival gain", "unused numbers"},
            "Part of the request seems to have no call",
            "Check each thing that the user asked for.",
        ),
        (
            {"same call twice", "split over one list", "split over one option"}
            | {"split over arguments", "split over switches"},
            "One request seems to be repeated or split over several calls",
            "Make it in one call.",
        ),
    ],
}


def explain(part: Part, pulls: Signs) -> str:
    def strength(reason: tuple[set[str], str, str]) -> float:
        return sum(max(0, pulls.get(sign, 0)) for sign in reason[0])

    _, problem, advice = max(_REASONS[part.kind], key=strength)
    helpers = [part.rival] if part.rival else []
    return feedback(problem.format(tool=part.tool, subject=part.argument), advice, helpers)
