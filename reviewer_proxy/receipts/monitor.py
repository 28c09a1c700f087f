"""Checks a result against its tool's contracts, and writes the receipt if anything is wrong."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from reviewer_proxy.config.settings import CelSource, ContractConfig
from reviewer_proxy.core import caches
from reviewer_proxy.core.calls import Call, matches
from reviewer_proxy.core.outcome import Outcome, Receipt, sounds_wrong
from reviewer_proxy.core.toolset import Tool, ToolSet
from reviewer_proxy.receipts.contracts import Contract, Mined, Returned, SchemaContract
from reviewer_proxy.receipts.text import failure_receipt, violation_receipt
from reviewer_proxy.reviewers.identifiers import related_reads

_MOST_PROBLEMS = _MOST_TOOLS = 3


class _Terms(NamedTuple):
    """What is written and mined for one tool."""

    #: Each with its source, and the tools that the operator names for when it breaks.
    contracts: list[tuple[str, Contract, Sequence[str]]]
    recover: list[str]
    mined: Mined | None


class Monitor:
    def __init__(self, written: Sequence[ContractConfig], mined: Mapping[str, Mined]) -> None:
        self._written = [(each, _compiled(each)) for each in written]
        self._mined = mined
        self._terms = lru_cache(maxsize=4096)(self._gather)
        caches.CACHE_OWNERS.add(self)
        self.has_contracts = bool(mined) or any(each.expect for each in written)

    def checks(self, backend: str, call: Call, toolset: ToolSet) -> bool:
        """Whether any contract covers this call's result."""
        if self.has_contracts and self._terms(backend, call.name).contracts:
            return True
        tool = toolset.find(call)
        return bool(tool and tool.results)

    def receipt(
        self,
        backend: str,
        call: Call,
        outcome: Outcome,
        toolsets: tuple[ToolSet, ToolSet],
        data: bytes | None = None,
    ) -> Receipt | None:
        """`toolsets` are the one that describes the call, and that of the agent's own tools."""
        toolset, own = toolsets
        if outcome.is_unfinished or 300 <= (outcome.status or 0) < 400:
            return None
        if outcome.state != "ok":
            return failure_receipt(call, outcome, self._recovery(backend, call, outcome, own, ()))
        text = outcome.text
        if text is None or not _has_content(call, outcome):
            return None
        broken: dict[str, str] = {}
        named: list[str] = []
        if sounds_wrong(text) and not _may_hold_errors(toolset.find(call), outcome):
            broken["the result is an error, though the call was reported as a success"] = "content"
        elif self.checks(backend, call, toolset):
            returned = Returned(call, outcome, text.encode() if data is None else data)
            for source, contract, recover in self._contracts(backend, returned, toolset):
                if problems := dict.fromkeys(contract.breaches(returned), source):
                    broken, named = broken | problems, [*named, *recover]
        if not broken:
            return None
        tools = self._recovery(backend, call, outcome, own, named)
        problems_named = list(broken)[:_MOST_PROBLEMS]
        return violation_receipt(call, broken[problems_named[0]], problems_named, tools)

    def _contracts(
        self, backend: str, returned: Returned, toolset: ToolSet
    ) -> list[tuple[str, Contract, Sequence[str]]]:
        contracts = self._terms(backend, returned.call.name).contracts
        tool = toolset.find(returned.call)
        schema = tool.result(returned.outcome.status) if tool else None
        return [("declared", SchemaContract(schema), ()), *contracts] if schema else contracts

    def _recovery(
        self, backend: str, call: Call, outcome: Outcome, own: ToolSet, named: Sequence[str]
    ) -> list[str]:
        terms = self._terms(backend, call.name)
        configured = list(named or terms.recover)
        if not own.tools:
            return configured[:_MOST_TOOLS]  # Only the operator knows what this agent has.
        seen = terms.mined.recovery_from(outcome) if terms.mined else []
        known = [name for name in dict.fromkeys(configured + seen) if name in own.tools]
        return (known or related_reads(call, own))[:_MOST_TOOLS]

    def _gather(self, backend: str, tool: str) -> _Terms:
        written = [
            (settings, contract)
            for settings, contract in self._written
            if settings.backend in (None, backend) and matches(tool, settings.tool)
        ]
        contracts: list[tuple[str, Contract, Sequence[str]]] = [
            ("written", contract, settings.recover) for settings, contract in written if contract
        ]
        mined = self._mined.get(f"{backend}/{tool}") or self._mined.get(tool)
        if mined and (mined.schema or mined.echoes):
            contracts.append(("mined", mined, ()))
        return _Terms(contracts, [name for each, _ in written for name in each.recover], mined)


def _compiled(settings: ContractConfig) -> Contract | None:
    if settings.expect is None:
        return None
    from reviewer_proxy.receipts.written import WrittenContract  # CEL is slow to import.

    return WrittenContract(CelSource(settings.expect, settings.origin), settings.message)


def _may_hold_errors(tool: Tool | None, outcome: Outcome) -> bool:
    """Whether its declared result has a place for one, as the record of a failed job does."""
    schema = tool.result(outcome.status) if tool else None
    return bool(schema and "error" in schema.properties and (outcome.text or "").startswith("{"))


def _has_content(call: Call, outcome: Outcome) -> bool:
    status = outcome.status or 200
    return status < 300 and status not in (204, 205, 206) and call.method != "HEAD"
