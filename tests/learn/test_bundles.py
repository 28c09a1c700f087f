"""Promoting, retiring and rolling back, in any order and from several places at once."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from reviewer_proxy.admin.queries import bundles
from reviewer_proxy.config.settings import StoreConfig
from reviewer_proxy.core.errors import Conflict, NotFound
from reviewer_proxy.core.learning import GateAttempt, Learned
from reviewer_proxy.prompting.memories import Memory, as_json
from reviewer_proxy.store.bundles import BundleRepository, version_of
from reviewer_proxy.store.database import open_database
from reviewer_proxy.store.erasure import erase

pytestmark = pytest.mark.both_stores

MEMORY = Memory(
    audience="reviewer", when="Always.", do="Check.", risk_cues="", avoid="", recover="", tools=()
)
REMEMBERED = {MEMORY.path: as_json(MEMORY)}


class Operator:
    def __init__(self, engine):
        self.engine, self.repository = engine, BundleRepository(engine)

    @property
    def active(self):
        return self.repository.files(self.repository.active().version)

    def propose(self, changes, owner="someone"):
        files = {name: text for name, text in (self.active | changes).items() if text}
        attempt = GateAttempt(
            version_of(files), self.repository.active().version, "x", 0, "accepted", ""
        )
        self.repository.record(attempt, files, [Learned(t, {owner}) for t in changes.values() if t])
        return attempt.version

    def promote(self, version, force=False):
        return " ".join(bundles.promote(self.engine, "kim", version, force=force).warnings)


@pytest.fixture
def kim(store_url):
    engine = open_database(StoreConfig(url=store_url))
    yield Operator(engine)
    engine.dispose()


def test_proposals_add_up_and_an_earlier_bundle_is_restored_as_it_was(kim):
    a, b, _ = (kim.propose({name: name}) for name in "abc")
    assert kim.promote(a) == ""
    assert f"applied what {b} changed to {a}" in kim.promote(b)
    kim.promote("latest")
    assert list(kim.active) == ["a", "b", "c"]
    assert "undoing later changes to b, c" in kim.promote(a)
    assert list(kim.active) == ["a"]
    kim.promote("shipped")
    assert kim.active == {}
    for names in ("a", "abc", "ab", "a"):
        bundles.roll_back(kim.engine, "kim")
        assert list(kim.active) == list(names)


def test_a_proposal_brings_its_removals_but_not_what_was_rolled_back(kim):
    kim.promote(kim.propose({"a": "1", "b": "2"}))
    kim.promote(bad := kim.propose({"bad": "3"}))
    later = kim.propose({"a": None, "c": "4"})
    bundles.roll_back(kim.engine, "kim")
    kim.promote(later)
    assert kim.active == {"b": "2", "c": "4"}
    kim.promote(bad)
    assert kim.active == {"b": "2", "c": "4", "bad": "3"}


def test_two_changes_to_one_file_need_a_choice(kim):
    first, second = kim.propose({"a": "1", "b": "2"}), kim.propose({"a": "3"})
    kim.promote(first)
    with pytest.raises(Conflict, match=r"have both changed a\. Run its learner again"):
        kim.promote(second)
    assert kim.active == {"a": "1", "b": "2"}
    kim.promote(second, force=True)
    assert kim.active == {"a": "3", "b": "2"}


def test_a_retired_memory_stays_retired(kim):
    twin = kim.propose(REMEMBERED | {"b": "2"})
    kim.promote(kim.propose(REMEMBERED))
    heir = kim.propose({"a": "1"})
    bundles.retire(kim.engine, "kim", MEMORY.id)
    kim.promote(heir)
    assert f"since retired: {MEMORY.path}" in kim.promote(twin)
    assert kim.active == {"a": "1", "b": "2"}
    kim.promote(twin, force=True)
    assert MEMORY.path in kim.active


def test_an_erased_text_neither_returns_nor_takes_another_with_it(kim, tmp_path):
    kim.promote(kim.propose({"a": "old"}))
    theirs = kim.propose({"a": "Ann's"}, owner="ann")
    erase(kim.engine, tmp_path, "ann", "kim")
    assert "since erased: a" in kim.promote(theirs)
    assert kim.active == {"a": "old"}


def test_a_double_click_acts_once(kim, sql):
    def twice(action, *arguments, **options):
        with ThreadPoolExecutor(2) as pool:
            clicks = [pool.submit(action, kim.engine, "kim", *arguments, **options) for _ in "12"]
        return [type(error) for click in clicks if (error := click.exception())]

    for version in (kim.propose({"a": "1"}), kim.propose(REMEMBERED)):
        assert twice(bundles.promote, version, force=False) == []
    assert twice(bundles.retire, MEMORY.id) == []
    assert twice(bundles.retire, "unknown") == [NotFound] * 2
    assert twice(bundles.roll_back, active=kim.repository.active().version) == [Conflict]
    assert kim.active == {"a": "1"} | REMEMBERED
    actions = [action for (action,) in sql("SELECT action FROM audit ORDER BY id")]
    assert actions == ["promoted", "promoted", "retired", "rolled back to"]


def test_no_bundle_changes_without_its_audit_row(kim, sql):
    kim.promote(kim.propose(REMEMBERED))
    proposal = kim.propose({"a": "1"})
    sql("ALTER TABLE audit RENAME COLUMN action TO gone")
    for change in (
        lambda: kim.promote(proposal),
        lambda: bundles.retire(kim.engine, "kim", MEMORY.id),
        lambda: bundles.roll_back(kim.engine, "kim"),
    ):
        with pytest.raises(sa.exc.DBAPIError):
            change()
        assert (kim.active, len(kim.repository.attempts())) == (REMEMBERED, 2)
