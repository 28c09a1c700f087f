"""Memories and skills: as a bundle's files, and as the lessons that a model is given."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import msgspec

from reviewer_proxy.domain.learning import Audience

_SKILL, _PROVENANCE = "SKILL.md", "provenance.json"


class Lesson(NamedTuple):
    id: str
    audience: Audience
    #: The digest of the one user whom it may reach, or "" for the whole deployment.
    user: str
    #: The calls that it is about. With none, it may bear on any.
    tools: tuple[str, ...]
    text: str


class Memory(msgspec.Struct, frozen=True, kw_only=True):
    audience: Audience
    user: str = ""
    tools: tuple[str, ...] = ()
    when: str
    #: What to do. Of a workflow: its order, what can run in parallel, and its arguments' sources.
    do: str
    risk_cues: str
    avoid: str
    recover: str
    #: Digests of the traces that it came from.
    sources: tuple[str, ...] = ()
    helpful: int = 0
    harmful: int = 0

    @property
    def text(self) -> str:
        fields = {"When": self.when, "Do": self.do, "Signs of risk": self.risk_cues}
        fields |= {"Avoid": self.avoid, "To recover": self.recover}
        return "\n".join(f"{name}: {text}" for name, text in fields.items() if text)

    @property
    def id(self) -> str:
        return digest(f"{self.audience} {self.user} {self.tools} {self.text}")

    @property
    def path(self) -> str:
        return f"users/{self.user}/{self.id}.json" if self.user else f"memories/{self.id}.json"


class Skill(msgspec.Struct, frozen=True):
    name: str
    description: str
    audience: Audience
    tools: tuple[str, ...]
    body: str = ""
    sources: tuple[str, ...] = ()

    def files(self) -> dict[str, str]:
        """A standard skill folder. A JSON string is also one in YAML."""
        head = f"name: {self.name}\ndescription: {msgspec.json.encode(self.description).decode()}"
        head += f"\nmetadata:\n  audience: {self.audience}"
        about = {k: v for k, v in msgspec.structs.asdict(self).items() if k != "body"}
        return {
            f"skills/{self.name}/{_SKILL}": f"---\n{head}\n---\n\n{self.body.strip()}\n",
            f"skills/{self.name}/{_PROVENANCE}": as_json(about),
        }


def digest(text: str) -> str:
    """Stands for a user or a trace, whose own name may say who it is."""
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def as_json(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=1).decode() + "\n"


def memories_by_path(files: Mapping[str, str]) -> dict[str, Memory]:
    paths = (path for path in files if path.startswith(("memories/", "users/")))
    return {path: msgspec.json.decode(files[path], type=Memory) for path in paths}


def memories_in(files: Mapping[str, str]) -> Iterable[Memory]:
    return memories_by_path(files).values()


def skills_in(files: Mapping[str, str]) -> Iterator[Skill]:
    for path, text in files.items():
        if path.endswith(_SKILL) and (about := files.get(path.removesuffix(_SKILL) + _PROVENANCE)):
            body = text.partition("\n---\n")[2].strip()
            yield msgspec.structs.replace(msgspec.json.decode(about, type=Skill), body=body)


def lessons_in(files: Mapping[str, str]) -> Iterator[Lesson]:
    for skill in skills_in(files):
        yield Lesson(
            skill.name, skill.audience, "", skill.tools, f"{skill.description}\n{skill.body}"
        )
    for memory in memories_in(files):
        yield Lesson(memory.id, memory.audience, memory.user, memory.tools, memory.text)
