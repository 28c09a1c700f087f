"""OpenAI's Responses API, streamed or not."""

import base64
import secrets
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

import msgspec

from reviewer_proxy.core.conversation import Message, Part, Transcript
from reviewer_proxy.core.errors import BadInput
from reviewer_proxy.core.toolset import ToolSet
from reviewer_proxy.protocols import sse
from reviewer_proxy.protocols.decoding import decode
from reviewer_proxy.protocols.llm import responses_items as items
from reviewer_proxy.protocols.llm.exchange import (
    Attempt,
    Ending,
    Exchange,
    Json,
    Rejected,
    Reply,
    StreamError,
    StreamReader,
)
from reviewer_proxy.protocols.llm.history import History, PrefixCache
from reviewer_proxy.protocols.llm.notes import TurnForm
from reviewer_proxy.protocols.review_api import toolset_of

TERMINAL = ("response.completed", "response.incomplete", "response.failed", "response.done")
_ARGUMENT_EVENTS = {
    "response.function_call_arguments": "arguments",
    "response.custom_tool_call_input": "input",
}
# The provider has never seen an explanation that the proxy wrote, so its ids are told apart.
_OUR_RESPONSE, _OUR_MESSAGE = "resp_rp_", "msg_rp_"
_NOT_RUN = "This call was not approved and did not run."
_HISTORIES = PrefixCache(lambda data: _converted(decode(data, list[Json])))


class ResponsesStream(StreamReader):
    def __init__(self, *, expects_calls: bool, may_pass: bool) -> None:
        super().__init__()
        self._may_pass = may_pass
        self._passing = may_pass and not expects_calls
        self._response: Json | None = None
        self._added: dict[int, Json] = {}
        self._finished: list[tuple[int, Json]] = []
        self._fragments: dict[tuple[int, str], list[str]] = defaultdict(list)
        #: Every form in which a client could take a call from the stream.
        self._sightings: list[Json] = []
        self._has_call = False
        self._held_events: list[Json] = []

    def _take(self, event: bytes, body: Json) -> None:
        kind = body.get("type") or "error"
        if kind == "error":
            raise StreamError(event if self._has_call else b"".join([*self._held, event]))
        if kind == "response.failed" and self._has_call:
            raise StreamError(error_event(body["response"].get("error") or {"message": "failed"}))
        if kind != "response.output_text.delta":
            self._note(kind, body)
        self._held.append(event)
        self._held_events.append(body)
        if self._passing and not self._has_call and not self._response:
            self._live += self._held
            self._held, self._held_events, self.spoke = [], [], True

    def _note(self, kind: str, body: Json) -> None:
        family, _, stage = kind.rpartition(".")
        # Where a server gives no index, an event is about the item added last.
        index = body.get("output_index", len(self._added) - (stage != "added"))
        if field := _ARGUMENT_EVENTS.get(family):
            self._has_call = True
            if stage == "delta":
                self._fragments[index, field].append(body["delta"])
            else:
                self._sightings.append(self._added[index] | {field: body[field]})
        elif item := body.get("item"):
            if stage == "done":
                self._finished.append((index, item))
            elif self._added.setdefault(index, item) is not item:
                raise ValueError("two items have the same index")
            self._has_call = self._has_call or items.is_call(item)
            # The model says that this is its answer, so no call will follow.
            self._passing |= self._may_pass and item.get("phase") == "final_answer"
        elif kind in TERMINAL:
            self._sightings += (self._response or {}).get("output") or ()
            self._response = body["response"]
        elif early := (body.get("response") or {}).get("output"):
            self._sightings += early
            self._has_call = self._has_call or any(map(items.is_call, early))

    def _reply(self) -> Reply:
        if self._response is None:
            raise ValueError("the stream ended before the reply did")
        finished = [item for _, item in sorted(self._finished, key=lambda each: each[0])]
        output = self._response.get("output") or finished
        known = {(items.reference(item), item.get("name")) for item in output}
        unfinished = [
            i for i in self._added.values() if (items.reference(i), i.get("name")) not in known
        ]
        joined = (self._added[n] | {key: "".join(t)} for (n, key), t in self._fragments.items())

        draft = items.draft(output)
        others = (s for s in (*self._sightings, *finished, *unfinished, *joined) if s not in output)
        for call in map(items.call_of, filter(items.is_call, others)):
            if not any(call.fingerprint == reviewed.fingerprint for reviewed in draft.calls):
                raise ValueError("the calls in the stream differ from those in its final response")
        attempt = Attempt(draft, output, self._response, self._held_events, int(self.spoke))
        return Reply([attempt], self._response.get("usage") or {}, b"".join(self._held))


def error_event(detail: Json) -> bytes:
    """The event's own fields, and the `error` object on which the SDK raises."""
    flat = {name: detail.get(name) for name in ("code", "message", "param")}
    return sse.event({"type": "error", "sequence_number": 0} | flat | {"error": detail})


class ResponsesTurns(TurnForm):
    field = "input"
    text_type = "input_text"

    def is_said(self, item: Json) -> bool:
        return item.get("role") in (None, "assistant")

    def calls(self, said: Json) -> list[Json]:
        return [said] if items.is_call(said) else []

    def is_signed(self, said: Json) -> bool:
        return items.kind_of(said) not in ("message", "function_call", "custom_tool_call")

    def results(self, item: Json) -> list[Json]:
        return [item] if items.kind_of(item).endswith("_call_output") else []

    def content_key(self, result: Json) -> str | None:
        return None if result["type"] in ("shell_call_output", "computer_call_output") else "output"


class ResponsesExchange(Exchange):
    form = ResponsesTurns()

    def __init__(self, body: bytes) -> None:
        super().__init__(body)
        conversation = self.get("conversation")
        self.conversation = (
            conversation.get("id") if isinstance(conversation, dict) else conversation
        )
        #: The id that the client continues from. The proxy sets `earlier` to what lies behind it.
        self.parent = str(self.conversation or self.get("previous_response_id") or "")
        self.earlier = History(whole=not self.parent)
        if self.parent.startswith(_OUR_RESPONSE) or _OUR_MESSAGE.encode() in body:
            super().__init__(self._without_our_ids())

    def refusal(self) -> str:
        is_later = self.get("background")
        return "a background response is fetched later, unreviewed" if is_later else ""

    @property
    def forces_call(self) -> bool:
        choice = self.get("tool_choice")
        if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
            choice = choice.get("mode")
        return choice not in (None, "auto", "none")

    @property
    def takes_temperature(self) -> bool:
        return not self.get("reasoning")

    @property
    def can_sample(self) -> bool:
        """A stored conversation would keep every draft."""
        return not self.conversation

    def can_follow(self, attempt: Attempt) -> bool:
        return not attempt.sent

    def is_finished(self, attempt: Attempt) -> bool:
        return attempt.envelope.get("status") not in ("failed", "incomplete", "cancelled")

    def brief(self, text: str) -> None:
        self.amend("instructions", self.form.followed_by(self.get("instructions"), text))

    def call_ids(self, attempt: Attempt) -> list[str]:
        return [call_id for _, call_id in items.references(attempt.output)]

    def transcript(self, first: Attempt) -> Transcript:
        instructions = self.get("instructions")
        opening = [Message("system", str(instructions))] if instructions else []
        if self.get("prompt"):
            opening.append(Message("system", [Part("stored prompt")]))
        hosted = (i for i in first.output if items.kind_of(i) != "message" and not items.is_call(i))
        return self.history.transcript(opening, [*items.messages(hosted), *first.unseen_sources()])

    def toolset(self, first: Attempt) -> ToolSet:
        tools = self.raw("tools")
        added = [*self.history.tools, *items.added_definitions(first.output)]
        known = _declared(tools)
        if added:
            known = toolset_of([*items.definitions(decode(tools, list[Json])), *added])
        more_elsewhere = not self.history.whole and (
            not known.tools or "tool_search" in known.tools
        )
        if more_elsewhere or self.get("prompt"):
            return msgspec.structs.replace(known, closed=False)
        return known

    def afterwards(self, ending: Ending) -> tuple[str, History]:
        """The id that the client will continue from, and what lies behind it."""
        response = self._response(ending)
        output = response["output"] if ending.explanation else ending.attempt.output
        return str(self.conversation or response.get("id")), self.history + _converted(output)

    def missing_answers(self, attempt: Attempt) -> list[Json]:
        """Answers to blocked calls. A stored conversation refuses to go on without them."""
        return _answers(items.references(attempt.output))

    def stream_reader(self, after: Attempt | None = None) -> StreamReader:
        expects_calls = bool(self.raw("tools") != b"[]" or self.parent or self.get("prompt"))
        expects_calls = expects_calls or b'"tools"' in self.raw("input")
        return ResponsesStream(expects_calls=expects_calls, may_pass=after is None)

    def retry(self, rejected: Sequence[Rejected]) -> bytes:
        if self.conversation:  # It has stored all but the answers.
            return self.patched(input=self._answers_to(rejected[-1]))
        turns = [item for each in rejected for item in self.as_told(self._answered(each), each)]
        if self.raw("input").startswith(b"["):
            return self.patched(input=self.extended("input", turns))
        return self.patched(input=self._input + turns)

    def whole(self, first: Reply, endings: Sequence[Ending], usage: Json) -> Json:
        return self._response(endings[0]) | {"usage": usage or None}

    def tail(self, first: Reply, endings: Sequence[Ending], usage: Json) -> bytes:
        [ending] = endings
        events = _explaining(self._response(ending)) if ending.explanation else ending.attempt.held
        summed = {"usage": usage or None}
        return b"".join(
            sse.event(e | {"response": e["response"] | summed} if e["type"] in TERMINAL else e)
            for e in events
        )

    def error_event(self, error: Json) -> bytes:
        return error_event(error["error"])

    def _attempts(self, reply: Json, body: bytes) -> list[Attempt]:
        output = reply.get("output")
        return [Attempt(items.draft(output), output, reply)] if isinstance(output, list) else []

    @property
    def _input(self) -> list[Json]:
        given = self.get("input") or []
        return [{"role": "user", "content": given}] if isinstance(given, str) else given

    def _read_history(self) -> History:
        given = self.raw("input")
        more = _HISTORIES.read(given) if given.startswith(b"[") else _converted(self._input)
        return self.earlier + more if self.parent else more

    def _answered(self, rejected: Rejected) -> list[Json]:
        """The draft whole, since reasoning may not be parted from what follows it."""
        output = rejected.attempt.output
        answers = self._answers_to(rejected)
        if len(self.missing_answers(rejected.attempt)) < len(rejected.reports):
            return answers[-1:]  # Some call cannot be answered, so the attempt is only described.
        unfetchable = (
            i for i in output if i.get("type") == "reasoning" and not i.get("encrypted_content")
        )
        if self.get("store") is False and any(unfetchable):
            kept = (item for item in output if item.get("type") != "reasoning")
            output = [{k: v for k, v in item.items() if k != "id"} for item in kept]
        return [*output, *answers]

    def _answers_to(self, rejected: Rejected) -> list[Json]:
        """An answer for each call, and the reports as a message if some answer has no text."""
        calls = items.references(rejected.attempt.output)
        reports = zip(calls, rejected.reports, strict=True)
        answers = [answer for call, report in reports if (answer := items.answer(*call, report))]
        if len(answers) == len(calls) and items.TEXTLESS.isdisjoint(kind for kind, _ in calls):
            return answers
        return [*answers, {"role": "user", "content": "\n".join(rejected.reports)}]

    def _response(self, ending: Ending) -> Json:
        response = ending.attempt.envelope
        if not ending.explanation:
            return response
        # The id carries what a request that continues from it needs, so no state is kept.
        calls = items.references(ending.attempt.output)
        packed = base64.urlsafe_b64encode(msgspec.json.encode([response.get("id"), calls]))
        text = {"type": "output_text", "text": ending.explanation, "annotations": []}
        message: Json = {"type": "message", "id": _OUR_MESSAGE + secrets.token_hex(12)}
        message |= {"role": "assistant", "status": "completed", "content": [text]}
        return {k: v for k, v in response.items() if k != "output_text"} | {
            "id": _OUR_RESPONSE + packed.decode().rstrip("="),
            "status": "completed",
            "error": None,
            "incomplete_details": None,
            "output": [message],
        }

    def _without_our_ids(self) -> bytes:
        try:
            given = [_as_plain_message(item) for item in self._input]
            if not self.parent.startswith(_OUR_RESPONSE):
                return self.patched(input=given)
            packed = base64.urlsafe_b64decode(self.parent.removeprefix(_OUR_RESPONSE) + "==")
            parent, calls = decode(packed, tuple[str, list[tuple[str, str]]])
        except (AttributeError, TypeError, ValueError, BadInput):
            raise BadInput("`input` or `previous_response_id` cannot be read") from None
        return self.patched(previous_response_id=parent, input=_answers(calls) + given)


@lru_cache(maxsize=64)
def _declared(tools: bytes) -> ToolSet:
    return toolset_of(items.definitions(decode(tools, list[Json], "tools")))


def _converted(given: list[Json]) -> History:
    whole = items.are_whole(given)
    return History.of(items.messages(given), items.added_definitions(given), whole=whole)


def _answers(calls: list[tuple[str, str]]) -> list[Json]:
    return [answer for call in calls if (answer := items.answer(*call, _NOT_RUN))]


def _as_plain_message(item: Json) -> Json:
    if not str(item.get("id")).startswith(_OUR_MESSAGE):
        return item
    return {"role": "assistant", "content": items.draft([item]).content or _NOT_RUN}


def _explaining(response: Json) -> list[Json]:
    """The events of a whole response that is one message."""
    [message] = response["output"]
    [part] = message["content"]
    item, place = {"output_index": 0}, {"item_id": message["id"], "content_index": 0}
    begun: Json = {"response": response | {"status": "in_progress", "output": [], "usage": None}}
    events: list[tuple[str, Json]] = [
        ("created", begun),
        ("in_progress", begun),
        ("output_item.added", item | {"item": message | {"status": "in_progress", "content": []}}),
        ("content_part.added", item | place | {"part": part | {"text": ""}}),
        ("output_text.delta", item | place | {"delta": part["text"], "logprobs": []}),
        ("output_text.done", item | place | {"text": part["text"], "logprobs": []}),
        ("content_part.done", item | place | {"part": part}),
        ("output_item.done", item | {"item": message}),
        ("completed", {"response": response}),
    ]
    return [
        {"type": f"response.{kind}", "sequence_number": number} | fields
        for number, (kind, fields) in enumerate(events)
    ]
