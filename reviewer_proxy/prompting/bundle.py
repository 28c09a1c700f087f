"""The active prompts, weights, contracts and lessons, as one version that each review records."""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

from reviewer_proxy.core.learning import SHIPPED
from reviewer_proxy.store.bundles import version_of

SCORER, CONTRACTS = "scorer.json", "contracts.json"
#: The part of the reviewer's prompts that `optimize` may change. It is text, never a template.
GUIDANCE = "guidance.md"

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the prompts inside the package; a checkout has them beside it.
_PROMPTS = _PACKAGE / "prompts" if (_PACKAGE / "prompts").is_dir() else _PACKAGE.parent / "prompts"


class Bundle:
    def __init__(
        self, base: Mapping[str, str], learned: Mapping[str, str] | None = None, version: str = ""
    ) -> None:
        """What was `learned` lies over the `base`, which follows the package as it is upgraded."""
        self._base = base
        self.learned = learned or {}
        self.files = {**base, **self.learned}
        self.version = version if version not in ("", SHIPPED) else f"{SHIPPED}-{version_of(base)}"
        self._templates = jinja2.Environment(
            loader=jinja2.DictLoader(base),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._templates.globals["guidance"] = self.files[GUIDANCE].strip()

    def having(self, learned: Mapping[str, str], version: str = "") -> "Bundle":
        return Bundle(self._base, learned, version or version_of(learned))

    def render(self, template: str, **values: Any) -> str:
        return self._templates.get_template(f"{template}.jinja").render(values).strip()


def shipped_files() -> dict[str, str]:
    files = [*_PROMPTS.glob("*.jinja"), _PROMPTS / GUIDANCE, Path(__file__).with_name(SCORER)]
    return {file.name: file.read_text("utf-8") for file in files}


def diff(before: Mapping[str, str], after: Mapping[str, str]) -> str:
    changed = (name for name in sorted({*before, *after}) if before.get(name) != after.get(name))
    return "".join(
        f"{line}\n"
        for name in changed
        for line in difflib.unified_diff(
            before.get(name, "").splitlines(),
            after.get(name, "").splitlines(),
            fromfile=f"a/{name}",
            tofile=f"b/{name}",
            lineterm="",
        )
    )
