"""Takes a draft apart into the things that can be wrong with it, each with its features."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from reviewer_proxy.core.calls import Call, Draft, leaves
from reviewer_proxy.core.conversation import Conversation
from reviewer_proxy.core.schema import Schema
from reviewer_proxy.core.toolset import Tool, ToolSet
from reviewer_proxy.core.words import stem
from reviewer_proxy.reviewers.scorer.encoder import Encoded, Encoder, spoken
from reviewer_proxy.reviewers.scorer.user_input import UserInput, numbers_of, words_of
from reviewer_proxy.reviewers.scorer.values import (
    Documented,
    documented,
    omission_features,
    value_features,
)
from reviewer_proxy.reviewers.scorer.weights import Features, stage_of

Kind = Literal["tool", "value", "omission", "coverage"]

_MOST_VALUES = 24
_LONGEST_PHRASE = 8


class DraftPart(NamedTuple):
    kind: Kind
    features: Features
    tool: str = ""
    argument: str = ""
    #: A tool that was not called, and is nearer to some of the request than those that were.
    rival: str = ""


class Inspection:
    """The drafts of one turn, against its conversation and tools."""

    def __init__(self, conversation: Conversation, toolset: ToolSet, encode: Encoder) -> None:
        self._said = said = UserInput(conversation, encode)
        self._toolset = toolset
        self._is_opening = stage_of(conversation, toolset) == "opening"
        self._encode = encode
        self._purposes = {name: self._purpose(tool) for name, tool in toolset.tools.items()}
        #: Each tool's nearness to each sentence of the request.
        self._fits = {
            name: np.array([purpose.nearness(sentence) for sentence in said.sentences])
            for name, purpose in self._purposes.items()
        }
        self.best_fit = max(float(fits.max()) for fits in self._fits.values())
        self._known: dict[tuple[bytes, ...], list[DraftPart]] = {(): []}

    def parts(self, draft: Draft) -> list[DraftPart]:
        """Every call must name a tool of the toolset."""
        if draft.fingerprint not in self._known:
            self._known[draft.fingerprint] = self._parts(draft)
        return self._known[draft.fingerprint]

    def _parts(self, draft: Draft) -> list[DraftPart]:
        called = [(call, tool) for call in draft.calls if (tool := self._toolset.find(call))]
        unused = self._unused(draft, [tool for _, tool in called])
        found = [self._coverage(called, unused)]
        for call, tool in called:
            found += self._call(call, tool, unused, [tool.name for _, tool in called])
        setting = {"calls": math.log(len(called))}
        if not self._is_opening:
            # Later turns are learned from one deployment, where some tools go wrong more often.
            setting |= {f"tool {tool.name}": 1 for _, tool in called}
        return [part._replace(features=part.features | setting) for part in found]

    def _purpose(self, tool: Tool) -> Encoded:
        return self._encode(f"{spoken(tool.name)}: {tool.description}")

    def _call(
        self, call: Call, tool: Tool, unused: Features, called: list[str]
    ) -> Iterator[DraftPart]:
        said, encode, schema = self._said, self._encode, tool.arguments
        given = itertools.islice(_values(call.arguments, schema), _MOST_VALUES)
        values = [
            DraftPart("value", value_features(value, about, said, encode), tool.name, name)
            for name, value, about in given
            # Longer text is the agent's own to word.
            if len(str(value).split(maxsplit=_LONGEST_PHRASE)) <= _LONGEST_PHRASE
        ]
        rival = max(self._fits.keys() - called, key=lambda n: (self._fits[n].max(), n), default="")
        fit = self._fit(tool, rival)
        features = fit | unused | _summary(call, values)
        yield DraftPart("tool", features, tool.name, rival=rival if fit.get("lead", 0) < 0 else "")
        context = unused | {"fit": fit["fit"]}
        for part in values:
            yield part._replace(features=part.features | context | _swap(part.features, unused))
        omitted = [name for name in schema.properties if name not in call.arguments]
        for name in omitted[:_MOST_VALUES]:
            about = documented(name, schema.field(name), schema)
            yield DraftPart(
                "omission", omission_features(about, said, encode) | context, tool.name, name
            )

    def _fit(self, tool: Tool, rival: str) -> Features:
        said, purpose = self._said, self._purposes[tool.name]
        name, fits = self._encode(spoken(tool.name)), self._fits[tool.name]
        name_words, purpose_words = name.matches(said.encoded), purpose.matches(said.encoded)
        sentence = said.sentences[int(fits.argmax())]
        explained = sentence.matches(*self._documentation(tool))
        whole = purpose.nearness(said.encoded)
        features = {
            "fit": float(fits.max()),
            "whole fit": whole,
            "name fit": max(map(name.nearness, said.sentences)),
            "name said": said.share(" ".join(name.words)),
            "name words near": float(name_words.mean()),
            "name farthest word": float(name_words.min()),
            "name best word": float(name_words.max()),
            "verb near": float(purpose_words[min(len(name.words), len(purpose_words) - 1)]),
            "purpose said": said.share(" ".join(purpose.words)),
            "purpose words near": float(purpose_words.mean()),
            "purpose best word": float(purpose_words.max()),
            "sentence explained": float(explained.mean()),
            "opening explained": float(explained[:3].mean()),
            "request length": math.log1p(len(said.encoded.words)) / 3,
        }
        if rival:
            features["has rival"] = 1
            features["lead"] = features["fit"] - float(self._fits[rival].max())
            features["whole lead"] = whole - self._purposes[rival].nearness(said.encoded)
            features["name lead"] = features["name said"] - said.share(spoken(rival))
        return features

    def _documentation(self, tool: Tool) -> list[Encoded]:
        schema = tool.arguments
        fields = itertools.islice(schema.properties.items(), _MOST_VALUES)
        texts = (documented(name, field, schema).text for name, field in fields)
        return [self._purposes[tool.name], *map(self._encode, texts)]

    def _unused(self, draft: Draft, tools: list[Tool]) -> Features:
        """How much of the request is in neither the arguments nor the tools' documentation."""
        said = self._said
        passed = " ".join(str(v)[:1000] for c in draft.calls for _, v, _ in leaves(c.arguments))
        documentation = [each for tool in tools for each in self._documentation(tool)]
        stems = set(map(stem, words_of(passed)))
        numbers = numbers_of(passed) | numbers_of(passed.replace(".", " "))
        numbers |= {round(n * scale, 9) for n in numbers for scale in (100, 1e-3, 1e-6)}
        known = stems | {stem(word) for each in documentation for word in each.words}
        nearness = said.encoded.matches(*documentation)
        left = [
            n
            for word, n in zip(said.encoded.words, nearness, strict=True)
            if stem(word) not in known
        ]
        details = said.details
        missing = {
            "numbers": [each for each in details["numbers"] if not numbers_of(each) <= numbers],
            "quotes": [q for q in details["quotes"] if stems.isdisjoint(map(stem, words_of(q)))],
            "names": [n for n in details["names"] if known.isdisjoint(map(stem, words_of(n)))],
        }
        features = {
            "unused words": len(left) / len(nearness),
            "unused distance": float(sum(1 - each for each in left)) / len(nearness),
            "unused farthest": float(1 - min(left, default=1)),
            "request explained": float(nearness.mean()),
        }
        for kind, each in missing.items():
            features[f"unused {kind}"] = math.log1p(len(each))
            features[f"unused {kind} share"] = len(each) / max(1, len(details[kind]))
        return features

    def _coverage(self, called: list[tuple[Call, Tool]], unused: Features) -> DraftPart:
        names = {tool.name for _, tool in called}
        served = np.max([self._fits[name] for name in names], axis=0)
        gains = {
            n: float((fits - served).max()) for n, fits in self._fits.items() if n not in names
        }
        wanted = max(gains, key=gains.__getitem__, default="")
        words = words_of(self._said.request)
        features = unused | {
            "sentences": math.log(len(served)),
            "worst sentence": float(served.min()),
            "joins": math.log1p(sum(w in ("and", "also", "then", "both", "each") for w in words)),
            "alternatives": "or" in words,
            "one call": len(called) == 1,
            "has rival": bool(wanted),
            "rival gain": gains.get(wanted, 0),
            "rival fit": float(self._fits[wanted].max()) if wanted else 0,
            "rival said": max((self._said.share(spoken(name)) for name in gains), default=0),
        }
        for (one, tool), (other, same) in itertools.combinations(called[:8], 2):
            if tool is same:
                features |= dict.fromkeys(
                    _splits(one.arguments, other.arguments, tool.arguments), 1
                )
        return DraftPart("coverage", features, rival=wanted if features["rival gain"] > 0 else "")


def _values(arguments: dict[str, Any], schema: Schema) -> Iterator[tuple[str, Any, Documented]]:
    for name, value in arguments.items():
        field = schema.field(name)
        for item in value[:4] if isinstance(value, list) and value else [value]:
            if isinstance(item, dict) and item:
                yield from _values(item, field.items if isinstance(value, list) else field)
            elif isinstance(item, list) and item:
                yield name, item[0], documented(name, field, schema)
            else:
                yield name, item, documented(name, field, schema)


def _swap(value: Features, unused: Features) -> Features:
    """A value that was not said, while something of its kind that was said goes unused."""
    if not value["unsupported"]:
        return {}
    if "number" in value or value.get("digits"):
        return {"number swapped": unused["unused numbers share"]}
    left = max(unused["unused names share"], unused["unused quotes share"])
    return {"name swapped": left * value["unsupported share"] * ("text" in value)}


def _summary(call: Call, values: list[DraftPart]) -> Features:
    """Values that the request does not supply suggest that the tool is not the one."""
    features = [part.features for part in values]
    required = [each for each in features if each["required"]]

    def mean(name: str, among: list[Features]) -> float:
        return sum(each.get(name, 0) for each in among) / max(1, len(among))

    return {
        "no values": not call.arguments,
        "none required": not required,
        "values given": math.log1p(
            sum(not (s["unsupported"] or s["is default"]) for s in features)
        ),
        "values unsupported": mean("unsupported share", features),
        "required unsupported": mean("unsupported share", required),
        "worst required": max((each["unsupported share"] for each in required), default=0),
        "required topics near": mean("topic words near", required),
        "required names near": mean("name near", required),
        "values copied": mean("copied", features),
        "values empty": mean("is empty", features),
        "required form differs": mean("form differs", required),
        "values stand in": mean("stand-in", features),
    }


def _splits(one: dict[str, Any], other: dict[str, Any], schema: Schema) -> Iterator[str]:
    """The ways in which two calls of one tool look like one call cut in two."""
    differing = [name for name in one.keys() | other.keys() if one.get(name) != other.get(name)]
    if not differing:
        yield "same call twice"
    if one.keys() != other.keys():
        yield "split over arguments"
    if len(differing) == 1:
        field = schema.field(differing[0])
        kinds = {"list": "array" in field.types, "option": bool(field.get("enum"))}
        yield from (f"split over one {kind}" for kind, holds in kinds.items() if holds)
    if differing and all("boolean" in schema.field(name).types for name in differing):
        yield "split over switches"
