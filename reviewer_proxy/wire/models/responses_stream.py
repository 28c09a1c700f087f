"""Reads a Responses stream.

A response's id cannot change once it is sent, and a retry has another id. So the stream is held
whole for as long as a call may come.
"""

from collections import defaultdict

from reviewer_proxy.wire import sse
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
