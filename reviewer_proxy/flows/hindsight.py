"""At a model door the results come in the client's next request. This reads them there."""

from collections import OrderedDict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from reviewer_proxy.domain.calls import Call
from reviewer_proxy.domain.catalogue import Catalogue
from reviewer_proxy.domain.conversation import Message, Step, ToolCall
from reviewer_proxy.domain.outcome import RECEIPT_MARK, Outcome, is_rejection
from reviewer_proxy.domain.record import Label, Review
from reviewer_proxy.domain.reviewer import Handling
from reviewer_proxy.flows.advise import Adviser
from reviewer_proxy.flows.session import Session
from reviewer_proxy.flows.watch import may_write
from reviewer_proxy.knowledge.receipts import account_of_failure, tried
from reviewer_proxy.outcomes.monitor import Monitor
from reviewer_proxy.telemetry.events import Inspected
from reviewer_proxy.wire.models.exchange import NO_ATTEMPT, Attempt, Exchange
from reviewer_proxy.wire.models.notes import Note

_MOST_NOTES, _MOST_LABELS = 100_000, 10_000


class _Answer(NamedTuple):
    made: ToolCall | None
    message: Message
    #: Whether no turn of the model's has followed it yet.
    is_fresh: bool


class Hindsight:
    def __init__(self, adviser: Adviser) -> None:
        self._adviser = adviser
        self._checks = False
        #: A result's note is kept, so that a change of contracts rewrites no conversation.
        self._notes: OrderedDict[Hashable, Note | None] = OrderedDict()
        #: The label that each released write gets if its backend refuses it.
        self._labels: OrderedDict[Hashable, Label] = OrderedDict()
        adviser.reviewers.forgetters += [self._notes.clear, self._labels.clear]

    @property
    def _monitor(self) -> Monitor:
        return self._adviser.reviewers.current.monitor

    def expect(
        self, review: Review, exchange: Exchange, attempt: Attempt, handlings: Sequence[Handling]
    ) -> None:
        """Call when a draft is released."""
        ids = exchange.call_ids(attempt)
        assert review.released is not None
        calls = attempt.draft.calls
        for call_id, call, handling in zip(ids, calls, handlings, strict=False):
            if may_write(call, handling):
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
        catalogue = exchange.catalogue(NO_ATTEMPT)
        answers, agent = list(_answers(history.messages)), hash(exchange.raw("tools"))
        notes, receipts = {}, {}
        for index, (made, message, is_fresh) in enumerate(answers):
            if made is None:
                continue
            if is_fresh and not (session and session.uses_a_tool_door):  # That door labels it.
                self._label(upstream, exchange, made, message.outcome)
            asked = made.function and (made.function.name, str(made.function.arguments))
            answer = hash(message.text), message.is_error, str(message.status)
            key = upstream, agent, made.id, hash(asked), answer
            if key not in self._notes:
                pair = answers[max(0, index - 1) : index + 1]
                _keep(self._notes, key, self._note(upstream, catalogue, pair, rewrite), _MOST_NOTES)
            if note := self._notes[key]:
                notes[index - len(answers)], receipts[index] = note, note.receipt
        if notes:
            exchange.annotate(notes)
        return receipts

    def _note(
        self, upstream: str, catalogue: Catalogue, answers: list[_Answer], rewrite: bool
    ) -> Note | None:
        """For the last of the answers. The one before it may be what it recovers from."""
        _, message, is_fresh = answers[-1]
        step = self._step(upstream, catalogue, answers[-1])
        if step is None:
            return None
        call, outcome = step.call, step.outcome
        handling = self._adviser.handlings.of(upstream, catalogue, call)
        receipt = outcome.receipt if handling.receipts else None
        speaks = handling.mode == "enforce"
        if is_fresh:
            before = self._step(upstream, catalogue, answers[0]) if answers[1:] else None
            recovered = bool(before and before.is_mended_by(step))
            if receipt or recovered:
                self._adviser.emit(Inspected(handling.label, receipt, speaks, recovered))
        if speaks and rewrite and outcome.has_failed and message.is_all_text:
            account = account_of_failure(call, message.text, receipt)
            return Note(receipt.text if receipt else "", tried(call), account)
        return Note(receipt.text) if speaks and receipt else None

    def _step(self, upstream: str, catalogue: Catalogue, answer: _Answer) -> Step | None:
        call, outcome = answer.made.as_call() if answer.made else None, answer.message.outcome
        if call is None:
            return None
        if _is_ours(outcome) or not answer.message.is_all_text:
            return Step(call, outcome)
        receipt = self._monitor.receipt(upstream, call, outcome, (catalogue, catalogue))
        return Step(call, msgspec.structs.replace(outcome, receipt=receipt))

    def _label(self, upstream: str, exchange: Exchange, made: ToolCall, outcome: Outcome) -> None:
        if outcome.is_refusal and not _is_ours(outcome) and (call := made.as_call()):
            label = self._labels.pop(_label_key(upstream, exchange, str(made.id), call), None)
            if label and not self._adviser.store.is_behind:
                self._adviser.store.add_label(label)


def _label_key(upstream: str, exchange: Exchange, call_id: str, call: Call) -> Hashable:
    """Some servers number the calls of every conversation alike."""
    return upstream, hash(exchange.history.opening), call_id, call.fingerprint


def _is_ours(outcome: Outcome) -> bool:
    """Whether another door has already had its say on this call."""
    return RECEIPT_MARK in (outcome.text or "") or is_rejection(outcome.text or "")


def _answers(messages: Sequence[Message]) -> Iterator[_Answer]:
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
            yield _Answer(None if at is None else unanswered.pop(at), message, number > last_turn)


def _keep(memory: OrderedDict[Hashable, Any], key: Hashable, value: Any, most: int) -> None:
    memory[key] = value
    if len(memory) > most:
        memory.popitem(last=False)
