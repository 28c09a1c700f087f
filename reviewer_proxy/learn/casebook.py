"""Shows traces to the teacher. Prose from tools is withheld, so that it can write no lesson."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from reviewer_proxy.domain.calls import calls_in
from reviewer_proxy.domain.outcome import Outcome
from reviewer_proxy.evaluate.cases import Case, calls_of
from reviewer_proxy.evaluate.corpus import labelled_cases
from reviewer_proxy.evaluate.traces import Trace
from reviewer_proxy.knowledge.prompts import described_tools, fence, fenced
from reviewer_proxy.knowledge.trimming import Entry, trim
from reviewer_proxy.learn.workshop import Workshop
from reviewer_proxy.upstream.completion import Prompt

_CHARACTERS_PER_RUN, _CHARACTERS_OF_SETTING = 12_000, 20_000
_LONGEST_VALUE, _LONGEST_ERROR = 4, 12
_WITHHELD = "[text]"
_ENDINGS = {True: "ended well", False: "ended badly", None: "unknown"}


def study(
    shop: Workshop,
    task: str,
    traces: Sequence[Trace],
    *,
    remarks: Sequence[Sequence[str]] = (),
    with_runs: bool = True,
    **values: Any,
) -> Prompt:
    """The task's template, the first trace's tools and policy, and each trace with its remarks."""
    bundle, policy = shop.current.bundle, shop.config.review.policy
    system = traces[0].texts("system", "developer")
    setting = "\n\n".join(filter(None, [policy, *system]))[:_CHARACTERS_OF_SETTING]
    tools = described_tools(traces[0].catalogue, set(), _CHARACTERS_OF_SETTING)
    runs = [
        {
            "ending": _ENDINGS[trace.passed],
            "entries": fenced([*_trimmed(trace), *(Entry("remark", text) for text in more)]),
        }
        for trace, more in zip(traces, remarks or [()] * len(traces), strict=True)
    ]
    parts = (
        bundle.render("tools", tools=map(fence, tools), known=bool(tools)),
        bundle.render("runs", policy=fence(setting), runs=runs if with_runs else []),
    )
    return Prompt(bundle.render(task, **values), parts)


def turn_as_trace(case: Case) -> Trace:
    conversation = case.conversation
    return Trace(
        case.group,
        conversation.steps(),
        id=case.id,
        user=case.user,
        transcript=conversation.transcript,
        catalogue=case.catalogue,
        cases=[case],
        session=case.session,
    )


def _trimmed(trace: Trace) -> list[Entry]:
    labels = [Entry("label", text) for text in _labels(trace)]
    said = [Entry("feedback", trace.feedback)] if trace.feedback else []
    drafts = (each.draft for each in trace.drafts if not each.correct)
    values = [str(v) for call in calls_in(drafts) for v in call.arguments.values()]
    telling = [value for value in values if 3 <= len(value) <= 100][:20]
    return [*trim(list(_entries(trace)), telling, _CHARACTERS_PER_RUN), *labels[:8], *said]


def _entries(trace: Trace) -> Iterator[Entry]:
    told = False
    for message in trace.transcript.messages:
        if message.role == "tool":
            told = True
            yield Entry("result", _withholding_prose(message.outcome))
        elif message.text and message.role in ("user", "assistant"):
            yield Entry(message.role, message.text)
        for call in filter(None, (each.as_call() for each in message.tool_calls or ())):
            yield Entry("call", call.shown.decode(), call.name)
    for step in () if told else trace.steps:
        yield Entry("call", step.call.shown.decode(), step.call.name)
        yield Entry("result", _withholding_prose(step.outcome))


def _labels(trace: Trace) -> Iterator[str]:
    for case in labelled_cases(trace):
        for each in case.drafts:
            if not each.correct:
                why = f" ({each.error})" if each.error else ""
                yield f"Labelled wrong{why}: {calls_of(each.draft)}"
            elif each.overruled:
                objection = f"though the reviewer objected: {each.overruled}"
                yield f"Labelled right, {objection} The draft: {calls_of(each.draft)}"
            elif case.kind == "write":
                yield f"Labelled right: {calls_of(each.draft)}"


def _withholding_prose(outcome: Outcome) -> str:
    longest = _LONGEST_VALUE if outcome.state == "ok" else _LONGEST_ERROR

    def masked(value: Any) -> Any:
        if isinstance(value, dict):
            return {masked(key): masked(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(masked, value))
        is_prose = isinstance(value, str) and (
            len(re.findall(r"[^\W\d_]{2,}", value)) > longest or len(value) > 12 * longest
        )
        return _WITHHELD if is_prose else value

    value = masked(outcome.value)
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
