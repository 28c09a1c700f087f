"""`learn scorer` and `learn contracts`, as proposers of bundles."""

from collections import defaultdict

from reviewer_proxy.core.learning import Learned
from reviewer_proxy.evaluate.cases import Case, Trace
from reviewer_proxy.evaluate.corpus import Best, shuffled
from reviewer_proxy.learn.context import LearnerContext
from reviewer_proxy.learn.contracts import key_of, mine
from reviewer_proxy.prompting.bundle import CONTRACTS, SCORER
from reviewer_proxy.prompting.memories import as_json
from reviewer_proxy.receipts.contracts import parse_mined

# These cost no request, so the gate can afford many more than for a model.
_SCORER_TURNS, _MOST_SAMPLES = 2000, 20_000


async def learn_contracts(ctx: LearnerContext) -> None:
    users: dict[str, set[str]] = defaultdict(set)

    def noted(trace: Trace) -> Trace:
        for step in trace.steps:
            users[key_of(trace, step)].add(trace.owner)
        return trace

    if not (mined := mine(map(noted, ctx.traces()))):
        return ctx.say("contracts: too few traces; a tool needs results from four users.")
    ctx.say(f"Mined contracts for {', '.join(mined)}.")
    kept = parse_mined(ctx.current.bundle.files.get(CONTRACTS, "{}"), CONTRACTS)
    owners = {owner for tool in mined for owner in users[tool]}
    if learned := ctx.current.bundle.learned.get(CONTRACTS):
        owners |= ctx.gate.repository.owners(learned)
    changes = {CONTRACTS: Learned(as_json(kept | mined), owners)}
    await ctx.propose("contracts", changes, ctx.trial_of_contracts())
    return None


async def learn_scorer(ctx: LearnerContext) -> None:
    """The learning's config must have the scorer on, and no reviewer model."""
    from reviewer_proxy.learn.scorer import FEWEST_DRAFTS, sample_of, train
    from reviewer_proxy.reviewers.scorer.encoder import Encoder
    from reviewer_proxy.reviewers.scorer.weights import Weights

    current = Weights.parse(ctx.current.bundle.files[SCORER], SCORER)
    encode = Encoder(ctx.config.scorer.encoder or current.encoder)
    drawn = Best[Case](_MOST_SAMPLES)
    for case in (case for trace in ctx.traces() for case in trace.cases):
        drawn.offer(case.id, (shuffled(case.id),), case)
    found = await ctx.each(
        drawn.items(), lambda case: sample_of(case, ctx.current, encode), "Reading drafts"
    )
    samples = list(filter(None, found))
    weights, validations = train(samples, current)
    if not validations:
        usable = sum(bool(parts) for sample in samples for parts in sample.parts)
        return ctx.say(
            f"scorer: too few labels. It takes {FEWEST_DRAFTS} drafts from five groups, each with "
            f"its conversation and its tools' descriptions, and there are {usable} to learn from."
        )
    for each in validations:
        ctx.say(
            f"{each.stage} turns, cross-validated: above risk {each.max_risk:g} it catches "
            f"{each.caught} of {each.wrong} wrong drafts that the checks pass, and blocks "
            f"{each.blocked} of {each.right} right ones."
        )
    owners = {each.case.user or each.case.session or each.case.group for each in samples}
    changes = {SCORER: Learned(weights.as_text() + "\n", owners)}
    await ctx.propose("scorer", changes, ctx.trial_of_scorer(_SCORER_TURNS))
    return None
