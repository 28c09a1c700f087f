"""One proposal before the reviewers: its review as opened, as concluded, and in its turn."""

import time

import msgspec
from msgspec.structs import replace

from reviewer_proxy.core.calls import calls_in
from reviewer_proxy.core.conversation import NO_TRANSCRIPT, Conversation
from reviewer_proxy.core.record import Review
from reviewer_proxy.core.reviewer import Context, ToolPolicy
from reviewer_proxy.core.verdict import StrategyResult
from reviewer_proxy.engine.pipeline import Pipeline
from reviewer_proxy.engine.request import ReviewRequest
from reviewer_proxy.prompting.feedback import out_of_rounds
from reviewer_proxy.reviewers.strategies import FixedDrafts
from reviewer_proxy.telemetry import tracing


class Hearing(msgspec.Struct):
    proposal: ReviewRequest
    pipeline: Pipeline
    context: Context
    #: That of the call which sets the mode and the strategy.
    tool_policy: ToolPolicy

    @classmethod
    def of(cls, proposal: ReviewRequest, pipeline: Pipeline) -> "Hearing":
        """It sees the session as that is now."""
        if session := proposal.session:
            conversation = session.conversation(proposal.transcript, proposal.door)
        else:
            conversation = Conversation(proposal.transcript or NO_TRANSCRIPT)
        user, tool_policies = (
            proposal.user or (session.user if session else None),
            pipeline.tool_policies,
        )
        context = tool_policies.context(conversation, proposal.toolset, proposal.backend, user)
        if proposal.approval or proposal.needs_approval:
            context = replace(
                context, approval=proposal.approval, needs_approval=proposal.needs_approval
            )
        each = [context.tool_policy(call) for call in calls_in(proposal.drafts)]
        # A draft is judged whole, so one enforced call puts all of it under enforcement.
        leading = [tool_policy for tool_policy in each if tool_policy.mode == "enforce"] or each
        return cls(proposal, pipeline, context, leading[0] if leading else tool_policies.default)

    def opened(self) -> Review:
        proposal, transcript = self.proposal, self.context.conversation.transcript
        return Review(
            id=proposal.id,
            created_at=time.time(),
            door=proposal.door,
            backend=proposal.backend,
            session=proposal.session.id if proposal.session else None,
            mode=self.tool_policy.mode,
            strategy=proposal.strategy or self.tool_policy.strategy,
            user=self.context.user,
            key=tracing.key_name(),
            trace=tracing.trace_id(),
            bundle=self.pipeline.bundle.version,
            drafts=self.context.with_secrets_marked(proposal.drafts),
            mark=transcript.mark if proposal.session else 0,
            whole=transcript.whole,
            heard=len(transcript.messages),
            receipts=transcript.receipts,
            spends=proposal.spends,
        )

    async def concluded(self, opened: Review) -> Review:
        proposal, context, pipeline = self.proposal, self.context, self.pipeline
        started = time.perf_counter()
        source = proposal.source if opened.mode == "enforce" else None
        supplied = FixedDrafts(opened.drafts, pipeline.strategies.most_candidates)
        ruling = await pipeline.strategies.run(opened.strategy, source or supplied, context)
        drafts = context.with_secrets_marked(ruling.drafts) if source else opened.drafts

        # With a source, the whole turn is this one review. Without, the agent itself retries,
        # which can be seen only where it hears the feedback and has a session.
        session = proposal.session if opened.mode == "enforce" and not source else None
        turn = session.open_turn(opened) if session else None
        round_ = turn.rounds + 1 if turn else 1
        if source and opened.strategy == "progressive":
            round_ = len(drafts)
        verdict = ruling.verdict
        if last_round := bool(session and round_ > pipeline.settings.rounds):
            verdict = out_of_rounds(verdict)
        choice = _choice(ruling, context)
        question = (
            "" if choice is None else pipeline.chain.question(drafts[choice], verdict, context)
        )
        unjudged = (None,) * (len(drafts) - len(ruling.verdicts))
        review = replace(
            opened,
            drafts=drafts,
            retry_of=turn.id if turn else None,
            round=round_,
            last_round=last_round,
            verdict=verdict,
            verdicts=ruling.verdicts + unjudged,
            choice=choice,
            duplicate_of=None if choice is None else _approved_by(opened),
            question=question,
            lessons=_lessons(ruling, context, pipeline),
            seconds=time.perf_counter() - started,
        )
        return replace(review, unchanged=turn.is_unchanged_in(review)) if turn else review

    def with_grants(self, review: Review) -> Review:
        """Adds what a later call needs, to be let through on the strength of this review."""
        session, is_approved = self.proposal.session, review.verdict and review.verdict.approves
        if review.door == "model" and session and is_approved and review.choice is not None:
            draft, is_alternative = review.drafts[review.choice], self.proposal.is_alternative
            grants = session.approvals.grants_for(draft, alternative=is_alternative)
            return replace(review, grants=grants)
        return review


def _choice(ruling: StrategyResult, context: Context) -> int | None:
    """In an outage: the first draft that passed the checks and whose tools all opted in."""
    if ruling.verdict.decision != "unavailable":
        return ruling.choice
    for index, (draft, verdict) in enumerate(zip(ruling.drafts, ruling.verdicts, strict=True)):
        opted_in = {context.tool_policy(call).on_outage for call in draft.calls} == {"forward"}
        if opted_in and verdict and verdict.decision == "unavailable":
            return index
    return None


def _approved_by(review: Review) -> str | None:
    """The model proxy's review, whose approval this one uses up."""
    return review.spends[-1].rpartition(".")[0] if review.spends else None


def _lessons(ruling: StrategyResult, context: Context, pipeline: Pipeline) -> tuple[str, ...]:
    verdicts = zip(ruling.drafts, ruling.verdicts, strict=True)
    judged = [draft for draft, verdict in verdicts if verdict and verdict.reviewer == "model"]
    return (
        tuple(each.id for each in pipeline.prompts.lessons_for(judged, context)) if judged else ()
    )
