"""All that an operator can do. The API and the console both come here."""

import tempfile
from typing import IO

import msgspec
import sqlalchemy as sa

from reviewer_proxy.admin import shapes
from reviewer_proxy.admin.operations import GUEST, Operator, operation
from reviewer_proxy.admin.queries import agreement, bundles, judgements, queue, sampling
from reviewer_proxy.admin.queries.exports import Dataset, export
from reviewer_proxy.admin.queries.overview import Overview, Scope, overview
from reviewer_proxy.admin.queries.search import Search, SearchResults, search
from reviewer_proxy.admin.queries.timeline import Timeline, TimelineMessage, timeline_of
from reviewer_proxy.admin.shapes import Json
from reviewer_proxy.core.annotation import Annotation, Item
from reviewer_proxy.core.approvals import ApprovalRequest, AuditEntry
from reviewer_proxy.core.errors import BadInput, Conflict, NotFound
from reviewer_proxy.core.record import Label
from reviewer_proxy.engine.engine import Engine
from reviewer_proxy.prompting.memories import as_files
from reviewer_proxy.store import approvals, chunks, decisions, tables
from reviewer_proxy.store.activity import Counted
from reviewer_proxy.store.erasure import Erased, erase
from reviewer_proxy.store.reading import Record, record_of
from reviewer_proxy.store.records import Store

FOLLOWING = 30


class AdminService(msgspec.Struct, frozen=True):
    operator: Operator
    engine: Engine

    @property
    def store(self) -> Store:
        return self.engine.store

    @operation("GET /v1/overview", "inspect")
    async def overview(self, given: Scope) -> Overview:
        """The metrics, the plots and the table of tools."""
        return await self.store.transact(overview, given)

    @operation("GET /v1/reviews", "inspect")
    async def search(self, given: Search) -> SearchResults:
        """Finds reviews, newest first."""
        return await self.store.transact(search, given)

    @operation("GET /v1/reviews/{review_id}", "inspect")
    async def record(self, review_id: str) -> Json:
        """A review's drafts, verdicts, results, labels, conversation and tools."""
        record = await self.store.transact(record_of, review_id)
        fields = shapes.record_json(record)
        for name, key in (("messages", record.messages), ("tools", record.tools)):
            text = await self.store.transact(chunks.join, key)
            fields[name] = text and msgspec.Raw(text)
        found = await self.store.transact(judgements.requests_of, record.review)
        requests = [each for some in found.values() for each in some]
        return fields | {
            "hold": next((each for each in requests if each.question), None),
            "allowances": [each for each in requests if not each.question],
        }

    @operation("GET /v1/reviews/{review_id}/timeline", "inspect")
    async def timeline(self, review_id: str) -> list[Json]:
        """The messages and reviews of its session, with what changed from draft to draft."""
        timeline = await self.store.transact(timeline_of, review_id, FOLLOWING)

        def fields(entry: TimelineMessage | Record) -> Json:
            if isinstance(entry, TimelineMessage):
                return msgspec.structs.asdict(entry)
            changes = [timeline.changes(entry.review, n) for n in range(len(entry.review.drafts))]
            return shapes.record_json(entry) | {"changes": changes}

        return list(map(fields, timeline.entries()))

    @operation("POST /v1/labels", "inspect")
    async def label(self, given: shapes.NewLabel) -> Label:
        """Says whether a draft was right."""
        review = (await self.store.transact(record_of, given.review_id)).review
        candidate, author = judgements.candidate_of(review, given.candidate), self.operator.name
        label = Label(review.id, candidate, given.source, given.correct, 1, given.note, author)
        return await self.store.transact(judgements.put_label, label, given.weight)

    @operation("POST /v1/reviews/{review_id}/link", "inspect")
    async def link(self, review_id: str, given: shapes.NewLink) -> shapes.NewLink:
        """Says which rejection a call retries, or that it retries none. Only the metrics change."""
        asked = review_id, given.retry_of, self.operator.name
        before, after = await self.store.transact(judgements.link, *asked)
        for review, times in ((before, -1), (after, 1)):
            self.store.sums.count(Counted.of(review, review.tool), times)
        return shapes.NewLink(after.retry_of)

    @operation("POST /v1/outcomes", "inspect")
    async def outcome(self, given: shapes.NewOutcome) -> shapes.NewOutcome:
        """Says how a session ended."""
        if given.passed is None and not given.feedback:
            raise BadInput("an outcome needs `passed`, `feedback` or both")
        any_review = sa.select(tables.reviews.c.id).filter_by(session=given.session).limit(1)
        if not await self.store.transact(lambda connection: connection.scalar(any_review)):
            raise NotFound("There is no review in that session.")
        self.store.add_outcome(given.session, given.user, given.passed, given.feedback)
        await self.store.sync()
        return given

    @operation("GET /v1/holds", "inspect")
    async def holds(self) -> list[ApprovalRequest]:
        """The calls that wait for a person, the most urgent first."""
        return await self.store.transact(approvals.waiting)

    @operation("POST /v1/holds/{review_id}", "decide")
    async def answer_hold(self, review_id: str, given: shapes.HoldAnswer) -> ApprovalRequest:
        """Approves or denies a held call. An agent that has hung up hears at its next retry."""
        seconds = self.engine.approvals.settings.allow_seconds
        answer = given.approve, self.operator.name, given.note, seconds
        return self._answered(await self.store.transact(judgements.answer_hold, review_id, *answer))

    @operation("POST /v1/reviews/{review_id}/allow", "decide")
    async def allow(self, review_id: str, given: shapes.NewAllowance) -> ApprovalRequest:
        """Lets a blocked call through once, if its agent sends it again in time."""
        seconds = given.seconds or self.engine.approvals.settings.allow_seconds
        terms = given.candidate, seconds, self.operator.name, given.seen
        return self._answered(await self.store.transact(judgements.allow, review_id, *terms))

    @operation("POST /v1/reviews/{review_id}/revoke", "decide")
    async def revoke(self, review_id: str) -> ApprovalRequest:
        """Takes back an approval that no call has used yet."""
        return await self.store.transact(judgements.revoke, review_id, self.operator.name)

    @operation("GET /v1/audit", "inspect")
    async def audit(self, given: shapes.Paging) -> list[AuditEntry]:
        """Who decided what, newest first."""
        return await self.store.transact(decisions.audit_entries, given.before, given.limit)

    @operation("GET /v1/queue", "annotate")
    async def progress(self) -> agreement.Progress:
        """How far annotation has got, and how well people and the judge agree."""
        return await self.store.transact(agreement.progress)

    @operation("POST /v1/queue/draws", "inspect")
    async def draw(self, given: sampling.Draw) -> sampling.Drawn:
        """Queues a stratified sample of the traces since the last draw."""
        return await self.store.transact(sampling.draw, given)

    @operation("GET /v1/queue/next", "annotate")
    async def next_trace(self) -> shapes.Next:
        """The trace that this annotator should take next."""
        return shapes.Next(await self.store.transact(queue.next_for, self._annotator()))

    @operation("GET /v1/queue/traces", "inspect")
    async def traces(self, given: shapes.ItemFilter) -> list[Item]:
        """The queued traces in one state."""
        which = tables.items.c.state == given.state
        return await self.store.transact(queue.items_where, which, given.limit)

    @operation("POST /v1/queue/traces", "inspect")
    async def add_trace(self, given: shapes.NewItem) -> Item:
        """Queues a review's session, with a weight of 1."""
        return await self.store.transact(queue.add_by_choice, given.review_id, given.passes)

    @operation("GET /v1/queue/traces/{review_id}", "annotate")
    async def trace(self, review_id: str) -> Json:
        """A queued trace's `timeline` and `steps`, with no verdicts or labels."""
        timeline = await self.queued_timeline(review_id)
        entries = [
            e if isinstance(e, TimelineMessage) else shapes.blind_json(e)
            for e in timeline.entries()
        ]
        steps = [{"review_id": review.id, "candidate": n} for review, n in timeline.steps]
        return {"timeline": entries, "steps": steps}

    @operation("POST /v1/queue/traces/{review_id}/passes", "annotate")
    async def annotate(self, review_id: str, given: Annotation) -> shapes.Next:
        """Adds this annotator's blind pass, and names their next trace."""
        await self.store.transact(queue.add_pass, review_id, self._annotator(), given)
        return await self.next_trace()

    @operation("GET /v1/queue/traces/{review_id}/passes", "inspect")
    async def passes(self, review_id: str) -> shapes.Passes:
        """A trace's passes, once they are all in."""
        item = await self.store.transact(queue.item_of, review_id)
        if item.state == "open":
            raise Conflict("The passes stay hidden until they are all in.")
        return shapes.Passes(item, await self.store.transact(queue.passes_of, review_id))

    @operation("POST /v1/queue/traces/{review_id}/adjudication", "inspect")
    async def adjudicate(self, review_id: str, given: Annotation) -> Item:
        """Settles a trace whose passes differ, or corrects a settled one."""
        item = await self.store.transact(queue.adjudicate, review_id, self.operator.name, given)
        await self._note("adjudicated", review_id)
        return item

    @operation("POST /v1/queue/traces/{review_id}/gold", "inspect")
    async def set_gold(self, review_id: str, given: shapes.Gold) -> Item:
        """Makes a settled trace a standard that annotators are tried against, or not."""
        return await self.store.transact(queue.set_gold, review_id, given.gold)

    @operation("GET /v1/exports/{dataset}", "inspect")
    async def export(self, dataset: Dataset, given: shapes.ExportFilter) -> IO[bytes]:
        """A dataset, as JSON Lines."""

        def write(connection: sa.Connection) -> IO[bytes]:
            file = tempfile.TemporaryFile()  # noqa: SIM115 - the response closes it.
            lines = export(connection, dataset, self.engine.runtime.toolsets)
            file.writelines(line for split, line in lines if given.split in (None, split))
            file.seek(0)
            return file

        await self._note("exported", dataset)
        return await self.store.transact(write)

    @operation("GET /v1/bundles", "inspect")
    async def list_bundles(self) -> bundles.Listing:
        """Each attempt at the gate, and the active version."""
        return await self.store.in_thread(bundles.listing, self.store.engine)

    @operation("GET /v1/bundles/{version}", "inspect")
    async def bundle(self, version: str) -> bundles.Description:
        """A bundle's memories, skills, diff and metrics. A version may be `current` or `latest`."""
        return await self.store.in_thread(bundles.describe, self.store.engine, version)

    @operation("POST /v1/bundles/{version}/promote", "decide")
    async def promote(self, version: str, given: shapes.Promotion) -> bundles.Moved:
        """Activates a bundle."""
        asked = self.store.engine, self.operator.name, version
        return await self._refreshed(
            await self.store.in_thread(bundles.promote, *asked, force=given.force)
        )

    @operation("POST /v1/rollback", "decide")
    async def roll_back(self, given: shapes.Rollback) -> bundles.Moved:
        """Undoes the last promotion."""
        asked = self.store.engine, self.operator.name
        return await self._refreshed(
            await self.store.in_thread(bundles.roll_back, *asked, active=given.active)
        )

    @operation("POST /v1/memories/{memory_id}/retire", "decide")
    async def retire(self, memory_id: str) -> bundles.Moved:
        """Activates a copy of the active bundle without this memory."""
        asked = self.store.engine, self.operator.name, memory_id
        return await self._refreshed(await self.store.in_thread(bundles.retire, *asked))

    @operation("GET /v1/wiki", "inspect")
    async def wiki(self) -> dict[str, str]:
        """The wiki's pages, as Markdown."""
        return as_files(await self.store.in_thread(self.store.repository.wiki))

    @operation("DELETE /v1/users/{user}", "decide")
    async def erase(self, user: str) -> Erased:
        """Deletes a user's records, and whatever was learned from them alone."""
        store = self.store
        await store.sync()
        erased = await store.in_thread(
            erase, store.engine, store.settings.answers, user, self.operator.name
        )
        await self.engine.refresh()
        return erased

    async def queued_timeline(self, review_id: str) -> Timeline:
        """An annotator sees no trace but those in the queue."""
        self.operator.need("annotate")
        await self.store.transact(queue.item_of, review_id)
        return await self.store.transact(timeline_of, review_id)

    def _answered(self, request: ApprovalRequest) -> ApprovalRequest:
        if request.state == "approved":
            self.store.expect_approvals(request.until)
        self.engine.approvals.answered(request.id)
        return request

    def _annotator(self) -> str:
        if self.operator.name == GUEST:
            raise BadInput("passes are told apart by name: sign in, or send X-Reviewer-Name")
        return self.operator.name

    async def _note(self, action: str, subject: str) -> None:
        await self.store.transact(decisions.add_audit_entry, self.operator.name, action, subject)

    async def _refreshed(self, moved: bundles.Moved) -> bundles.Moved:
        await self.engine.refresh()
        return moved
