"""Every setting, with its default. docs/configuration.md describes them."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    StringConstraints,
    ValidationInfo,
    model_validator,
)
from yarl import URL

from reviewer_proxy.domain.agents import AGENTS
from reviewer_proxy.domain.reviewer import Kind, Mode, OnOutage, ReviewerName, StrategyName

_SQLITE = "sqlite:///"


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    folder: Path = info.context or Path()
    return folder / path.expanduser()


def _base_url(text: str) -> str:
    url = URL(text)
    if url.scheme not in ("http", "https") or not url.host:
        raise ValueError("must be an http:// or https:// URL")
    if url.user or url.password or url.query_string or url.fragment:
        raise ValueError("must have no user, password, query or fragment")
    return str(url).rstrip("/")


def _endpoint(text: str) -> str:
    """Unlike a base URL it is used as it stands, with its last slash and its query."""
    _base_url(text.partition("?")[0])
    return str(URL(text))


def _document(text: str, info: ValidationInfo) -> str:
    is_url = text.lower().startswith(("http://", "https://"))
    return text if is_url else str(_beside_config(Path(text), info))


def _folder_or_name(text: str, info: ValidationInfo) -> str:
    folder = _beside_config(Path(text), info)
    if folder.is_dir():
        return str(folder)
    if text.startswith(("/", ".", "~")):
        raise ValueError(f"there is no folder {folder}")
    return text


def _sqlite_url(text: str, info: ValidationInfo) -> str:
    path = text.removeprefix(_SQLITE)
    if path in (text, "", ":memory:"):
        raise ValueError("must name a SQLite file, such as sqlite:///reviewer-proxy.db")
    return _SQLITE + str(_beside_config(Path(path), info))


AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
File = Annotated[Path, AfterValidator(_beside_config)]
BaseUrl = Annotated[Text, AfterValidator(_base_url)]
Port = Annotated[int, Field(ge=0, le=65535)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(ge=0, le=1)]
RejectedDrafts = Annotated[Literal["verbatim", "described"], AnyCase]
BackendName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_-]+$")]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Server(Section):
    host: Text = "127.0.0.1"
    port: Port = 8400
    admin_host: Text = "127.0.0.1"
    admin_port: Port = 8401
    max_body_bytes: Count = 10 * 2**20
    max_result_bytes: Count = 2**20

    @model_validator(mode="after")
    def _ports_differ(self) -> Self:
        if self.port and self.port == self.admin_port:
            raise ValueError("port and admin_port must differ")
        return self


class Store(Section):
    url: Annotated[Text, AfterValidator(_sqlite_url)] = Field(
        _SQLITE + "reviewer-proxy.db", validate_default=True
    )

    @property
    def path(self) -> Path:
        return Path(self.url.removeprefix(_SQLITE))


class Log(Section):
    level: Annotated[Literal["debug", "info", "warning", "error"], AnyCase] = "info"
    arguments: bool = False


class Model(Section):
    provider: Annotated[Literal["openai", "anthropic"], AnyCase] = "openai"
    model: Text
    base_url: BaseUrl | None = None
    api_key_env: Text | None = None
    timeout: Seconds = 20
    retries: Annotated[int, Field(ge=0)] = 1
    concurrency: Count = 16
    structured_output: bool = True
    options: dict[str, Any] = {}

    @property
    def key_variable(self) -> str | None:
        """With a `base_url`, none by default: the provider's key is not for another server."""
        return self.api_key_env or (None if self.base_url else f"{self.provider.upper()}_API_KEY")


class ReviewerModel(Model):
    fallback: Model | None = None


class Judge(Model):
    timeout: Seconds = 120
    concurrency: Count = 4
    sample: Annotated[float, Field(gt=0, le=1)] = 0.05


class Teacher(Model):
    timeout: Seconds = 300
    concurrency: Count = 4


class Learn(Section):
    gate_turns: Annotated[int, Field(ge=30)] = 200
    max_added_harm: Share = 0.005
    promote: bool = True


class Agent(Model):
    """Stands in for the agent's own model where an offline command needs a new draft."""

    provider: Annotated[Literal["openai"], AnyCase] = "openai"
    timeout: Seconds = 120
    rejected_drafts: RejectedDrafts = "described"


class ToolSettings(Section):
    tool: Text
    backend: BackendName | None = None
    methods: list[Annotated[Text, AfterValidator(str.upper)]] | None = None
    kind: Annotated[Kind, AnyCase] | None = None
    mode: Annotated[Mode, AnyCase] | None = None
    strategy: Annotated[StrategyName, AnyCase] | None = None
    on_outage: Annotated[OnOutage, AnyCase] | None = None
    max_risk: Share | None = None
    receipts: bool | None = None
    reviewers: frozenset[Annotated[ReviewerName, AnyCase]] | None = None


class Review(Section):
    mode: Annotated[Mode, AnyCase] = "enforce"
    strategy: Annotated[StrategyName, AnyCase] = "progressive"
    rounds: Annotated[int, Field(ge=0, le=20)] = 2
    candidates: Annotated[int, Field(ge=1, le=32)] = 5
    max_risk: Share | None = None
    policy: str = ""
    policy_file: File | None = None
    prompt_chars: Annotated[int, Field(ge=2000)] = 60_000
    lesson_tokens: Annotated[int, Field(ge=0)] = 2000
    rule_files: list[File] = []
    mined_contracts: File | None = None
    tools: list[ToolSettings] = []


class Scorer(Section):
    enabled: bool = False
    weights: File | None = None
    encoder: Annotated[Text, AfterValidator(_folder_or_name)] | None = None
    max_risk: Share | None = None
    approve_reads_up_to: Share | None = None
    audit: Annotated[float, Field(gt=0, le=1)] = 0.05


class Backend(Section):
    url: BaseUrl
    openapi: Annotated[Text, AfterValidator(_document)] | None = None
    timeout: Seconds = 300
    receipts: Annotated[Literal["header", "body"], AnyCase] = "header"
    require_approval: bool = False


class ModelUpstream(Section):
    url: BaseUrl
    timeout: Seconds = 600
    keep_alive: Seconds = 1
    max_body_bytes: Count = 50 * 2**20
    relay: list[Text] = []
    rejected_drafts: RejectedDrafts = "described"
    rewrite_history: bool = False
    lessons: bool = False


class McpSettings(Section):
    """Those that `reviewer-proxy mcp` takes too."""

    trust_annotations: bool = False
    require_approval: bool = False
    cwd: File | None = None
    timeout: Seconds = 3600


class McpServer(McpSettings):
    url: Annotated[Text, AfterValidator(_endpoint)] | None = None
    command: Annotated[list[str], Field(min_length=1)] | None = None
    env: dict[str, str] = {}
    pass_env: list[Text] = []
    idle_seconds: Seconds = 1800
    max_processes: Count = 64
    allowed_hosts: list[Text] = []

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if (self.url is None) == (self.command is None):
            raise ValueError("an MCP server needs exactly one of url and command")
        return self


class Source(NamedTuple):
    """A piece of CEL, and the file and line that it is on."""

    text: str
    origin: str


class Rule(Section):
    tool: Text
    deny_if: Text | None = None
    revise_if: Text | None = None
    ask_if: Text | None = None
    message: Text | None = None
    suggest: list[Text] = []
    external: bool = False
    _origin: str = PrivateAttr("a rule")
    _names: dict[str, Source] = PrivateAttr({})
    _introduces: list[str] = PrivateAttr([])

    @model_validator(mode="after")
    def _one_condition(self) -> Self:
        if [self.deny_if, self.revise_if, self.ask_if].count(None) != 2:
            raise ValueError("a rule needs exactly one of deny_if, revise_if and ask_if")
        return self

    @property
    def source(self) -> Source:
        return Source(self.deny_if or self.revise_if or self.ask_if or "", self._origin)

    @property
    def names(self) -> dict[str, Source]:
        """The [let] of the rule's own file."""
        return self._names

    @property
    def condition(self) -> str:
        """For one who reads the rules in order: the CEL, and the names that it is first to use."""
        meanings = "; ".join(f"{name} = {self._names[name].text}" for name in self._introduces)
        return f"{self.source.text} (where {meanings})" if meanings else self.source.text

    @property
    def origin(self) -> str:
        """The file and line of the condition."""
        return self._origin


class Contract(Section):
    tool: Text
    backend: BackendName | None = None
    expect: Text | None = None
    message: Text | None = None
    recover: list[Text] = []
    _origin: str = PrivateAttr("a contract")

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.expect is None and (self.message or not self.recover):
            raise ValueError("a contract needs `expect`, or `recover` alone")
        return self

    @property
    def origin(self) -> str:
        return self._origin


class RuleFile(Section):
    let: dict[str, Text] = {}
    rules: list[Rule] = []
    contracts: list[Contract] = []

    @model_validator(mode="after")
    def _share_names(self) -> Self:
        names = {name: Source(text, f"let.{name}") for name, text in self.let.items()}
        unexplained = dict(reversed(self.let.items()))
        for rule in self.rules:
            rule._names, rule._introduces = names, []
            text = rule.source.text
            for name in list(unexplained):
                if re.search(rf"(?<![\w.\"']){re.escape(name)}\b", text):
                    rule._introduces.append(name)
                    text += f" {unexplained.pop(name)}"
        return self


class Config(RuleFile):
    server: Server = Server()
    store: Store = Field(default={}, validate_default=True)
    log: Log = Log()
    reviewer: ReviewerModel | None = None
    judge: Judge | None = None
    agent: Agent | None = None
    teacher: Teacher | None = None
    learn: Learn = Learn()
    review: Review = Review()
    scorer: Scorer = Scorer()
    tools: dict[BackendName, Backend] = {}
    models: dict[BackendName, ModelUpstream] = {}
    mcp: dict[BackendName, McpServer] = {}

    @property
    def decider(self) -> str:
        """Who judges a draft that has passed the checks and the rules."""
        if self.reviewer:
            return self.reviewer.model
        return "scorer" if self.scorer.enabled else "checks only"

    @property
    def teaching_model(self) -> Model | None:
        """A reviewer's short deadline would not do for the teacher's long answers."""
        stand_in = self.judge or self.reviewer
        patient = {"timeout": Teacher.model_fields["timeout"].default}
        return self.teacher or (stand_in and stand_in.model_copy(update=patient))

    def without_models(self) -> Self:
        return self.model_copy(update=dict.fromkeys(("reviewer", "judge", "agent", "teacher")))

    @property
    def all_models(self) -> list[Model]:
        fallback = self.reviewer and self.reviewer.fallback
        return [
            each for each in (self.reviewer, fallback, self.judge, self.agent, self.teacher) if each
        ]

    @model_validator(mode="after")
    def _backends_exist(self) -> Self:
        entries: list[ToolSettings | Contract] = [*self.review.tools, *self.contracts]
        for entry in entries:
            if entry.backend and entry.backend not in (
                *self.tools,
                *self.models,
                *self.mcp,
                *AGENTS,
            ):
                raise ValueError(
                    f"{entry.tool} names the backend {entry.backend}, which is not configured"
                )
        for name, backend in (self.tools | self.mcp).items():
            if backend.require_approval and not self.models:
                raise ValueError(f"{name} requires approval, which only [models] can give")
        return self
