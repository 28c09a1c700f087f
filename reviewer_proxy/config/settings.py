"""Every setting, with its default. docs/reference/configuration.md describes them."""

import ipaddress
import re
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    Field,
    PrivateAttr,
    StringConstraints,
    ValidationInfo,
    model_validator,
)
from yarl import URL

from reviewer_proxy.config.fields import (
    AnyCase,
    BaseUrl,
    Count,
    Endpoint,
    File,
    FileOrUrl,
    FolderOrName,
    Name,
    Port,
    Seconds,
    Section,
    Share,
    Text,
    beside_config,
)
from reviewer_proxy.core.agents import AGENTS
from reviewer_proxy.core.outcome import ErrorEffect
from reviewer_proxy.core.reviewer import BUILT_IN_REVIEWERS, Kind, Mode, OnOutage, StrategyName
from reviewer_proxy.core.verdict import APPROVAL, PEOPLE, SHADOW

DEFAULT_TENANT = "default"
_SQLITE = "sqlite:///"
_FILE = "reviewer-proxy.db"

Role = Literal["agent", "admin", "annotator", "metrics"]
# It names a file or a schema.
TenantName = Annotated[str, StringConstraints(pattern=r"^[a-z0-9_-]{1,40}$"), AnyCase]
RejectedDrafts = Annotated[Literal["verbatim", "described"], AnyCase]


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class ServerConfig(Section):
    host: Text = "127.0.0.1"
    port: Port = 8400
    admin_host: Text = "127.0.0.1"
    admin_port: Port = 8401
    admin_url: BaseUrl | None = None
    allowed_hosts: list[Annotated[Text, AnyCase]] = []
    allowed_origins: list[BaseUrl] = []
    tls_cert: File | None = None
    tls_key: File | None = None
    drain_seconds: Seconds = 30
    client_seconds: Seconds = 75
    max_body_bytes: Count = 10 * 2**20
    max_result_bytes: Count = 2**20

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        if self.port and self.port == self.admin_port:
            raise ValueError("port and admin_port must differ")
        if self.tls_key and not self.tls_cert:
            raise ValueError("tls_key needs tls_cert")
        return self

    def url(self, host: str, port: int) -> str:
        reachable = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        return str(
            URL.build(scheme="https" if self.tls_cert else "http", host=reachable, port=port)
        )


def _store_url(text: str, info: ValidationInfo) -> str:
    scheme, _, rest = text.partition("://")
    if scheme.lower() in ("postgres", "postgresql", "postgresql+psycopg"):
        return f"postgresql+psycopg://{rest}"
    path = text.removeprefix(_SQLITE)
    if path in (text, "", ":memory:"):
        raise ValueError(
            f"must name a SQLite file, such as {_SQLITE}{_FILE}, or start with postgresql://"
        )
    return _SQLITE + str(beside_config(Path(path), info))


class StoreConfig(Section):
    url: Annotated[Text, AfterValidator(_store_url)] = Field(_SQLITE + _FILE, validate_default=True)
    keep_days: Annotated[float, Field(ge=1)] | None = None
    _tenant: str = PrivateAttr(DEFAULT_TENANT)
    _local: Path = PrivateAttr(Path(_FILE))

    @model_validator(mode="after")
    def _find_a_local_place(self, info: ValidationInfo) -> Self:
        named = self.url.removeprefix(_SQLITE)
        self._local = Path(named) if self.is_sqlite else beside_config(Path(_FILE), info)
        return self

    @classmethod
    def in_file(cls, path: Path) -> Self:
        return cls(url=f"{_SQLITE}{path}")

    def of(self, tenant: str) -> Self:
        """Each tenant has a file or a schema to itself, so no query can cross tenants."""
        own = self.model_copy()
        own._tenant = tenant
        return own

    @property
    def tenant(self) -> str:
        return self._tenant

    @property
    def exists(self) -> bool:
        return not self.is_sqlite or self.path.exists()

    @property
    def is_sqlite(self) -> bool:
        return self.url.startswith(_SQLITE)

    @property
    def schema_name(self) -> str | None:
        return None if self._tenant == DEFAULT_TENANT else f"tenant_{self._tenant}"

    @property
    def path(self) -> Path:
        """The SQLite file, or where it would be."""
        local = self._local
        return local.with_stem(f"{local.stem}.{self._tenant}") if self.schema_name else local

    @property
    def answers(self) -> Path:
        """Where learners keep their models' answers, unless they are told another place."""
        return Path(f"{self.path}.answers")

    @property
    def name(self) -> str:
        """For messages, so with no password."""
        if self.is_sqlite:
            return str(self.path)
        place = self.url.partition("://")[2].rpartition("@")[2].partition("?")[0]
        return f"postgresql://{place}" + (f" ({self.schema_name})" if self.schema_name else "")


class LogConfig(Section):
    level: Annotated[Literal["debug", "info", "warning", "error"], AnyCase] = "info"
    arguments: bool = False


class KeyConfig(Section):
    role: Annotated[Role, AnyCase] = "agent"
    sha256: Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$"), AnyCase] | None = None
    key_env: Text | None = None
    tenant: TenantName = DEFAULT_TENANT
    upstreams: frozenset[Name] | None = None
    user: Annotated[str, StringConstraints(pattern=r"^[ -~]{1,256}$")] | None = None
    requests_per_minute: Count | None = None
    concurrency: Count | None = None

    @model_validator(mode="after")
    def _one_secret(self) -> Self:
        if (self.sha256 is None) == (self.key_env is None):
            raise ValueError("a key needs exactly one of sha256 and key_env")
        return self


class LimitsConfig(Section):
    requests_per_minute: Count = 600_000
    concurrency: Count = 4096
    bytes_in_flight: Count = 512 * 2**20
    reviewer_tokens_per_day: Count = 10**9


class PeopleConfig(Section):
    hold_seconds: Seconds = 300
    allow_seconds: Seconds = 900
    most_held: Count = 1000
    webhook: Endpoint | None = None
    webhook_env: Text | None = None


class LlmConfig(Section):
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


class ReviewerLlmConfig(LlmConfig):
    fallback: LlmConfig | None = None


class JudgeConfig(LlmConfig):
    timeout: Seconds = 120
    concurrency: Count = 4
    sample: Annotated[float, Field(gt=0, le=1)] = 0.05


class TeacherConfig(LlmConfig):
    timeout: Seconds = 300
    concurrency: Count = 4


class LearnConfig(Section):
    gate_turns: Annotated[int, Field(ge=30)] = 200
    max_added_harm: Share = 0.005
    promote: bool = True


class AgentConfig(LlmConfig):
    """Stands in for the agent's own model where an offline command needs a new draft."""

    provider: Annotated[Literal["openai"], AnyCase] = "openai"
    timeout: Seconds = 120
    rejected_drafts: RejectedDrafts = "described"


class ToolConfig(Section):
    tool: Text
    backend: Name | None = None
    methods: list[Annotated[Text, AfterValidator(str.upper)]] | None = None
    kind: Annotated[Kind, AnyCase] | None = None
    mode: Annotated[Mode, AnyCase] | None = None
    strategy: Annotated[StrategyName, AnyCase] | None = None
    on_outage: Annotated[OnOutage, AnyCase] | None = None
    max_risk: Share | None = None
    receipts: bool | None = None
    reviewers: frozenset[Annotated[str, AnyCase]] | None = None
    error_effect: Annotated[ErrorEffect, AnyCase] | None = None
    secret_arguments: frozenset[Text] | None = None
    visible_arguments: frozenset[Text] | None = None

    @property
    def relaxes(self) -> bool:
        """Whether it can let through a call that would otherwise be stopped."""
        given = (self.mode, self.kind, self.on_outage, self.error_effect)
        is_lenient = not {"shadow", "read", "forward", "none"}.isdisjoint(given)
        return is_lenient or self.reviewers is not None or self.max_risk is not None


class ReviewConfig(Section):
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
    tools: list[ToolConfig] = []


class CustomReviewerConfig(Section):
    use: Text
    name: Annotated[Name, AnyCase] | None = None
    timeout: Seconds = 20
    options: dict[str, Any] = {}

    @model_validator(mode="after")
    def _names_a_factory(self) -> Self:
        if not re.fullmatch(r"[\w.]+:[\w.]+", self.use):
            raise ValueError('write `use` as "module:function"')
        return self

    @property
    def label(self) -> str:
        """Its name in records, metrics and `[[review.tools]]`."""
        return self.name or self.use.partition(":")[0].rpartition(".")[2].lower()


class ScorerConfig(Section):
    enabled: bool = False
    weights: File | None = None
    encoder: FolderOrName | None = None
    max_risk: Share | None = None
    approve_reads_up_to: Share | None = None
    audit: Annotated[float, Field(gt=0, le=1)] = 0.05


class UpstreamConfig(Section):
    #: Headers that the proxy adds, with `${NAME}` for a variable of its environment.
    credentials: dict[Name, Text] = {}


class BackendConfig(UpstreamConfig):
    url: BaseUrl
    openapi: FileOrUrl | None = None
    timeout: Seconds = 300
    receipts: Annotated[Literal["header", "body"], AnyCase] = "header"
    require_approval: bool = False


class ModelProxyConfig(UpstreamConfig):
    url: BaseUrl
    timeout: Seconds = 600
    keep_alive: Seconds = 1
    max_body_bytes: Count = 50 * 2**20
    relay: list[Text] = []
    rejected_drafts: RejectedDrafts = "described"
    rewrite_history: bool = False
    lessons: bool = False


class McpConfig(Section):
    """Those that `reviewer-proxy mcp` takes too."""

    trust_annotations: bool = False
    require_approval: bool = False
    cwd: File | None = None
    timeout: Seconds = 3600


class McpServerConfig(McpConfig, UpstreamConfig):
    url: Endpoint | None = None
    command: Annotated[list[str], Field(min_length=1)] | None = None
    env: dict[str, str] = {}
    pass_env: list[Text] = []
    idle_seconds: Seconds = 1800
    max_processes: Count = 64

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if (self.url is None) == (self.command is None):
            raise ValueError("an MCP server needs exactly one of url and command")
        if self.command and self.credentials:
            raise ValueError("a command takes its credentials from env or pass_env")
        return self


class CelSource(NamedTuple):
    """A piece of CEL, and the file and line that it is on."""

    text: str
    origin: str


class RuleConfig(Section):
    tool: Text
    deny_if: Text | None = None
    revise_if: Text | None = None
    ask_if: Text | None = None
    message: Text | None = None
    suggest: list[Text] = []
    external: bool = False
    _origin: str = PrivateAttr("a rule")
    _names: dict[str, CelSource] = PrivateAttr({})
    _introduces: list[str] = PrivateAttr([])

    @model_validator(mode="after")
    def _one_condition(self) -> Self:
        if [self.deny_if, self.revise_if, self.ask_if].count(None) != 2:
            raise ValueError("a rule needs exactly one of deny_if, revise_if and ask_if")
        return self

    @property
    def source(self) -> CelSource:
        return CelSource(self.deny_if or self.revise_if or self.ask_if or "", self._origin)

    @property
    def names(self) -> dict[str, CelSource]:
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


class ContractConfig(Section):
    tool: Text
    backend: Name | None = None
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


class RuleFileConfig(Section):
    let: dict[str, Text] = {}
    rules: list[RuleConfig] = []
    contracts: list[ContractConfig] = []

    @model_validator(mode="after")
    def _share_names(self) -> Self:
        names = {name: CelSource(text, f"let.{name}") for name, text in self.let.items()}
        unexplained = dict(reversed(self.let.items()))
        for rule in self.rules:
            rule._names, rule._introduces = names, []
            text = rule.source.text
            for name in list(unexplained):
                if re.search(rf"(?<![\w.\"']){re.escape(name)}\b", text):
                    rule._introduces.append(name)
                    text += f" {unexplained.pop(name)}"
        return self


class Config(RuleFileConfig):
    server: ServerConfig = ServerConfig()
    store: StoreConfig = Field(default={}, validate_default=True)
    log: LogConfig = LogConfig()
    keys: dict[Name, KeyConfig] = {}
    limits: LimitsConfig = LimitsConfig()
    people: PeopleConfig = PeopleConfig()
    reviewer: ReviewerLlmConfig | None = None
    judge: JudgeConfig | None = None
    agent: AgentConfig | None = None
    teacher: TeacherConfig | None = None
    learn: LearnConfig = LearnConfig()
    review: ReviewConfig = ReviewConfig()
    reviewers: list[CustomReviewerConfig] = []
    scorer: ScorerConfig = ScorerConfig()
    tools: dict[Name, BackendConfig] = {}
    models: dict[Name, ModelProxyConfig] = {}
    mcp: dict[Name, McpServerConfig] = {}

    @property
    def tenants(self) -> list[str]:
        return sorted({DEFAULT_TENANT, *(key.tenant for key in self.keys.values())})

    @property
    def reviewer_names(self) -> list[str]:
        return [*BUILT_IN_REVIEWERS, *(each.label for each in self.reviewers)]

    @property
    def has_agent_keys(self) -> bool:
        return any(key.role == "agent" for key in self.keys.values())

    def has_admin_key(self, tenant: str) -> bool:
        return any((key.role, key.tenant) == ("admin", tenant) for key in self.keys.values())

    def with_store(self, store: StoreConfig) -> Self:
        return self.model_copy(update={"store": store})

    @property
    def decider(self) -> str:
        """Who judges a draft that has passed the checks and the rules."""
        if self.reviewer:
            return self.reviewer.model
        return "scorer" if self.scorer.enabled else "checks only"

    @property
    def teaching_model(self) -> LlmConfig | None:
        """A reviewer's short deadline would not do for the teacher's long answers."""
        substitute = self.judge or self.reviewer
        longer = {"timeout": TeacherConfig.model_fields["timeout"].default}
        return self.teacher or (substitute and substitute.model_copy(update=longer))

    def without_models(self) -> Self:
        return self.model_copy(update=dict.fromkeys(("reviewer", "judge", "agent", "teacher")))

    @property
    def all_models(self) -> list[LlmConfig]:
        fallback = self.reviewer and self.reviewer.fallback
        return [
            each for each in (self.reviewer, fallback, self.judge, self.agent, self.teacher) if each
        ]

    @model_validator(mode="after")
    def _backends_exist(self) -> Self:
        entries: list[ToolConfig | ContractConfig] = [*self.review.tools, *self.contracts]
        mentions = [(entry.tool, entry.backend) for entry in entries if entry.backend]
        mentions += [
            (f"keys.{n}", each) for n, k in self.keys.items() for each in k.upstreams or ()
        ]
        for who, name in mentions:
            if name not in (*self.tools, *self.models, *self.mcp, *AGENTS):
                raise ValueError(f"{who} names the backend {name}, which is not configured")
        for name, backend in (self.tools | self.mcp).items():
            if backend.require_approval and not self.models:
                raise ValueError(f"{name} requires approval, which only [models] can give")
        return self

    @model_validator(mode="after")
    def _reviewers_exist(self) -> Self:
        known = self.reviewer_names
        taken = [*known, APPROVAL, *PEOPLE, SHADOW.reviewer]
        for each in self.reviewers:
            if taken.count(each.label) > 1:
                raise ValueError(
                    f"two reviewers are called `{each.label}`; give {each.use} a `name`"
                )
        for entry in self.review.tools:
            if unknown := sorted((entry.reviewers or frozenset()).difference(known)):
                problem = f"there is no reviewer `{unknown[0]}`; there are {', '.join(known)}"
                raise ValueError(f"review.tools, for {entry.tool}: {problem}")
        return self

    @model_validator(mode="after")
    def _keys_guard_the_network(self) -> Self:
        problem = "is beyond loopback, which needs a key; make one with `reviewer-proxy key NAME"
        if not (is_loopback(self.server.host) or self.has_agent_keys):
            raise ValueError(f"server.host {problem}`")
        if not (is_loopback(self.server.admin_host) or self.keys):
            raise ValueError(f"server.admin_host {problem} --role admin`")
        return self
