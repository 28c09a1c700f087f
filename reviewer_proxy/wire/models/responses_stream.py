"""Reads a Responses stream.

A response's id cannot change once it is sent, and a retry has another id. So the stream is held
whole for as long as a call may come.
"""

from collections import defaultdict

import msgspec

from reviewer_proxy.wire.models import responses_items as items
from reviewer_proxy.wire.models.exchange import Attempt, Json, Reply, StreamError, StreamReader

TERMINAL = ("response.completed", "response.incomplete", "response.failed", "response.done")
_ARGUMENT_EVENTS = {
    "response.function_call_arguments": "arguments",
    "response.custom_tool_call_input": "input",
}


class ResponsesStream(StreamReader):
    def __init__(self, *, expects_calls: bool, may_pass: bool) -> None:
        super().__init__()
        self._may_pass = may_pass
        self._passing = may_pass and not expects_calls
        self._response: Json | None = None
        self._added: dict[int, Json] = {}
        self._done: dict[int, Json] = {}
        self._fragments: dict[tuple[int, str], list[str]] = defaultdict(list)
        #: Every form in which a client could take a call from the stream.
        self._sightings: list[Json] = []
        self._has_call = False
        self._held_events: list[Json] = []

    def _take(self, event: bytes, data: bytes) -> None:
        body = msgspec.json.decode(data)
        kind = body.get("type") or "error"
        if kind == "error":
            raise StreamError(event if self._has_call else b"".join([*self._held, event]))
        if kind != "response.output_text.delta":
            self._note(kind, body)
        self._held.append(event)
        self._held_events.append(body)
        if self._passing and not self._has_call and not self._response:
            self._live += self._held
            self._held, self._held_events, self.spoke = [], [], True

    def _note(self, kind: str, body: Json) -> None:
        family, _, stage = kind.rpartition(".")
        if field := _ARGUMENT_EVENTS.get(family):
            self._has_call = True
            if stage == "delta":
                self._fragments[body["output_index"], field].append(body["delta"])
            else:
                self._sightings.append(self._added[body["output_index"]] | {field: body[field]})
        elif item := body.get("item"):
            (self._done if stage == "done" else self._added)[body["output_index"]] = item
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
        output = self._response.get("output") or [self._done[n] for n in sorted(self._done)]
        draft = items.draft(output)
        sightings = [*self._sightings, *(self._added | self._done).values()]
        for (index, field), fragments in self._fragments.items():
            sightings.append(self._added[index] | {field: "".join(fragments)})
        if {items.call_of(s).fingerprint for s in sightings if items.is_call(s)} - {
            call.fingerprint for call in draft.calls
        }:
            raise ValueError("the calls in the stream differ from those in its final response")
        attempt = Attempt(draft, output, self._response, self._held_events, int(self.spoke))
        return Reply([attempt], self._response.get("usage") or {}, b"".join(self._held))
