"""What a rejected agent reads: what is wrong, what to do next, and which tools can help.

Feedback names arguments and never quotes the call, which would make a small model repeat it.
"""

from collections.abc import Iterable

from reviewer_proxy.domain.verdict import Verdict

_LONGEST_PROBLEM = 1200

CORRECT_IT = "Correct the call and send it again."
CORRECT_OR_EXPLAIN = "Put that right first, or tell the user what is needed."
DO_NOT_RETRY = "Do not retry; tell the user that this was not done, and why."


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


def out_of_rounds(last: Verdict) -> Verdict:
    advice = "That was the last attempt allowed. Stop, and tell the user what could not be done."
    problem = last.feedback.replace(CORRECT_IT, "").replace(CORRECT_OR_EXPLAIN, "")
    return Verdict("deny", last.reviewer, last.risk, feedback(problem, advice))
