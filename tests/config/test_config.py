import re
from pathlib import Path

import pytest
from pydantic import BaseModel

from reviewer_proxy.config import settings
from reviewer_proxy.config.load import load_config
from reviewer_proxy.core.errors import SetupError
from reviewer_proxy.reviewers.rules.check import RulesCheck
from tests.client import LIMIT_RULE

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[server\n", "not valid TOML: Expected ']' at the end of a table declaration (at line 1"),
        ("[server]\nprot = 1", "server.prot: unknown setting"),
        (LIMIT_RULE.replace("deny_if", "deny-if"), "is it `deny_if`?"),
        (LIMIT_RULE.replace("[[rules]]", "[rules]"), "write [[rules]], with two brackets"),
        ("[server]\nport = 8401", "must differ"),
        ('[review]\nmode = "loud"', "review.mode: Input should be 'enforce' or 'shadow'"),
        ('[review]\nrule_files = ["gone.toml"]', "gone.toml: No such file"),
        ("[reviewer]\nprovider = 'openai'", "reviewer.model: this setting is required"),
        ("[tools.shop]\nurl = 'shop:9000'", "tools.shop.url: must be an http"),
        ("[tools.shop]\nurl = 'http://me:SECRET@127.0.0.1'", "no user, password"),
        ("[store]\nurl = 'sqlite:///:memory:'", "must name a SQLite file"),
        ("[[review.tools]]\ntool = '*'\nbackend = 'shop'", "shop, which is not configured"),
        (LIMIT_RULE + "[[rules]]\ntool = 'a'", "config.toml:6: rules[1]: a rule needs exactly one"),
    ],
)
def test_a_bad_config_names_its_fault(tmp_path, text, cause):
    (tmp_path / "config.toml").write_text(text)
    with pytest.raises(SetupError) as raised:
        load_config(tmp_path / "config.toml")
    assert cause in str(raised.value)
    assert "SECRET" not in str(raised.value)


def test_a_file_saved_on_windows_reads_the_same_and_paths_are_beside_it(tmp_path):
    path = tmp_path / "config.toml"
    path.write_text(f'[review]\nmode = "shadow"\n{LIMIT_RULE}')
    clean = load_config(path)
    path.write_text(f'[review]\nmode = "Shadow"\n{LIMIT_RULE}', "utf-8-sig", newline="\r\n")
    assert load_config(path) == clean
    assert clean.store.path == tmp_path / "reviewer-proxy.db"


def test_the_example_is_valid_and_shows_every_setting():
    path = ROOT / "config.example.toml"
    RulesCheck(load_config(path))
    sections = [each for each in vars(settings).values() if isinstance(each, type(BaseModel))]
    names = {name for each in sections if each is not BaseModel for name in each.model_fields}
    shown = set(re.findall(r"(\w+)(?= =|\]|\.)", path.read_text()))
    assert names - shown == set()
