"""The prompts and weights in force, as one immutable version that each review records."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
import msgspec

SCORER, CONTRACTS = "scorer.json", "contracts.json"

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the prompts inside the package; a checkout has them beside it.
_PROMPTS = _PACKAGE / "prompts" if (_PACKAGE / "prompts").is_dir() else _PACKAGE.parent / "prompts"


class Bundle:
    def __init__(self, files: Mapping[str, str]) -> None:
        self.files = files
        content = msgspec.json.encode(files, order="sorted")
        self.version = hashlib.sha256(content).hexdigest()[:12]
        self._templates = jinja2.Environment(
            loader=jinja2.DictLoader(files),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )

    def render(self, template: str, **values: Any) -> str:
        return self._templates.get_template(f"{template}.jinja").render(values).strip()


def shipped_bundle() -> Bundle:
    files = [*_PROMPTS.glob("*.jinja"), Path(__file__).with_name(SCORER)]
    return Bundle({file.name: file.read_text("utf-8") for file in files})
