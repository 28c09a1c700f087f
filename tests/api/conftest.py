import contextlib

import pytest

from reviewer_proxy import Client, Engine
from tests.api.rules import RULES


@pytest.fixture(params=["engine", "client"])
async def connect(request, start, write_config):
    """Gives an engine, or a client of a proxy, with the same config."""
    async with contextlib.AsyncExitStack() as stack:

        async def connect(text=RULES, **sections):
            if request.param == "engine":
                return await stack.enter_async_context(Engine.open(write_config(text, **sections)))
            return await stack.enter_async_context(Client((await start(text, **sections)).url))

        yield connect


@pytest.fixture
async def reviewer(connect):
    return await connect()
