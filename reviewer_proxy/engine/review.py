"""A request for a review, and the record that the reviewers make of it. Nothing here is stored."""

import time
from functools import partial

import msgspec
from msgspec.structs import replace

from reviewer_proxy.core.calls import Draft, calls_in
from reviewer_proxy.core.conversation import NO_TRANSCRIPT, Conversation, Transcript
from reviewer_proxy.core.record import Door, Review, new_id
from reviewer_proxy.core.reviewer import Context, StrategyName, ToolPolicy
from reviewer_proxy.core.secrets.echoes import Echoes
from reviewer_proxy.core.secrets.known import KnownSecrets
from reviewer_proxy.core.toolset import ToolSet
from reviewer_proxy.core.verdict import StrategyResult, Verdict
from reviewer_proxy.engine.pipeline import Pipeline
from reviewer_proxy.engine.sessions import Session
from reviewer_proxy.prompting.feedback import out_of_rounds
from reviewer_proxy.reviewers.strategies import DraftSource, FixedDrafts
from reviewer_proxy.telemetry import tracing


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
    #: What a model proxy said of this very draft, and whether the backend takes no others.
    approval: Verdict | None = None
    needs_approval: bool = False
    #: The ids of the model proxy's approvals that it uses up.
    spends: tuple[str, ...] = ()
    #: At a model proxy, whether it is a further choice of one reply.
    is_alternative: bool = False
    #: Whether a client that runs the calls itself will say what came of them.
    reports_results: bool = False
    #: For how many seconds in all the client will wait, where waiting longer would do harm.
    timeout: float | None = None
    #: When the request arrived, by `time.perf_counter`.
    received: float


def context_of(request: ReviewRequest, pipeline: Pipeline) -> Context:
    """It sees the session as that is now."""
    if session := request.session:
        conversation = session.conversation(request.transcript, request.door)
    else:
        conversation = Conversation(request.transcript or NO_TRANSCRIPT)
    user = request.user or (session.user if session else None)
    context = pipeline.tool_policies.context(conversation, request.toolset, request.backend, user)
    if secrets := _secrets_of(request, context):
        context = replace(context, secrets=secrets)
    if request.approval or request.needs_approval:
        return replace(context, approval=request.approval, needs_approval=request.needs_approval)
    return context


def _secrets_of(request: ReviewRequest, context: Context) -> Echoes | None:
    calls = calls_in(request.drafts)
    if not (request.session or calls):
        return None
    known = request.session.secrets if request.session else KnownSecrets()
    marks = partial(context.toolset.marks, context.overrides)
    known.read_messages(context.conversation.transcript, marks)
    for call in calls if request.session else ():
        known.read_call(context.marked(call))
    return known.echoes


def leading_policy(request: ReviewRequest, pipeline: Pipeline, context: Context) -> ToolPolicy:
    """A draft is judged whole, so one enforced call puts all of it under enforcement."""
    policies = [context.tool_policy(call) for call in calls_in(request.drafts)]
    leading = [policy for policy in policies if policy.mode == "enforce"] or policies
    return leading[0] if leading else pipeline.tool_policies.default


def open_review(
    request: ReviewRequest, pipeline: Pipeline, context: Context, policy: ToolPolicy
) -> Review:
    transcript = context.conversation.transcript
    return Review(
        id=request.id,
        created_at=time.time(),
        door=request.door,
        backend=request.backend,
        session=request.session.id if request.session else None,
        mode=policy.mode,
        strategy=request.strategy or policy.strategy,
        user=context.user,
        caller=tracing.key_name(),
        trace=tracing.trace_id(),
        bundle=pipeline.bundle.version,
        drafts=context.with_secrets_marked(request.drafts),
        mark=transcript.mark if request.session else 0,
        whole=transcript.whole,
        heard=len(transcript.messages),
        receipts=transcript.receipts,
        spends=request.spends,
        reports_results=request.reports_results,
    )


async def conclude_review(
    request: ReviewRequest, pipeline: Pipeline, context: Context, opened: Review
) -> Review:
    """With the verdicts of every reviewer but a person, and any question for one."""
    started = time.perf_counter()
    source = request.source if opened.mode == "enforce" else None
    given = FixedDrafts(opened.drafts, pipeline.strategies.most_candidates)
    result = await pipeline.strategies.run(opened.strategy, source or given, context)
    drafts = context.with_secrets_marked(result.drafts) if source else opened.drafts

    # With a source, the whole turn is this one review. Without, the agent itself retries,
    # which can be seen only where it hears the feedback and has a session.
    session = request.session if opened.mode == "enforce" and not source else None
    turn = session.open_turn(opened) if session else None
    round_ = turn.rounds + 1 if turn else 1
    if source and opened.strategy == "progressive":
        round_ = len(drafts)
    verdict, choice = result.verdict, _choice(result, context)
    if last_round := bool(session and round_ > pipeline.settings.rounds):
        verdict = out_of_rounds(verdict)
    question, approved_by = "", None
    if choice is not None:
        question = await pipeline.chain.question(drafts[choice], verdict, context)
        approved_by = opened.spends[-1].rpartition(".")[0] if opened.spends else None
    review = replace(
        opened,
        drafts=drafts,
        retry_of=turn.id if turn else None,
        duplicate_of=approved_by,
        round=round_,
        last_round=last_round,
        verdict=verdict,
        verdicts=result.verdicts + (None,) * (len(drafts) - len(result.verdicts)),
        choice=choice,
        question=question,
        lessons=_lessons(result, context, pipeline),
        seconds=time.perf_counter() - started,
    )
    return replace(review, unchanged=turn.is_unchanged_in(review)) if turn else review


def _choice(result: StrategyResult, context: Context) -> int | None:
    """In an outage: the first draft that nobody objected to, and whose tools all opted in."""
    if result.verdict.decision != "unavailable":
        return result.choice
    for index, (draft, verdict) in enumerate(zip(result.drafts, result.verdicts, strict=True)):
        if verdict and verdict.decision == "unavailable" and context.forwards_in_outage(draft):
            return index
    return None


def _lessons(result: StrategyResult, context: Context, pipeline: Pipeline) -> tuple[str, ...]:
    verdicts = zip(result.drafts, result.verdicts, strict=True)
    judged = [draft for draft, verdict in verdicts if verdict and verdict.reviewer == "model"]
    lessons = pipeline.prompts.lessons_for(judged, context) if judged else ()
    return tuple(each.id for each in lessons)
