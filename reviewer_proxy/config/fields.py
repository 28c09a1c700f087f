"""The kinds of value that settings take."""

from pathlib import Path
from typing import Annotated

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationInfo,
)
from yarl import URL


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


def beside_config(path: Path, info: ValidationInfo) -> Path:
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
    return text if is_url else str(beside_config(Path(text), info))


def _folder_or_name(text: str, info: ValidationInfo) -> str:
    folder = beside_config(Path(text), info)
    if folder.is_dir():
        return str(folder)
    if text.startswith(("/", ".", "~")):
        raise ValueError(f"there is no folder {folder}")
    return text


AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
File = Annotated[Path, AfterValidator(beside_config)]
FileOrUrl = Annotated[Text, AfterValidator(_document)]
FolderOrName = Annotated[Text, AfterValidator(_folder_or_name)]
BaseUrl = Annotated[Text, AfterValidator(_base_url)]
Endpoint = Annotated[Text, AfterValidator(_endpoint)]
Port = Annotated[int, Field(ge=0, le=65535)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(ge=0, le=1)]
Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_-]+$")]
