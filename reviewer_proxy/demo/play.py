"""Starts the shop and the proxy, plays the script over HTTP, and shows what happened."""

import tempfile
from pathlib import Path
from urllib.parse import quote

import aiohttp
from prometheus_client.parser import text_string_to_metric_families
from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from reviewer_proxy import app
from reviewer_proxy.config.load import load_config
from reviewer_proxy.config.model import Backend, Config, ReviewerModel, Server, Store
from reviewer_proxy.demo.script import SCENES, Move
from reviewer_proxy.demo.shop import Shop
from reviewer_proxy.doors.server import listen
from reviewer_proxy.upstream.backends import REVIEW_ID_HEADER, SESSION_HEADER

_HERE = Path(__file__).parent
_COLOURS = {"approve": "green", "revise": "yellow", "deny": "red", "unavailable": "magenta"}
_FIGURES = ("turns", "helpfulness", "harmfulness", "benefit_risk_ratio", "net_change_per_100_turns")


async def play(reviewer: ReviewerModel | None) -> None:
    console, shop = Console(highlight=False, markup=False), Shop()
    console.print("The agent is scripted. The backend, the proxy and the verdicts are real.")
    if reviewer:
        console.print(f"Reviewing with the checks, three rules and the model {reviewer.model}.")
    else:
        console.print("Reviewing with the checks and three rules. Pass --config to add a model.")

    with tempfile.TemporaryDirectory() as folder:
        async with (
            listen(shop.routes(), "127.0.0.1", 0, 2**16) as shop_url,
            app.running(_config(shop_url, folder, reviewer)) as proxy,
            aiohttp.ClientSession() as client,
        ):
            for number, (request, moves) in enumerate(SCENES.items()):
                console.print(f"\nCustomer: {request}", style="bold")
                session = f"customer-{number}"
                conversation = {"messages": [{"role": "user", "content": request}]}
                await client.put(f"{proxy.agents}/v1/sessions/{session}", json=conversation)
                for move in moves:
                    await _make(move, session, proxy, client, console)

            console.print("\nWhat the backend ran", style="bold")
            console.print(Padding("\n".join(shop.ran) or "nothing", (0, 2), expand=False))
            console.print("\nFrom /metrics, with the script's own labels", style="bold")
            async with client.get(f"{proxy.admin}/metrics") as response:
                _show_figures(await response.text(), console)
    console.print("\nThese figures show the arithmetic. They do not measure a reviewer.")


def _config(shop_url: str, folder: str, reviewer: ReviewerModel | None) -> Config:
    return load_config(_HERE / "rules.toml").model_copy(
        update={
            "server": Server(port=0, admin_port=0),
            "store": Store(url=f"sqlite:///{folder}/demo.db"),
            "tools": {"shop": Backend(url=shop_url, openapi=str(_HERE / "shop.yaml"))},
            "reviewer": reviewer,
        }
    )


async def _make(
    move: Move, session: str, proxy: app.Addresses, client: aiohttp.ClientSession, console: Console
) -> None:
    if move.amount is None:
        method, path, body = "GET", f"/orders/{quote(move.order_id)}", None
        shown = f"get_order({move.order_id})"
    else:
        method, path, body = "POST", "/refund", {"order_id": move.order_id, "amount": move.amount}
        shown = f"refund({move.order_id}, {move.amount!r})"
    url, headers = f"{proxy.agents}/tools/shop{path}", {SESSION_HEADER: session}
    async with client.request(method, url, json=body, headers=headers) as response:
        review_id = response.headers[REVIEW_ID_HEADER]

    label = {"review_id": review_id, "correct": move.right, "source": "dataset"}
    await client.post(f"{proxy.admin}/v1/labels", json=label, raise_for_status=True)
    async with client.get(f"{proxy.admin}/v1/reviews/{review_id}") as stored:
        record = await stored.json()
    decision = record["decision"]
    verdict = (f"{decision:<8}", _COLOURS[decision])
    console.print(Text.assemble("  ", verdict, f" {shown}: {move.story}"))
    if record["feedback"]:
        said = f"{response.status} from {record['reviewer']}: {record['feedback']}"
        console.print(Padding(said, (0, 0, 0, 11), style="dim", expand=False))


def _show_figures(exposition: str, console: Console) -> None:
    for family in text_string_to_metric_families(exposition):
        for sample in family.samples:
            is_figure = sample.name.removeprefix("reviewer_proxy_") in _FIGURES
            if is_figure and sample.labels["source"] == "dataset":
                outcome = sample.labels.get("outcome", "")
                console.print(f"  {f'{sample.name} {outcome}':<42}{sample.value:>6.3g}")
