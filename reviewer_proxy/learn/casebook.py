"""Shows traces to the teacher. Prose from tools is removed, so that it cannot write a lesson."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from reviewer_proxy.clients.completion import Prompt
from reviewer_proxy.core.calls import Call, Draft, calls_in
from reviewer_proxy.core.conversation import Conversation
from reviewer_proxy.core.outcome import Outcome
from reviewer_proxy.core.secrets.echoes import Source
from reviewer_proxy.evaluate.cases import Case, Trace, calls_of
from reviewer_proxy.evaluate.corpus import labelled_cases
from reviewer_proxy.learn.context import LearnerContext
from reviewer_proxy.prompting.masking import Quoter, masked
from reviewer_proxy.prompting.rendering import Entry, described_tools, fence, fenced, trim

_CHARACTERS_PER_RUN, _CHARACTERS_OF_SETTING = 12_000, 20_000
_LONGEST_VALUE, _LONGEST_ERROR = 4, 12
_MOST_LABELS = 8
_REMOVED = "[text]"
_ENDINGS = {True: "ended well", False: "ended badly", None: "unknown"}

#: Some words, and perhaps a draft to quote after them.
Remark = str | tuple[str, Draft]


def study(
    ctx: LearnerContext,
    task: str,
    traces: Sequence[Trace],
    *,
    remarks: Sequence[Sequence[Remark]] = (),
    with_runs: bool = True,
    **values: Any,
) -> Prompt:
    """The task's template, the first trace's tools and policy, and each trace with its remarks."""
    bundle, policy = ctx.current.bundle, ctx.config.review.policy
    system = traces[0].texts("system", "developer")
    described = described_tools(traces[0].toolset, set(), _CHARACTERS_OF_SETTING)

    def quoting(quote: Quoter) -> tuple[list[str], str, list[list[Entry]]]:
        remarked = zip(traces, remarks or [()] * len(traces), strict=True)
        return (
            [quote.text(each) for each in described],
            quote.text("\n\n".join(filter(None, [policy, *system])), "user"),
            [_Run(ctx, trace, quote).entries(more) for trace, more in remarked],
        )

    tools, setting, entries = masked(quoting)
    setting = setting[:_CHARACTERS_OF_SETTING]
    runs = [
        {"ending": _ENDINGS[trace.passed], "entries": fenced(each)}
        for trace, each in zip(traces, entries, strict=True)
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
        toolset=case.toolset,
        cases=[case],
        session=case.session,
    )


class _Run:
    """Quotes one trace."""

    def __init__(self, ctx: LearnerContext, trace: Trace, quote: Quoter) -> None:
        self._trace = trace
        self._quote = quote
        tool_policies = ctx.current.tool_policies
        self._context = tool_policies.context(Conversation(), trace.toolset, trace.backend)

    def entries(self, remarks: Sequence[Remark]) -> list[Entry]:
        trace, quote = self._trace, self._quote
        told = list(self._told())
        labels = [Entry("label", text) for text in itertools.islice(self._labels(), _MOST_LABELS)]
        said = [Entry("feedback", quote.text(trace.feedback, "user"))] if trace.feedback else []
        drafts = (each.draft for each in trace.drafts if not each.correct)
        wrong = (msgspec.json.decode(self._show(call)) or {} for call in calls_in(drafts))
        values = [str(value) for arguments in wrong for value in arguments.values()]
        telling = [value for value in values if 3 <= len(value) <= 100][:20]
        more = [Entry("remark", self._remark(each)) for each in remarks]
        return [*trim(told, telling, _CHARACTERS_PER_RUN), *labels, *said, *more]

    def _told(self) -> Iterator[Entry]:
        has_results = False
        for message in self._trace.transcript.messages:
            if message.role == "tool":
                has_results = True
                yield self._result(message.outcome)
            elif message.text and message.role in ("user", "assistant"):
                source: Source = "user" if message.role == "user" else "tool"
                yield Entry(message.role, self._quote.text(message.text, source))
            calls = filter(None, (each.as_call() for each in message.tool_calls or ()))
            yield from map(self._call, calls)
        for step in () if has_results else self._trace.steps:
            yield self._call(step.call)
            yield self._result(step.outcome)

    def _labels(self) -> Iterator[str]:
        for case in labelled_cases(self._trace):
            for each in case.drafts:
                if not each.correct:
                    why = f" ({each.error})" if each.error else ""
                    yield self._remark((f"Labelled wrong{why}:", each.draft))
                elif each.overruled:
                    objection = f"though the reviewer objected: {each.overruled}"
                    yield self._remark((f"Labelled right, {objection} The draft:", each.draft))
                elif case.kind == "write":
                    yield self._remark(("Labelled right:", each.draft))

    def _remark(self, remark: Remark) -> str:
        if isinstance(remark, str):
            return self._quote.text(remark)
        calls = (replace(c, name=self._quote.text(c.name, "call")) for c in remark[1].calls)
        return f"{self._quote.text(remark[0])} {calls_of(Draft(tuple(calls)), self._show)}"

    def _call(self, call: Call) -> Entry:
        return Entry("call", self._show(call), self._quote.text(call.name, "call"))

    def _result(self, outcome: Outcome) -> Entry:
        text = outcome.text and self._quote.text(outcome.text)
        return Entry("result", _without_prose(replace(outcome, text=text)))

    def _show(self, call: Call) -> str:
        return self._quote.arguments(self._context.marked(call))


def _without_prose(outcome: Outcome) -> str:
    longest = _LONGEST_VALUE if outcome.state == "ok" else _LONGEST_ERROR

    def stripped(value: Any) -> Any:
        if isinstance(value, dict):
            return {stripped(key): stripped(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(stripped, value))
        is_prose = isinstance(value, str) and (
            len(re.findall(r"[^\W\d_]{2,}", value)) > longest or len(value) > 12 * longest
        )
        return _REMOVED if is_prose else value

    value = stripped(outcome.value)
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
