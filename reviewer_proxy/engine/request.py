"""What a door hands to a flow."""

import msgspec

from reviewer_proxy.core.calls import Draft
from reviewer_proxy.core.conversation import Transcript
from reviewer_proxy.core.record import Door, new_id
from reviewer_proxy.core.reviewer import StrategyName
from reviewer_proxy.core.toolset import ToolSet
from reviewer_proxy.core.verdict import Verdict
from reviewer_proxy.engine.sessions import Session
from reviewer_proxy.reviewers.strategies import DraftSource


class ReviewRequest(msgspec.Struct, frozen=True, kw_only=True):
    id: str = msgspec.field(default_factory=new_id)
    door: Door
    backend: str
    drafts: tuple[Draft, ...]
    #: Where more drafts can be had. Without one, those given are all there is.
    source: DraftSource | None = None
    #: In place of the configured strategy.
    strategy: StrategyName | None = None
    toolset: ToolSet
    session: Session | None
    #: From the request. Without one, the session's stands.
    user: str | None = None
    #: Messages that came with the request. For this review they replace the session's.
    transcript: Transcript | None = None
    #: What a model proxy said of this very draft, and whether the door takes no others.
    approval: Verdict | None = None
    needs_approval: bool = False
    #: The ids of the approvals that it uses up.
    spends: tuple[str, ...] = ()
    #: At a model proxy, whether it is a further choice of one reply.
    is_alternative: bool = False
    #: For how many seconds in all the client will wait, where waiting longer would do harm.
    timeout: float | None = None
    #: When the request arrived, by `time.perf_counter`.
    received: float
