"""All that one config sets up for an engine. A reload builds another, and swaps it in."""

import contextlib
import os
from collections.abc import Mapping
from typing import NamedTuple

from reviewer_proxy.clients.backends import open_client
from reviewer_proxy.clients.llm import Budget, open_model
from reviewer_proxy.clients.webhook import Webhook
from reviewer_proxy.config.settings import Config
from reviewer_proxy.core.errors import SetupError
from reviewer_proxy.core.toolset import ToolSet
from reviewer_proxy.engine.judge import Judge
from reviewer_proxy.engine.pipeline import PipelineHolder, open_pipelines
from reviewer_proxy.prompting.bundle import Bundle
from reviewer_proxy.prompting.rendering import PromptRenderer
from reviewer_proxy.store.records import Store
from reviewer_proxy.telemetry.events import Emit


class Runtime(NamedTuple):
    config: Config
    #: Of the backends that have a document.
    toolsets: Mapping[str, ToolSet]
    pipelines: PipelineHolder
    judge: Judge | None
    webhook: Webhook | None


async def load_runtime(
    config: Config,
    toolsets: Mapping[str, ToolSet],
    admin_url: str,
    store: Store,
    emit: Emit,
    budget: Budget,
    stack: contextlib.AsyncExitStack,
) -> Runtime:
    """Raises SetupError, having changed nothing. `stack` closes what it opens."""
    pipelines = await stack.enter_async_context(
        open_pipelines(config, emit, toolsets, budget=budget)
    )
    judge, webhook = None, None
    if config.judge:
        client = await open_model(config.judge, "judge", emit, stack)
        prompts = _judges_prompts(config, pipelines.current.bundle)
        judge = Judge(client, prompts, config.judge.sample, store)
    # Only now, so that the judge keeps to the shipped prompts and measures what is learned.
    await pipelines.refresh(store.repository)
    if url := _webhook_url(config):
        http = await stack.enter_async_context(open_client())
        webhook = Webhook(http, url, store.settings.tenant, config.server.admin_url or admin_url)
    return Runtime(config, toolsets, pipelines, judge, webhook)


def _judges_prompts(config: Config, bundle: Bundle) -> PromptRenderer:
    """A judge that did not know the rules would count each call that they stop as harm."""
    rules = (
        f"Calls to {rule.tool} are not allowed when {rule.condition}. {rule.message or ''}"
        for rule in config.rules
        if not rule.ask_if
    )
    policy = "\n".join([config.review.policy, *rules]).strip()
    return PromptRenderer(bundle, policy, config.review.prompt_chars)


def _webhook_url(config: Config) -> str | None:
    if config.people.webhook_env is None:
        return config.people.webhook
    url = os.environ.get(config.people.webhook_env, "").strip()
    if not url.lower().startswith(("http://", "https://")):
        raise SetupError("the variable that people.webhook_env names must hold an http(s) URL")
    return url
