"""Fills the console with more of the scripted traffic, and keeps the agent answering to it."""

import asyncio
import itertools

from reviewer_proxy.demo.agent import Agent
from reviewer_proxy.demo.script import HELD, PLAIN, SCENES, Move

CUSTOMERS = 48

#: By review: who made the call, and what it was.
Made = dict[str, tuple[Agent, Move]]


async def fill(first: Agent) -> Made:
    made: Made = {}
    for customer, (request, moves) in zip(
        range(100, 100 + CUSTOMERS), itertools.cycle([*SCENES.items(), PLAIN, PLAIN])
    ):
        agent, passed = first._replace(customer=customer), True
        await agent.hear(request)
        for move in moves:
            status, review_id = await agent.make(move)
            await agent.label(review_id, move)
            made[review_id] = agent, move
            passed = passed and (move.right or status != 200)
        await agent.admin("/v1/outcomes", session=agent.session, passed=passed)
    await first.admin("/v1/queue/draws", size=12)
    return made


async def keep_a_call_held(first: Agent) -> None:
    for customer in itertools.count(1000):
        agent, (request, moves) = first._replace(customer=customer), HELD
        await agent.hear(request)
        for move in moves:
            await agent.make(move)
        await asyncio.sleep(10)


async def retry_what_is_allowed(first: Agent, made: Made) -> None:
    while True:
        await asyncio.sleep(1)
        for deed in await first.admin("/v1/audit"):
            if deed["action"] == "allowed" and deed["subject"] in made:
                agent, move = made.pop(deed["subject"])
                await agent.make(move)
