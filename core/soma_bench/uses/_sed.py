"""What a command that edits a file with `sed` or `perl` must know of that file."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator

from attrs import frozen

_WORD = r"""(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^\s;|&'"\\])+"""
_CALL = re.compile(rf"\b(sed|perl)((?:[ \t]+{_WORD})+)", re.DOTALL)
_IN_PLACE = re.compile(r"-[a-zA-Z0-9]*i|--in-place")
_EXTENDED = re.compile(r"-[a-z]*[Er]|--regexp-extended")
_TAKES_SCRIPT = re.compile(r"-[a-hj-zA-Z0-9]*e|--expression")
_ADDRESS = r"\d+|\$|/(?:\\.|[^/\\\n])*/"
_STATEMENT = re.compile(
    rf"""[;\s{{}}]*(?P<first>{_ADDRESS})?(?:,\s*(?P<last>{_ADDRESS}|\+\d+))?[ !]*
    (?: s(?P<bar>[^\w\s])(?P<pattern>(?:\\.|(?!(?P=bar))[^\\])*)(?P=bar)
            (?:\\.|(?!(?P=bar))[^\\])*(?P=bar)\w*
      | [aicrw](?:\\.|[^\n])*
      | .)""",
    re.DOTALL | re.VERBOSE,
)
# A bare dot is left as it is, since a pattern that quotes code nearly always means a dot by it.
_SPECIAL = r"(?:\\.|\[[^\]]+\]|[^\\)])\*\??|\[[^\]]+\]|[$^*]|\\[a-mo-su-zA-Z0-9<>]"
_BASIC_PART = re.compile(rf"(?P<special>{_SPECIAL}|\\\{{.*?\\\}}|\\[()|+?])|\\?.", re.DOTALL)
_EXTENDED_PART = re.compile(rf"(?P<special>{_SPECIAL}|\{{[\d,]+\}}|\.\+|[()|+?])|\\?.", re.DOTALL)
_ESCAPED = {r"\n": "\n", r"\t": "\t"}


@frozen
class LineRange:
    """Lines that an edit addresses by number."""

    first: int
    last: int
    file: str = ""
    """Empty for the file that the agent has open."""


def sed_targets(command: str) -> Iterator[str | LineRange]:
    """The literal text of each pattern, and each range of lines."""
    for program, rest in _CALL.findall(command):
        words = [word for word in shlex.split(rest) if word.strip()]
        flags = [word for word in words if word.startswith("-")]
        is_redirected = ">" in words and "-n" not in flags
        if not is_redirected and not any(map(_IN_PLACE.match, flags)):
            continue
        is_extended = program == "perl" or any(map(_EXTENDED.match, flags))
        scripts, file = _scripts_and_file(words)
        for statement in _STATEMENT.finditer("\n".join(scripts)):
            yield from _targets(statement, file, is_extended)


def literal_parts(pattern: str, *, is_extended: bool = True) -> list[str]:
    """The stretches of a regular expression that match only themselves."""
    parts = [""]
    for part in (_EXTENDED_PART if is_extended else _BASIC_PART).finditer(pattern):
        if part["special"]:
            parts.append("")
        else:
            parts[-1] += _ESCAPED.get(part[0], part[0][-1])
    return [part for part in parts if part]


def _scripts_and_file(words: list[str]) -> tuple[list[str], str]:
    scripts, others = [], []
    for before, word in zip(["", *words], words, strict=False):
        if _TAKES_SCRIPT.fullmatch(before):
            scripts.append(word)
        elif not word.startswith("-"):
            others.append(word)
    if not scripts:
        scripts, others = others[:1], others[1:]
    return scripts, next(iter(others), "")


def _targets(statement: re.Match[str], file: str, is_extended: bool) -> Iterator[str | LineRange]:
    addresses = [each for each in statement.group("first", "last") if each]
    patterns = [each[1:-1] for each in addresses if each.startswith("/")]
    for pattern in [*patterns, statement["pattern"] or ""]:
        yield from literal_parts(pattern, is_extended=is_extended)
    if numbers := [int(each[:9]) for each in addresses if each.isdecimal()]:
        yield LineRange(numbers[0], numbers[-1], file)
