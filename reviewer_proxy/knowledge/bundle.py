"""The prompts in force, as one immutable version that each review records."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
import msgspec

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the prompts inside the package; a checkout has them beside it.
_PROMPTS = _PACKAGE / "prompts" if (_PACKAGE / "prompts").is_dir() else _PACKAGE.parent / "prompts"


class Bundle:
    def __init__(self, templates: Mapping[str, str]) -> None:
        content = msgspec.json.encode(templates, order="sorted")
        self.version = hashlib.sha256(content).hexdigest()[:12]
        self._templates = jinja2.Environment(
            loader=jinja2.DictLoader(templates),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )

    def render(self, template: str, **values: Any) -> str:
        return self._templates.get_template(f"{template}.jinja").render(values).strip()


def shipped_bundle() -> Bundle:
    return Bundle({file.name: file.read_text("utf-8") for file in _PROMPTS.glob("*.jinja")})
