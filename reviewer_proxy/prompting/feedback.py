"""What a rejected agent reads: what is wrong, what to do next, and which tools can help.

Feedback names arguments and never quotes the call, which would make a small model repeat it.
"""

from collections.abc import Iterable

from reviewer_proxy.core.calls import Call, Draft
from reviewer_proxy.core.outcome import not_run_mark
from reviewer_proxy.core.verdict import Verdict

_LONGEST_PROBLEM = 1200

CORRECT_IT = "Correct the call and send it again."
CORRECT_OR_EXPLAIN = "Put that right first, or tell the user what is needed."
DO_NOT_RETRY = "Do not retry; tell the user that this call did not run, and why."
TOO_SOON = "This same call found nothing a moment ago. Change it or, to poll, wait a second."
_TRY_LATER = "It did not run. Tell the user so, and send it again only if they ask."
UNANSWERED = f"This call needs a person's approval, and none came in time. {_TRY_LATER}"


def feedback(problem: str, advice: str = "", tools: Iterable[str] = ()) -> str:
    problem = problem.strip()[:_LONGEST_PROBLEM]
    names = ", ".join(f"`{name}`" for name in tools)
    parts = (
        problem if problem.endswith((".", "!", "?")) else f"{problem}.",
        advice,
        names and f"Tools that can help: {names}.",
    )
    return " ".join(filter(None, parts))


def unavailable(reviewer: str, cause: str) -> Verdict:
    problem = f"The call could not be reviewed and did not run: {cause}"
    advice = "This says nothing about the call itself. Try again shortly."
    return Verdict("unavailable", reviewer, feedback=feedback(problem, advice))


def in_place_of_a_result(call: Call, verdict: Verdict) -> str:
    """Where text is all that the agent keeps, its ending shows later that the call did not run."""
    return f"{verdict.feedback} {not_run_mark(call.arguments)}"


def denied_by_a_person(reason: str) -> str:
    return feedback(f"A person denied this call: {reason}", DO_NOT_RETRY)


def out_of_rounds(last: Verdict) -> Verdict:
    """Turns a request to revise into an order to stop."""
    if last.decision != "revise" or last.feedback == TOO_SOON:
        return last
    advice = "That was the last attempt allowed. Stop, and tell the user what could not be done."
    return Verdict("deny", last.reviewer, last.risk, feedback(_without_advice(last), advice))


def describe_attempt(draft: Draft, rejection: Verdict) -> list[str]:
    """For the agent's model, in place of each call's result."""
    hidden = "The user has not seen this attempt. If no tool fits, answer in text."
    first, *others = (f"This call to `{call.full_name}` did not run." for call in draft.calls)
    return [
        f"{first} A review rejected it: {rejection.feedback} {hidden}",
        *(f"{other} It was rejected with the calls beside it." for other in others),
    ]


def explain_block(draft: Draft, rejection: Verdict) -> str:
    """For the user, as the assistant's reply."""
    names = ", ".join(dict.fromkeys(f"`{call.full_name}`" for call in draft.calls))
    return (
        f"I did not run {names}, because a review did not approve it. {_without_advice(rejection)}"
    )


def _without_advice(verdict: Verdict) -> str:
    text = verdict.feedback
    for advice in (CORRECT_IT, CORRECT_OR_EXPLAIN, DO_NOT_RETRY, _TRY_LATER):
        text = text.replace(f" {advice}", "")
    return text
