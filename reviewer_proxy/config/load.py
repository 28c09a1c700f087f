"""Reads the config with the rule and policy files that it names."""

import contextlib
import difflib
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from reviewer_proxy.config.fields import Section
from reviewer_proxy.config.settings import CelSource, Config, RuleFileConfig
from reviewer_proxy.core.errors import SetupError

_File = TypeVar("_File", bound=RuleFileConfig)

_RULE_HEADER = re.compile(r"^[ \t]*\[\[[ \t]*rules[ \t]*\]\]", re.MULTILINE)
_CONTRACT_HEADER = re.compile(r"^[ \t]*\[\[[ \t]*contracts[ \t]*\]\]", re.MULTILINE)
_LET_HEADER = re.compile(r"^[ \t]*\[[ \t]*let[ \t]*\]", re.MULTILINE)
_CONDITION = re.compile(r"^[^#\n]*\b(deny|revise|ask)_if[\"']?[ \t]*=", re.MULTILINE)


def load_config(path: Path | None) -> Config:
    """The config, with every rule in `rules` and the whole policy in `review.policy`."""
    if path is None:
        return Config()
    config = _load(path, Config)
    review = config.review
    files = [config, *(_load(file, RuleFileConfig) for file in review.rule_files)]
    for name, file in zip(review.rule_files, files[1:], strict=True):
        if not (file.rules or file.contracts):
            raise SetupError(f"{name}: it has no [[rules]]; add some, or take it out of rule_files")
    filed_policy = read_text(review.policy_file) if review.policy_file else ""
    policy = f"{review.policy.strip()}\n\n{filed_policy.strip()}".strip()
    return config.model_copy(
        update={
            "rules": [rule for file in files for rule in file.rules],
            "contracts": [contract for file in files for contract in file.contracts],
            "review": review.model_copy(update={"policy": policy}),
        }
    )


def read_text(path: Path) -> str:
    with _reading(path):
        return path.read_text(encoding="utf-8-sig")


def read_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Each line that is not blank, after its file and number."""
    with _reading(path), path.open(encoding="utf-8-sig") as lines:
        yield from ((f"{path}:{n}", line) for n, line in enumerate(lines, 1) if line.strip())


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SetupError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SetupError(f"{path}: not UTF-8 text; save it as UTF-8") from None


def _load(path: Path, shape: type[_File]) -> _File:
    text = read_text(path)
    try:
        loaded = shape.model_validate(tomllib.loads(text), context=path.absolute().parent)
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"{path}: not valid TOML: {error}") from None
    except ValidationError as error:
        raise SetupError("\n".join(_explain(path, text, e) for e in error.errors())) from None
    names = {
        name: CelSource(cel, _locate_name(path, text, name)) for name, cel in loaded.let.items()
    }
    if names and not loaded.rules:
        first = next(iter(names.values()))
        raise SetupError(f"{first.origin}: names serve only their own file, which has no rules")
    for index, contract in enumerate(loaded.contracts):
        contract._origin = _locate(path, text, _CONTRACT_HEADER, index)
    for index, rule in enumerate(loaded.rules):
        rule._names = names
        rule._origin = _locate(path, text, _CONDITION, index)
    return loaded


def _explain(path: Path, text: str, error: ErrorDetails) -> str:
    match error["loc"]:
        case ("rules", int(index), *_):
            place = _locate(path, text, _RULE_HEADER, index)
        case ("let", str(name), *_):
            place = _locate_name(path, text, name)
        case _:
            place = str(path)
    setting = "".join(f"[{k}]" if isinstance(k, int) else f".{k}" for k in error["loc"])
    if error["type"] == "list_type" and isinstance(error["input"], dict):
        return f"{place}: write [[{setting.lstrip('.')}]], with two brackets"
    problem = {
        "extra_forbidden": f"unknown setting; {_nearest(setting.rpartition('.')[2])}",
        "missing": "this setting is required",
    }.get(error["type"], error["msg"].removeprefix("Value error, "))
    return ": ".join(filter(None, (place, setting.lstrip("."), problem)))


def _nearest(name: str) -> str:
    sections, known = [Section], set[str]()
    while sections:
        section = sections.pop()
        known |= section.model_fields.keys()
        sections += section.__subclasses__()
    near = difflib.get_close_matches(name.lower().replace("-", "_"), known - {name}, 1, 0.75)
    return "".join(f"is it `{each}`? " for each in near) + "config.example.toml lists them all"


def _locate_name(path: Path, text: str, name: str) -> str:
    header = _LET_HEADER.search(text)
    key = re.compile(rf"^[ \t]*(let\.)?[\"']?{re.escape(name)}[\"']?[ \t]*=(?!=)", re.MULTILINE)
    if found := key.search(text, header.end() if header else 0):
        line = text.count("\n", 0, found.start()) + 1
        return f"{path}:{line}"
    return f"{path} (let.{name})"


def _locate(path: Path, text: str, pattern: re.Pattern[str], index: int) -> str:
    """File and line of the pattern's nth match; tomllib keeps no positions."""
    lines = [text.count("\n", 0, found.start()) + 1 for found in pattern.finditer(text)]
    return f"{path}:{lines[index]}" if index < len(lines) else f"{path} (entry {index + 1})"
