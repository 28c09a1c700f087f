"""Starts the shop and the proxy, plays the script over HTTP, and shows what happened."""

import asyncio
import contextlib
import itertools
import signal
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path

import aiohttp
from prometheus_client.parser import text_string_to_metric_families
from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from reviewer_proxy.config.load import load_config
from reviewer_proxy.config.settings import (
    BackendConfig,
    Config,
    ReviewerLlmConfig,
    ServerConfig,
    StoreConfig,
)
from reviewer_proxy.core.errors import SetupError
from reviewer_proxy.demo.script import HELD, PLAIN, SCENES, Agent, Move, Shop
from reviewer_proxy.server.app import Sockets, running
from reviewer_proxy.server.listener import listen

CUSTOMERS = 48

#: By review: who made the call, and what it was.
Made = dict[str, tuple[Agent, Move]]
#: Learns what it can from a store.
Learn = Callable[[Config], Awaitable[None]]

_HERE = Path(__file__).parent
_COLOURS = {"approve": "green", "revise": "yellow", "deny": "red", "unavailable": "magenta"}
_METRICS = ("turns", "helpfulness", "harmfulness", "benefit_risk_ratio", "net_change_per_100_turns")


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
        for entry in await first.admin("/v1/audit"):
            if entry["action"] == "allowed" and entry["subject"] in made:
                agent, move = made.pop(entry["subject"])
                await agent.make(move)


async def play(reviewer: ReviewerLlmConfig | None, then_serve: Learn | None) -> None:
    console, shop = Console(highlight=False, markup=False), Shop()
    console.print("The agent is scripted. The backend, the proxy and the verdicts are real.")
    if reviewer:
        console.print(f"Reviewing with the checks, four rules and the model {reviewer.model}.")
    else:
        console.print("Reviewing with the checks and four rules. Pass --config to add a model.")

    async with contextlib.AsyncExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        config = _config(await stack.enter_async_context(listen(shop.routes())), folder, reviewer)
        proxy = await stack.enter_async_context(
            running(config, _usual_ports() if then_serve else None)
        )
        client = await stack.enter_async_context(
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout())
        )
        for customer, (request, moves) in enumerate(SCENES.items()):
            console.print(f"\nCustomer: {request}", style="bold")
            await (agent := Agent(proxy, client, customer)).hear(request)
            for move in moves:
                await _show_move(agent, move, console)

        console.print("\nWhat the backend ran", style="bold")
        console.print(Padding("\n".join(shop.ran) or "nothing", (0, 2), expand=False))
        made = await _fill(agent, then_serve, console) if then_serve else None
        console.print("\nFrom /metrics, with the script's own labels", style="bold")
        async with client.get(f"{proxy.admin}/metrics") as response:
            _show_metrics(await response.text(), console)
        console.print("\nThese metrics show the arithmetic. They do not measure a reviewer.\n")
        if made:
            await _serve(agent, made, console)
        else:
            console.print("To see all this in the console, run: reviewer-proxy demo --serve")


async def _fill(agent: Agent, learn: Learn, console: Console) -> Made:
    proxy = agent.proxy
    console.print(f"\nPlaying {CUSTOMERS} more customers, for the console", style="bold")
    await proxy.configure(proxy.config.without_models())  # The filling is not worth paying for.
    made = await fill(agent)
    await learn(proxy.config)
    return made


async def _serve(agent: Agent, made: Made, console: Console) -> None:
    proxy, stop = agent.proxy, asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with asyncio.TaskGroup() as group:
        loops = [keep_a_call_held(agent), retry_what_is_allowed(agent, made)]
        tasks = [group.create_task(each) for each in loops]
        [tenant] = proxy.tenants.values()
        console.print(f"The console is at {proxy.admin}/console until you press Ctrl-C.")
        link = f"{proxy.admin}/console/sign-in#{tenant.engine.store.secret}"
        console.print(f"To approve and allow calls, sign in: {link}", soft_wrap=True)
        await stop.wait()
        for task in tasks:
            task.cancel()


def _config(shop_url: str, folder: str, reviewer: ReviewerLlmConfig | None) -> Config:
    return load_config(_HERE / "rules.toml").model_copy(
        update={
            "server": ServerConfig(port=0, admin_port=0),
            "store": StoreConfig.in_file(Path(folder, "demo.db")),
            "tools": {"shop": BackendConfig(url=shop_url, openapi=str(_HERE / "shop.yaml"))},
            "reviewer": reviewer,
        }
    )


def _usual_ports() -> Sockets | None:
    with contextlib.suppress(SetupError):
        return Sockets.of(ServerConfig())
    return None


async def _show_move(agent: Agent, move: Move, console: Console) -> None:
    status, review_id = await agent.make(move)
    await agent.label(review_id, move)
    record = await agent.admin(f"/v1/reviews/{review_id}")
    is_look_up = move.amount is None
    shown = (
        f"get_order({move.order_id})" if is_look_up else f"refund({move.order_id}, {move.amount!r})"
    )
    verdict = (f"{record['decision']:<8}", _COLOURS[record["decision"]])
    console.print(Text.assemble("  ", verdict, f" {shown}: {move.story}"))
    if record["feedback"]:
        said = f"{status} from {record['reviewer']}: {record['feedback']}"
        console.print(Padding(said, (0, 0, 0, 11), style="dim", expand=False))


def _show_metrics(exposition: str, console: Console) -> None:
    for family in text_string_to_metric_families(exposition):
        for sample in family.samples:
            is_shown = sample.name.removeprefix("reviewer_proxy_") in _METRICS
            if is_shown and sample.labels["source"] == "dataset":
                outcome = sample.labels.get("outcome", "")
                value = f"{sample.value:.0f}" if outcome else f"{sample.value:.2f}"
                console.print(f"  {f'{sample.name} {outcome}':<42}{value:>6}")
