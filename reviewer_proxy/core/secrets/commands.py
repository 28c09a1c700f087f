"""Finds passwords in shell commands, where a mask must take in nothing that could run."""

import re
from collections.abc import Iterator
from functools import cached_property

import re2

from reviewer_proxy.core.secrets.names import Span, fits, is_mixed

#: For RE2. Programs that take a password under no such name.
PROGRAMS = r"""(?:mysql|mariadb)[\w-]*[ "\\]|sshpass|redis-cli|--password-stdin"""
_PROGRAM = re2.compile(rb"\b(?:(?:mysql|mariadb)[\w-]*|sshpass|redis-cli|echo|printf) ")
_NEAR = 200
_PLAIN = r"[\w!#%^+.=@*:~,$-]{1,200}+"
_PASSWORD = rf"""(?:(?P<quote>["'])(?P<quoted>[^\n"'\\]{{1,200}}+)(?P=quote)|(?P<bare>{_PLAIN}))"""
_GIVEN = re.compile(
    r"(?:(?P<mysql>m)[\w-]+(?: [\w.:=@/$-]{1,100}+){0,12}? -p|sshpass -p ?"
    r"|redis-cli(?: -[hpn] [\w.$-]{1,100}+| --tls| --user [\w-]{1,100}+){0,6} (?:-a|--pass) "
    rf"""|(?P<piped>echo(?: -n)?|printf(?: ["']?%s["']?)?) ){_PASSWORD}"""
    r"(?(piped) ?\| ?(?:sudo )?(?:docker|podman|helm registry) login(?: [\w.:=@/$-]{1,100}+){0,8}?"
    r""" --password-stdin|(?![^\s;&|)"'`]))"""
)
_BEFORE_COMMAND = re.compile(
    r"""(?:\A|[\n;&|(]| -c ["'])\s*+(?:sudo |export |\w++=[\w.-]*+ """
    r"|(?:docker|kubectl) exec (?:-\w++ )*+[\w.-]++ (?:-- )?)*\Z"
)
# After each operator comes nothing like a usual program's name, in case a shell does split it.
_WITH_OPERATORS = re.compile(
    rf"{_PLAIN}(?:[&;|]++(?:(?=\d|(?=\w*[A-Z])\w*\d)\w[\w!%^+@-]*+|[A-Za-z]))++"
)
_PHRASE = re.compile(r"\w[\w!#%^+.@,-]*+(?: \w[\w!#%^+.@,-]*+)+")
# It stops at comments, here-documents and substitutions, past which quotes may pair otherwise.
_TOKEN = re.compile(r"""[^'"\\#`<$]++|\\.|\$(?![('{])|'[^']*+'|"(?:[^"\\`$]|\$(?![({])|\\.)*+\"""")
_READS_AGAIN = re.compile(r"\b(eval|(ba|da|z|k|s)?sh|su|xargs|watch|echo|printf|env)\b")


class Command:
    """A text that a shell may read."""

    def __init__(self, text: str) -> None:
        self._text = text

    def passwords(self, data: bytes, in_call: bool) -> Iterator[Span]:
        """As in `mysql -pSECRET`. `data` is the text in ASCII."""
        for program in _PROGRAM.finditer(data):
            if not (found := _GIVEN.match(self._text, program.start())):
                continue
            start, end = found.span("quoted" if found["quote"] else "bare")
            value = self._text[start:end]
            if len(value) < 4 or value[0] in "$-" or not fits("password", value):
                continue
            if self._expands(start, end):
                continue
            # Elsewhere the program's name is only an argument, as in `find mysql -print`.
            is_run = self._starts_command(found.start())
            may_be_run = (found["mysql"] or not in_call) and is_mixed(value)
            is_whole = re.fullmatch(_PLAIN, value) or _WITH_OPERATORS.fullmatch(value)
            if (is_run or may_be_run) and (is_whole or self._is_phrase(start, end)):
                yield start, end

    def is_inert(self, name_at: int, start: int, end: int) -> bool:
        """Whether a named value in quotes can be masked whole, with its spaces or operators."""
        if _WITH_OPERATORS.fullmatch(self._text, start, end):
            return not self._expands(start, end)
        is_option = self._text.startswith("--", name_at)
        return self._is_phrase(start, end) and (is_option or self._starts_command(name_at))

    def _expands(self, start: int, end: int) -> bool:
        return self._text[start - 1] != "'" and "$" in self._text[start:end].replace("$$", "")

    def _starts_command(self, at: int) -> bool:
        before = self._text[max(0, at - _NEAR) : at]
        found = _BEFORE_COMMAND.search(before)
        return found is not None and (at <= _NEAR or found.start() > 0)

    def _is_phrase(self, start: int, end: int) -> bool:
        return bool(_PHRASE.fullmatch(self._text, start, end)) and (start, end) in self._quoted

    @cached_property
    def _quoted(self) -> set[Span]:
        """What is surely inside quotes, and stays there."""
        spans, at = set[Span](), 0
        if _READS_AGAIN.search(self._text):
            return spans
        while token := _TOKEN.match(self._text, at):
            if token[0][0] in "\"'":
                spans.add((at + 1, token.end() - 1))
            at = token.end()
        return spans
