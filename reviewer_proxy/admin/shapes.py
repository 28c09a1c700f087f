"""The bodies that the admin API takes, and those answers that no other part defines."""

from typing import Annotated, Any

import msgspec

from reviewer_proxy.core.annotation import Annotation, Item, ItemState, Note
from reviewer_proxy.core.record import Source
from reviewer_proxy.evaluate.corpus import Split
from reviewer_proxy.store.documents import review_fields
from reviewer_proxy.store.reading import Record

Json = dict[str, Any]

_INTERNAL = ("mark", "seals", "grants", "spends")


class Given(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class NewLabel(Given, frozen=True):
    review_id: str
    correct: bool
    candidate: int | None = None
    source: Source = "human"
    weight: Annotated[float, msgspec.Meta(gt=0, le=1e9)] | None = None
    note: Note = ""


class NewLink(Given, frozen=True):
    #: The rejected review that this one retries. With none, it is a turn of its own.
    retry_of: str | None = None


class NewOutcome(Given, frozen=True):
    session: str
    passed: bool | None = None
    feedback: Note = ""
    user: str | None = None


class HoldAnswer(Given, frozen=True):
    approve: bool
    #: With a denial, the agent reads it.
    note: Note = ""


class NewAllowance(Given, frozen=True):
    candidate: int | None = None
    seconds: Annotated[float, msgspec.Meta(gt=0, le=86400)] | None = None
    #: From the console: the state of the call's approval as its page showed it.
    seen: str | None = None


class Paging(Given, frozen=True):
    before: str = ""
    limit: Annotated[int, msgspec.Meta(ge=1, le=500)] = 100


class ItemFilter(Given, frozen=True):
    state: ItemState = "disputed"
    limit: Annotated[int, msgspec.Meta(ge=1, le=5000)] = 100


class NewItem(Given, frozen=True):
    review_id: str
    passes: Annotated[int, msgspec.Meta(ge=1, le=2)] = 1


class Gold(Given, frozen=True):
    gold: bool


class Promotion(Given, frozen=True):
    force: bool = False


class Rollback(Given, frozen=True):
    #: If given, nothing is rolled back unless this version is still the active one.
    active: str | None = None


class ExportFilter(Given, frozen=True):
    split: Split | None = None


class Next(msgspec.Struct, frozen=True):
    review_id: str | None


class Passes(msgspec.Struct, frozen=True):
    item: Item
    #: By their authors.
    passes: dict[str, Annotation]


def record_json(record: Record) -> Json:
    fields = {k: v for k, v in review_fields(record.review).items() if k not in _INTERNAL}
    verdict = fields.pop("verdict")
    fields |= msgspec.structs.asdict(verdict) if verdict else {"decision": "pending"}
    fields["status"] = record.review.status
    return fields | {"results": record.results, "labels": record.labels}


def blind_json(record: Record) -> Json:
    """With no verdict or label, which would sway an annotator."""
    fields = record_json(record)
    return {name: fields[name] for name in ("id", "created_at", "drafts", "results")}
