"""At a model proxy the results come in the client's next request. This reads them there."""

from collections import OrderedDict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from reviewer_proxy.core.calls import Call
from reviewer_proxy.core.conversation import Message, Step, ToolCall
from reviewer_proxy.core.outcome import RECEIPT_MARK, Outcome, is_rejection
from reviewer_proxy.core.record import Label, Review
from reviewer_proxy.core.reviewer import ToolPolicy
from reviewer_proxy.core.toolset import ToolSet
from reviewer_proxy.engine.engine import Engine
from reviewer_proxy.engine.sessions import Session
from reviewer_proxy.protocols.llm.exchange import NO_ATTEMPT, Attempt, Exchange
from reviewer_proxy.protocols.llm.notes import Note
from reviewer_proxy.receipts.check import may_write
from reviewer_proxy.receipts.monitor import Monitor
from reviewer_proxy.receipts.text import account_of_failure, tried
from reviewer_proxy.telemetry.events import Inspected

_MOST_NOTES, _MOST_LABELS = 100_000, 10_000


class _ToolResult(NamedTuple):
    made: ToolCall | None
    message: Message
    #: Whether no turn of the model's has followed it yet.
    is_fresh: bool


class HistoryReceipts:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._checks = False
        #: A result's note is kept, so that a change of contracts rewrites no conversation.
        self._notes: OrderedDict[Hashable, Note | None] = OrderedDict()
        #: The label that each released write gets if its backend refuses it.
        self._labels: OrderedDict[Hashable, Label] = OrderedDict()
        engine.forgetters += [self._notes.clear, self._labels.clear]

    @property
    def _monitor(self) -> Monitor:
        return self._engine.pipeline.monitor

    def expect(
        self,
        review: Review,
        exchange: Exchange,
        attempt: Attempt,
        tool_policies: Sequence[ToolPolicy],
    ) -> None:
        """Call when a draft is released."""
        ids = exchange.call_ids(attempt)
        assert review.released is not None
        calls = attempt.draft.calls
        for call_id, call, tool_policy in zip(ids, calls, tool_policies, strict=False):
            if may_write(call, tool_policy):
                label = Label(review.id, review.released, "outcome", correct=False)
                key = _label_key(review.backend, exchange, call_id, call)
                _keep(self._labels, key, label, _MOST_LABELS)

    def annotate(
        self, upstream: str, exchange: Exchange, session: Session | None, *, rewrite: bool
    ) -> Mapping[int, str]:
        """Adds receipts to the request. Returns them by their result's index."""
        history = exchange.history
        # A receipt that was given under contracts since rolled back must still be repeated.
        self._checks = self._checks or self._monitor.has_contracts
        if not (history.has_trouble or self._checks):
            return {}
        toolset = exchange.toolset(NO_ATTEMPT)
        answers, agent = list(_answers(history.messages)), hash(exchange.raw("tools"))
        notes, receipts = {}, {}
        for index, (made, message, is_fresh) in enumerate(answers):
            if made is None:
                continue
            if is_fresh and not (session and session.uses_a_tool_proxy):  # That one labels it.
                self._label(upstream, exchange, made, message.outcome)
            asked = made.function and (made.function.name, str(made.function.arguments))
            answer = hash(message.text), message.is_error, str(message.status)
            key = upstream, agent, made.id, hash(asked), answer
            if key not in self._notes:
                pair = answers[max(0, index - 1) : index + 1]
                _keep(self._notes, key, self._note(upstream, toolset, pair, rewrite), _MOST_NOTES)
            if note := self._notes[key]:
                notes[index - len(answers)], receipts[index] = note, note.receipt
        if notes:
            exchange.annotate(notes)
        return receipts

    def _note(
        self, upstream: str, toolset: ToolSet, answers: list[_ToolResult], rewrite: bool
    ) -> Note | None:
        """For the last of the answers. The one before it may be what it recovers from."""
        _, message, is_fresh = answers[-1]
        step = self._step(upstream, toolset, answers[-1])
        if step is None:
            return None
        call, outcome = step.call, step.outcome
        tool_policy = self._engine.pipeline.tool_policies.of(upstream, toolset, call)
        receipt = outcome.receipt if tool_policy.receipts else None
        is_enforced = tool_policy.mode == "enforce"
        if is_fresh:
            before = self._step(upstream, toolset, answers[0]) if answers[1:] else None
            recovered = bool(before and before.is_fixed_by(step))
            if receipt or recovered:
                self._engine.emit(Inspected(tool_policy.label, receipt, is_enforced, recovered))
        if is_enforced and rewrite and outcome.has_failed and message.is_all_text:
            account = account_of_failure(call, message.text, receipt)
            return Note(receipt.text if receipt else "", tried(call), account)
        return Note(receipt.text) if is_enforced and receipt else None

    def _step(self, upstream: str, toolset: ToolSet, answer: _ToolResult) -> Step | None:
        call, outcome = answer.made.as_call() if answer.made else None, answer.message.outcome
        if call is None:
            return None
        if _is_ours(outcome) or not answer.message.is_all_text:
            return Step(call, outcome)
        receipt = self._monitor.receipt(upstream, call, outcome, (toolset, toolset))
        return Step(call, msgspec.structs.replace(outcome, receipt=receipt))

    def _label(self, upstream: str, exchange: Exchange, made: ToolCall, outcome: Outcome) -> None:
        if outcome.is_refusal and not _is_ours(outcome) and (call := made.as_call()):
            label = self._labels.pop(_label_key(upstream, exchange, str(made.id), call), None)
            if label and not self._engine.store.is_behind:
                self._engine.store.add_label(label)


def _label_key(upstream: str, exchange: Exchange, call_id: str, call: Call) -> Hashable:
    """Some servers number the calls of every conversation alike."""
    return upstream, hash(exchange.history.opening), call_id, call.fingerprint


def _is_ours(outcome: Outcome) -> bool:
    """Whether another entry point has already rejected this call, or added a receipt."""
    return RECEIPT_MARK in (outcome.text or "") or is_rejection(outcome.text or "")


def _answers(messages: Sequence[Message]) -> Iterator[_ToolResult]:
    last_turn = next(
        (n for n in reversed(range(len(messages))) if messages[n].role == "assistant"), 0
    )
    unanswered: list[ToolCall] = []
    for number, message in enumerate(messages):
        if message.tool_calls:
            opens_turn = number > 0 and messages[number - 1].role != "assistant"
            unanswered = [*([] if opens_turn else unanswered), *message.tool_calls]
        elif message.role in ("tool", "function"):
            # Where ids repeat, or are empty, results answer the calls in order.
            at = next((n for n, c in enumerate(unanswered) if c.id == message.tool_call_id), None)
            yield _ToolResult(
                None if at is None else unanswered.pop(at), message, number > last_turn
            )


def _keep(memory: OrderedDict[Hashable, Any], key: Hashable, value: Any, most: int) -> None:
    memory[key] = value
    if len(memory) > most:
        memory.popitem(last=False)
