"""What a door hands to a flow."""

import msgspec

from reviewer_proxy.domain.calls import Draft
from reviewer_proxy.domain.catalogue import Catalogue
from reviewer_proxy.domain.conversation import Transcript
from reviewer_proxy.domain.record import Door
from reviewer_proxy.flows.session import Session


class Proposal(msgspec.Struct, frozen=True, kw_only=True):
    door: Door
    backend: str
    drafts: tuple[Draft, ...]
    catalogue: Catalogue
    session: Session | None
    #: Messages that came with the request. For this review they replace the session's.
    transcript: Transcript | None = None
    #: When the request arrived, by `time.perf_counter`.
    received: float
