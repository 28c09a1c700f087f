"""The files in deploy/, as promtool and a real Prometheus read them."""

import asyncio
import contextlib
import json
import math
import re
import shutil
import subprocess
import time
from pathlib import Path
from string import Template

import aiohttp
import pytest
from aiohttp import web
from ruamel.yaml import YAML

from reviewer_proxy.web.keys import digest_of
from tests.client import LIMIT_RULE, eventually

DEPLOY = Path(__file__).parents[2] / "deploy"
DASHBOARD = json.loads((DEPLOY / "grafana.json").read_text())
PANELS = {each["title"]: each["targets"] for each in DASHBOARD["panels"] if each["type"] != "row"}
VARIABLES = {each["name"]: each for each in DASHBOARD["templating"]["list"]}

RULES = f"""{LIMIT_RULE}
[[rules]]
tool = "wire"
ask_if = "true"
message = "A person approves each wire."

[[contracts]]
tool = "search"
expect = "args.found"
message = "nothing was found"
recover = ["browse"]

[[review.tools]]
tool = "ping"
on_outage = "forward"
"""


def read_yaml(name):
    return YAML(typ="safe", pure=True).load(DEPLOY / name)


ALERTS = {
    rule["alert"]: rule["expr"]
    for group in read_yaml("alerts.yml")["groups"]
    for rule in group["rules"]
}


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not on the PATH")


@needs("promtool")
@pytest.mark.parametrize(
    "command",
    [
        "check config prometheus.yml",
        "check rules --lint-fatal alerts.yml",
        "test rules alerts.test.yml",
    ],
)
def test_promtool_accepts(command):
    run = subprocess.run(["promtool", *command.split()], cwd=DEPLOY, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


def test_every_alert_is_seen_both_firing_and_quiet():
    seen = {
        (check["alertname"], bool(check.get("exp_alerts")))
        for test in read_yaml("alerts.test.yml")["tests"]
        for check in test["alert_rule_test"]
    }
    assert seen == {(name, fires) for name in ALERTS for fires in (True, False)}


def test_panels_use_the_chosen_data_source_and_do_not_overlap():
    panels, taken = DASHBOARD["panels"], set()
    assert len({panel["id"] for panel in panels}) == len(panels)
    assert VARIABLES["datasource"]["type"] == "datasource"
    for panel in panels:
        assert panel["type"] == "row" or panel["datasource"]["uid"] == "${datasource}"
        x, y, w, h = (panel["gridPos"][key] for key in "xywh")
        cells = {(x + across, y + down) for across in range(w) for down in range(h)}
        assert x + w <= 24 and taken.isdisjoint(cells), panel["title"]
        taken |= cells


def key(name, role, tenant="default"):
    """Each key is its own name."""
    return f'[keys.{name}]\nrole = "{role}"\ntenant = "{tenant}"\nsha256 = "{digest_of(name)}"\n'


def bearer(name):
    return {"Authorization": f"Bearer {name}"}


class Prometheus:
    def __init__(self, http, targets):
        self._http, self._targets = http, targets

    async def get(self, path, **parameters):
        async with self._http.get(f"/api/v1/{path}", params=parameters) as response:
            body = await response.json()
        assert body["status"] == "success" and "warnings" not in body, (parameters, body)
        return body["data"]

    async def query(self, expression):
        found = (await self.get("query", query=expression))["result"]
        return [(each["metric"], float(each["value"][1])) for each in found]

    async def scraped(self):
        """Waits until every replica has been scraped again."""
        since = time.time()

        async def is_fresh():
            fresh = await self.query(f"up == 1 and timestamp(up) > {since}")
            return len(fresh) == self._targets

        await eventually(is_fresh)

    async def panel(self, title, **chosen):
        """Each value by its legend."""
        shown = {}
        for target in PANELS[title]:
            found = await self.query(filled(target["expr"], **chosen))
            shown |= {legend(target, labels): value for labels, value in found}
        return shown

    async def options(self, variable, **chosen):
        query = filled(VARIABLES[variable]["query"], **chosen)
        selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", query).groups()
        return await self.get(f"label/{label}/values", **{"match[]": selector})

    async def firing(self):
        alerts = (await self.get("alerts"))["alerts"]
        return {each["labels"]["alertname"] for each in alerts if each["state"] == "firing"}


def filled(query, **chosen):
    """As Grafana fills in a dashboard's variables."""
    usual = {"job": "reviewer-proxy", "tenant": VARIABLES["tenant"]["allValue"], "source": "human"}
    return Template(query).substitute(usual | chosen, __rate_interval="1m")


def legend(target, labels):
    return re.sub(
        r"{{(\w+)}}", lambda name: labels.get(name[1], ""), target["legendFormat"]
    ).strip()


@contextlib.asynccontextmanager
async def prometheus_for(jobs, folder):
    """Runs the shipped config, but faster, with a key, and on these proxies alone."""
    (folder / "key").write_text("scraper")
    config = read_yaml("prometheus.yml")
    [shipped] = config["scrape_configs"]
    assert shipped["job_name"] in jobs
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(DEPLOY / name) for name in config["rule_files"]]
    config["scrape_configs"] = [
        shipped
        | {
            "job_name": job,
            "static_configs": [{"targets": [p.admin_url.removeprefix("http://") for p in proxies]}],
            "authorization": {"credentials_file": str(folder / "key")},
        }
        for job, proxies in jobs.items()
    ]
    (folder / "prometheus.yml").write_text(json.dumps(config))
    log = folder / "prometheus.log"
    with log.open("w") as errors:
        process = await asyncio.create_subprocess_exec(
            "prometheus",
            f"--config.file={folder}/prometheus.yml",
            f"--storage.tsdb.path={folder}/series",
            "--web.listen-address=127.0.0.1:0",
            stderr=errors,
        )

    async def address():
        text = log.read_text()
        assert process.returncode is None, text
        return "Server is ready" in text and re.search(r'"Listening on".* address=(\S+)', text)

    try:
        async with aiohttp.ClientSession(f"http://{(await eventually(address))[1]}") as http:
            yield Prometheus(http, sum(map(len, jobs.values())))
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


async def call(proxy, name, session=None, agent="agent", **arguments):
    return await proxy.send("POST", f"/tools/shop/{name}", session, bearer(agent), json=arguments)


async def play_turn(proxy, session, *attempts, agent="agent", admin="admin"):
    """Each attempt is an amount, which the rule rejects above 500, and its label."""
    for amount, correct in attempts:
        reply = await call(proxy, "refund", session, agent, amount=amount)
        label = {"review_id": reply.id, "correct": correct}
        done = await proxy.send("POST", "/v1/labels", None, bearer(admin), True, json=label)
        assert done.status == 200


async def play_everyday_calls(proxy, session):
    """A receipt and a recovery, a failure and its repeat, a denial, and a caller with no key."""
    replies = [
        await call(proxy, "search", session, found=False),
        await call(proxy, "browse", session),
        await call(proxy, "lost", session),
        await call(proxy, "lost", session),
        await call(proxy, "refund", amount=900),
        await call(proxy, "browse", agent="stranger"),
    ]
    assert [reply.status for reply in replies] == [200, 200, 404, 422, 403, 401]


@needs("prometheus")
async def test_a_real_prometheus_shows_what_the_proxies_did(start, backend, model, tmp_path):
    """Two replicas with one tenant, and under another job a proxy with two tenants."""
    statuses = {"/lost": 404, "/crash": 500}
    backend.reply = lambda sent: web.json_response({}, status=statuses.get(sent.target, 200))
    config = RULES + model.settings() + key("scraper", "metrics")
    config += key("agent", "agent") + key("admin", "admin")
    replicas = first, second = [await start(config), await start(config)]
    shared = await start(config + key("bot", "agent", "acme") + key("boss", "admin", "acme"))
    jobs = {"reviewer-proxy": replicas, "tenants": [shared]}
    assert (await first.send("GET", "/metrics", admin=True)).status == 401

    async with prometheus_for(jobs, tmp_path) as prometheus:
        await play_turn(first, "fixed", (900, False), (5, True))
        await play_turn(second, "fixed again", (900, False), (5, True))
        await play_turn(first, "missed", (5, False))
        await play_turn(second, "stopped", (900, False))
        await play_turn(first, "broken", (900, True), (5, False))
        await play_turn(second, "blocked", (900, True))
        for replica in replicas * 4:
            await play_turn(replica, None, (5, True))
        await play_turn(shared, None, (900, True), agent="bot", admin="boss")
        for number, replica in enumerate(replicas):
            await play_everyday_calls(replica, f"early {number}")
        held = asyncio.create_task(call(first, "wire"))
        await prometheus.scraped()
        assert await prometheus.firing() == set()

        for number, replica in enumerate(replicas):
            await play_everyday_calls(replica, f"late {number}")
        assert (await call(second, "crash")).status == 500
        model.reply = lambda _: web.Response(status=500)
        for replica in replicas:
            assert (await call(replica, "ping")).status == 200
        await prometheus.scraped()

        await check_every_query(prometheus)
        await check_the_main_panels(prometheus)
        await check_the_tenants(prometheus)

        async def first_events_fire():
            expected = {"ReviewerProxyForwardedUnreviewed", "ReviewerProxyUnknownOutcomes"}
            return await prometheus.firing() == expected

        await eventually(first_events_fire)
        [hold] = (await first.send("GET", "/v1/holds", None, bearer("admin"), True)).json
        path = f"/v1/holds/{hold['review_id']}"
        await first.send("POST", path, None, bearer("admin"), True, json={"approve": True})
        assert (await held).status == 200
        await prometheus.scraped()
        assert await prometheus.panel("Held calls") == {"held": 0}


@needs("prometheus")
@pytest.mark.both_stores
async def test_a_reviewer_that_gets_worse_this_week_sets_off_alerts(start, monkeypatch, tmp_path):
    config = LIMIT_RULE + key("scraper", "metrics") + key("agent", "agent") + key("admin", "admin")
    proxy, now, now_ns = await start(config), time.time, time.time_ns
    long_ago = [(5, True)] * 150 + [(900, False)] * 30
    this_week = [(5, True)] * 42 + [(900, True)] * 8 + [(5, False)] * 10
    for days, turns in ((30, long_ago), (3, this_week), (0, [(5, True)])):
        with monkeypatch.context() as past:
            past.setattr(time, "time", lambda back=days * 86400: now() - back)
            past.setattr(time, "time_ns", lambda back=days * 86400: now_ns() - back * 10**9)
            for turn in turns:
                await play_turn(proxy, f"alone {now_ns()}", turn)

    async with prometheus_for({"reviewer-proxy": [proxy]}, tmp_path) as prometheus:

        async def alerts():
            found = (await prometheus.get("alerts"))["alerts"]
            return {(each["labels"]["alertname"], each["labels"].get("window")) for each in found}

        async def are_due():
            """They are pending: promtool's tests wait out the half hour until they fire."""
            names = ("ReviewerProxyHarmful", "ReviewerProxyGotWorse")
            return await alerts() == {(name, "week") for name in names}

        await eventually(are_due)
        assert (await prometheus.panel("Harmfulness"))["harmfulness"] == 8 / 201
        recent = await prometheus.panel("Recent help and harm")
        assert (recent["harmfulness, last week"], recent["harmfulness, last day"]) == (8 / 51, 0)
        assert "helpfulness, last day" not in recent


async def check_every_query(prometheus):
    emitted = set(await prometheus.get("label/__name__/values"))
    targets = [target for panel in PANELS.values() for target in panel]
    for expression in [*ALERTS.values(), *(filled(target["expr"]) for target in targets)]:
        await prometheus.query(expression)
        named = set(re.findall(r"\breviewer_proxy_\w+|\bup\b", expression))
        assert named and named <= emitted, expression
        # A misspelt label or value would be no error, only silence.
        for selector in re.findall(r"\w+{[^}]*}", expression):
            assert await prometheus.query(selector), selector
    for target in targets:
        found = await prometheus.query(filled(target["expr"]))
        assert found and not any(math.isnan(value) for _, value in found), target
        wanted = set(re.findall(r"{{(\w+)}}", target["legendFormat"])) - {"tenant"}
        assert all(labels.keys() == wanted for labels, _ in found), target


async def check_the_main_panels(prometheus):
    panel = prometheus.panel
    assert await panel("Benefit-risk ratio") == {"ratio": 2.5}
    assert await panel("Net change per 100 turns") == {"net change": 0}
    helped = {"helpfulness": 0.5, "low": 0.150, "high": 0.850}
    assert await panel("Helpfulness") == pytest.approx(helped, abs=0.001)
    harmed = {"harmfulness": 0.2, "low": 0.057, "high": 0.510}
    assert await panel("Harmfulness") == pytest.approx(harmed, abs=0.001)
    counts = {"fixed": 2, "missed": 1, "stopped": 1, "kept": 8, "broken": 1, "blocked": 1}
    assert await panel("Labelled turns") == {f"{c} (enforce)": n for c, n in counts.items()}
    assert await panel("Benefit-risk ratio", source="judge") == {}

    assert await panel("Replicas") == {"up": 2, "known": 2}
    assert await panel("Store") == {"store": 1}
    assert await panel("Held calls") == {"held": 1}
    rare = {"unreviewed: ping": 2, "unknown: shop": 1}
    assert await panel("Unreviewed calls and unknown outcomes") == rare
    decisions = await panel("Decisions")
    assert decisions["approve (enforce)"] > decisions["deny (enforce)"] > 0


async def check_the_tenants(prometheus):
    panel, net = prometheus.panel, "Net change per 100 turns"
    assert await prometheus.options("job") == ["reviewer-proxy", "tenants"]
    assert await prometheus.options("tenant") == ["default"]
    assert await prometheus.options("tenant", job="tenants") == ["acme", "default"]
    # A lone tenant's gauges do not name it, yet must show when it is chosen.
    assert await panel("Benefit-risk ratio", tenant="default") == {"ratio": 2.5}
    assert await panel(net, job="tenants") == {"net change acme": -100, "net change default": 0}
    assert await panel(net, job="tenants", tenant="acme") == {"net change acme": -100}
    assert (await panel("Decisions", job="tenants", tenant="acme")).keys() == {"deny (enforce)"}
    assert await panel("Decisions", job="tenants", tenant="default") == {}
