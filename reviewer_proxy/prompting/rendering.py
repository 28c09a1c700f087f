"""Renders the prompt for a review. All text from agents, tools and users is fenced."""

import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from reviewer_proxy.clients.completion import Prompt
from reviewer_proxy.core.calls import Call, Draft, calls_in, leaves
from reviewer_proxy.core.reviewer import Context
from reviewer_proxy.core.secrets.echoes import source_of
from reviewer_proxy.core.secrets.restoring import StoredConversation
from reviewer_proxy.core.toolset import Tool, ToolSet
from reviewer_proxy.prompting.bundle import Bundle
from reviewer_proxy.prompting.masking import Quoter, masked
from reviewer_proxy.prompting.memories import Lesson, Library, lessons_in

_RECENT = 4
_SHORTEST_CLIP = 400
_ENTRY_OVERHEAD = 40
_OUR_TAG = re.compile(
    r"<(?=[\s/]{0,8}(tools|tool|conversation|entry|draft|call|text|lessons?|run|policy)\b)", re.I
)
_MOST_VALUES = 40


class Entry(NamedTuple):
    #: A message's role, or "call", "result", "receipt" or "omitted".
    role: str
    text: str
    tool: str = ""


def trim(entries: Sequence[Entry], values: Collection[str], budget: int) -> list[Entry]:
    """`values` are the draft's argument values: a result that holds one is kept."""
    if sum(_cost(entry) for entry in entries) <= budget:
        return list(entries)

    needed = _needed(entries, values)[: max(_RECENT, budget // _SHORTEST_CLIP)]
    cap = _fair_cap([_cost(entries[index]) for index in needed], budget)
    kept = {index: _clip(entries[index], values, cap - _ENTRY_OVERHEAD) for index in needed}
    room = budget - sum(map(_cost, kept.values()))
    for index in reversed(range(len(entries))):
        if index not in kept and _cost(entries[index]) <= room:
            kept[index] = entries[index]
            room -= _cost(entries[index])

    trimmed, last = [], -1
    for index in sorted(kept):
        if gap := index - last - 1:
            trimmed.append(Entry("omitted", f"{gap} earlier entries are left out here"))
        trimmed.append(kept[index])
        last = index
    return trimmed


def _needed(entries: Sequence[Entry], values: Collection[str]) -> list[int]:
    """Most needed first, for when even these are too many."""
    newest_first = range(len(entries) - 1, -1, -1)
    policy = [i for i in newest_first if entries[i].role in ("system", "developer")]
    users = [i for i in newest_first if entries[i].role == "user"]
    results = [i for i in newest_first if entries[i].role == "result"]
    sources = [[i for i in results if value in entries[i].text] for value in values]
    latest_sources = [found[0] for found in sources if found]
    all_sources = sorted({i for found in sources for i in found}, reverse=True)
    ranked = (
        *newest_first[:_RECENT],
        *policy,
        *users[:1],
        *users[-1:],
        *latest_sources,
        *users,
        *all_sources,
    )
    return list(dict.fromkeys(ranked))


def _fair_cap(costs: list[int], budget: int) -> int:
    """The largest size at which to clip entries so that they fit. Short ones stay whole."""
    for done, cost in enumerate(sorted(costs)):
        share = budget // (len(costs) - done)
        if cost > share:
            return share
        budget -= cost
    return max(costs)


def _clip(entry: Entry, values: Collection[str], size: int) -> Entry:
    """Keep the start, the end, and the text around each value."""
    text = entry.text
    if len(text) <= size:
        return entry
    places = sorted({0, len(text), *(at for v in values if (at := text.find(v)) >= 0)})
    width = size // len(places)
    pieces, reached = [], 0
    for place in places:
        start = max(reached, min(place - width // 2, len(text) - width))
        pieces += [" [...] " if start > reached else "", text[start : start + width]]
        reached = min(len(text), start + width)
    return entry._replace(text="".join(pieces))


def _cost(entry: Entry) -> int:
    return len(entry.text) + _ENTRY_OVERHEAD


class _Said(NamedTuple):
    """An entry in its parts, since a call's arguments and a JSON result are each masked as such."""

    role: str
    parts: Sequence[str | Call]
    tool: str = ""


class PromptRenderer:
    def __init__(self, bundle: Bundle, policy: str, budget: int, lesson_tokens: int = 0) -> None:
        self.library = Library(lessons_in(bundle.learned), lesson_tokens)
        self._bundle = bundle
        self._policy = policy
        self._budget = budget

    def render(self, task: str, drafts: Sequence[Draft], context: Context) -> Prompt:
        """The drafts are never trimmed: what the model did not see, it has not reviewed."""
        conversation = context.conversation
        called = {tool.name for call in calls_in(drafts) if (tool := context.toolset.find(call))}
        described = described_tools(context.toolset, called, self._budget // 3)
        said = list(_said(context))
        learned = self.briefing(self.lessons_for(drafts, context))

        def quoting(quote: Quoter) -> tuple[list[str], list[Entry], str, list[dict[str, Any]]]:
            return (
                [quote.text(each) for each in described],
                [_entry(each, quote) for each in said],
                quote.text(learned),
                [_draft(draft, context, quote) for draft in drafts],
            )

        key, known = "", {}
        if isinstance(conversation, StoredConversation):
            key, known = conversation.mask_key, conversation.secrets(drafts)
        tools, entries, lessons, shown = masked(quoting, key, sorted(known.values()))
        entries = trim(entries, _values(shown), self._budget * 2 // 3)
        render = self._bundle.render
        return Prompt(
            system=render(task, policy=self._policy),
            parts=(
                render("tools", tools=map(fence, tools), known=bool(tools)),
                render(
                    "conversation",
                    entries=fenced(entries),
                    has_messages=bool(conversation.transcript.messages),
                    complete=conversation.complete,
                ),
                *filter(None, [lessons]),
                render("drafts", drafts=shown),
            ),
        )

    def lessons_for(self, drafts: Sequence[Draft], context: Context) -> list[Lesson]:
        return self.library.for_reviewer(calls_in(drafts), context.conversation, context.user)

    def briefing(self, lessons: Sequence[Lesson]) -> str:
        texts = [fence(lesson.text) for lesson in lessons]
        return self._bundle.render("lessons", lessons=texts) if texts else ""


def fence(text: str) -> str:
    """Defuse our own tags, and leave all other markup as it was written."""
    return _OUR_TAG.sub("&lt;", text)


def fenced(entries: Sequence[Entry]) -> list[Entry]:
    return [Entry(_attribute(e.role), fence(e.text), _attribute(e.tool)) for e in entries]


def _attribute(text: str) -> str:
    return text.replace("<", "&lt;").replace(">", "&gt;").replace('"', "&quot;").replace("\n", " ")


def _draft(draft: Draft, context: Context, quote: Quoter) -> dict[str, Any]:
    calls = [
        {
            "tool": _attribute(quote.text(call.full_name, "call")),
            "method": call.method,
            "arguments": fence(_arguments(context.marked(call), quote)),
        }
        for call in draft.calls
    ]
    return {"text": fence(quote.text(draft.content or "")), "calls": calls}


def _arguments(call: Call, quote: Quoter) -> str:
    return f"(unreadable: {quote.text(call.fault)})" if call.fault else quote.arguments(call)


def described_tools(toolset: ToolSet, called: set[str], budget: int) -> list[str]:
    """All in full where they fit, which keeps this part the same from call to call."""
    tools = toolset.tools.values()
    if len(full := _within(map(_describe, tools), budget)) == len(tools):
        return full
    others = (f"{t.name}: {t.description[:100]}" for t in tools if t.name not in called)
    described = [_describe(tool)[:budget] for tool in tools if tool.name in called]
    return _within(others, budget // 2) + described


def _within(texts: Iterator[str], budget: int) -> list[str]:
    fitting = []
    for text in texts:
        budget -= len(text)
        if budget < 0:
            break
        fitting.append(text)
    return fitting


def _describe(tool: Tool) -> str:
    parts = {
        "name": tool.name,
        "description": tool.description,
        "parameters": msgspec.Raw(tool.parameters.text),
    }
    if tool.bodies:
        parts["body"] = msgspec.Raw(next(iter(tool.bodies.values())).text)
    return msgspec.json.encode(parts).decode()


def _said(context: Context) -> Iterator[_Said]:
    conversation = context.conversation
    tools: dict[str | None, str] = {}
    told, results = set(), itertools.count()
    for message in conversation.transcript.messages:
        if message.role == "tool":
            told.add(message.text)
            status = "failed" if message.is_error else message.status
            parts = [f"({str(status)[:40]}) ", message.text] if status else [message.text]
            yield _Said("result", parts, tools.get(message.tool_call_id, ""))
            if receipt := conversation.transcript.receipts.get(next(results)):
                yield _Said("receipt", [receipt])
        elif message.text:
            yield _Said(message.role, [message.text])
        for each in message.tool_calls or ():
            if made := each.as_call():
                tools[each.id] = made.name
                yield _Said("call", [context.marked(made)], made.name)
    for step in conversation.observed or ():
        call, outcome = context.marked(step.call), step.outcome
        if not outcome.text or outcome.text not in told:
            status = f"HTTP {outcome.status}" if outcome.status else f"outcome {outcome.state}"
            head = (f"{call.method} ".lstrip(), call, f"\n{status} {outcome.location}".rstrip())
            result = ("\n", outcome.text.rstrip()) if outcome.text else ()
            yield _Said("result", head + result, f"{call.name} (seen by the proxy)")
        if outcome.receipt:
            yield _Said("receipt", [outcome.receipt.text])


def _entry(said: _Said, quote: Quoter) -> Entry:
    source = source_of(said.role)
    texts = [
        quote.text(part, source) if isinstance(part, str) else _arguments(part, quote)
        for part in said.parts
    ]
    return Entry(said.role, "".join(texts), said.tool and quote.text(said.tool, "call"))


def _values(drafts: list[dict[str, Any]]) -> list[str]:
    """Of the drafts as they are shown, so that a placeholder keeps the result that it came from."""
    shown = (call["arguments"] for draft in drafts for call in draft["calls"])
    arguments = (msgspec.json.decode(each) for each in shown if each.startswith("{"))
    texts = (str(value) for each in arguments for _, value, _ in leaves(each))
    telling = (text for text in texts if 3 <= len(text) <= 100)
    return list(dict.fromkeys(itertools.islice(telling, _MOST_VALUES)))
