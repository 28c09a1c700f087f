"""The settings for running the proxy: ports, the store, keys, limits and people."""

import ipaddress
from pathlib import Path
from typing import Annotated, Literal, Self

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
    Name,
    Port,
    Seconds,
    Section,
    Text,
    beside_config,
)

DEFAULT_TENANT = "default"
_SQLITE = "sqlite:///"
_FILE = "reviewer-proxy.db"

Role = Literal["agent", "admin", "annotator", "metrics"]
# It names a file or a schema.
TenantName = Annotated[str, StringConstraints(pattern=r"^[a-z0-9_-]{1,40}$"), AnyCase]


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
