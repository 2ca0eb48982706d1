"""What an action must know of a file in order to change it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from soma_bench.steps import Action
from soma_bench.uses._matching import unescaped
from soma_bench.uses._sed import LineRange, literal_parts, sed_targets

_OLD_TEXT = re.compile(
    r"(?:old|original|search|find|before|target)_?(?:str|string|text|content|code|lines|block)?",
    re.IGNORECASE,
)
_NEW_TEXT = re.compile(r"new|replace|after|text|content|code", re.IGNORECASE)
_LINE_NUMBER = re.compile(r"(?:start|end|insert|first|last|from|to)_?line|line", re.IGNORECASE)
_FILE = re.compile(r"(?:file|target)?_?(?:path|file|name)", re.IGNORECASE)
_EDIT_COMMAND = re.compile(r"edit (\d{1,9}):(\d{1,9})\b")
_HUNK = re.compile(r"^(?:@@(.*)|\*\*\* Update File:.*)\n((?:[-+ \\].*\n?|\n)*)", re.MULTILINE)
_SEARCH_BLOCK = re.compile(r"^<{5,} SEARCH\n(.*?)\n={5,}$", re.MULTILINE | re.DOTALL)
_CHANGES_TEXT = re.compile(
    r"\b(?:write\w*|replace\w*|subn?|apply_patch)\(|^edit | --old_str ", re.MULTILINE
)
_LITERAL = re.compile(
    r"""(\br)?(?:("{3}|'{3}|`)((?s:.*?))\2|(["'])((?:\\.|(?!\4)[^\\\n])*)\4)""",
)


def strings_in(value: object) -> Iterator[str]:
    """Every text among an action's arguments."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        yield from strings_in(list(value.values()))
    elif isinstance(value, list):
        for each in value:
            yield from strings_in(each)


def texts_of(action: Action) -> list[str]:
    """What the action says. A shell tool's other arguments only describe its command."""
    if action.command is None:
        texts = list(strings_in(action.arguments))
    else:
        texts = [action.command, *strings_in(action.arguments.get("input"))]
    return [text.replace("\r\n", "\n") for text in texts]


def targets_of(action: Action) -> Iterator[str | LineRange]:
    """The text that the action expects to find in a file, and the lines that it addresses."""
    yield from _in_arguments(action.arguments)
    if action.command:
        yield from sed_targets(action.command)
        if lines := _EDIT_COMMAND.match(action.command):
            yield LineRange(int(lines[1]), int(lines[2]))
    for text in texts_of(action):
        if in_patch := list(_in_patch(text)):
            yield from in_patch
        # Any other text with such calls is code that is being written, and not run.
        elif _CHANGES_TEXT.search(text) and not _has_old_text(action.arguments):
            yield from _in_script(text)


def _has_old_text(arguments: Mapping[str, Any]) -> bool:
    return any(isinstance(each, str) for each in _in_arguments(arguments))


def _in_arguments(arguments: Mapping[str, Any]) -> Iterator[str | LineRange]:
    """An edit tool has the new text, and beside it the old text or its line numbers."""
    for value in arguments.values():
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, dict):
                yield from _in_arguments(each)
    writes = any(map(_NEW_TEXT.match, arguments))
    numbers = []
    file = ""
    for name, value in arguments.items():
        if _OLD_TEXT.fullmatch(name) and (writes or name.startswith("old")):
            yield from strings_in(value)
        elif _LINE_NUMBER.match(name) and str(value).isdecimal():
            numbers.append(int(str(value)[:9]))
        elif _FILE.fullmatch(name):
            file = str(value)
    if writes and numbers:
        yield LineRange(min(numbers), max(numbers), file)


def _in_patch(text: str) -> Iterator[str]:
    """Each hunk as the file had it: its context and its removed lines."""
    yield from _SEARCH_BLOCK.findall(text)
    for heading, body in _HUNK.findall(text):
        if "@@" not in heading:  # Codex names a line above the hunk, and a diff only numbers
            yield heading.strip()
        lines = [line for line in body.split("\n") if not line.startswith(("+", "\\", "--- "))]
        yield "\n".join(line[1:] for line in lines)


def _in_script(text: str) -> Iterator[str]:
    """A script's strings, of which those that the file has are what it looks for."""
    for is_raw, _, long, _, short in _LITERAL.findall(text):
        literal = long or short
        if is_raw:
            yield literal
            yield from literal_parts(literal)
        elif in_patch := list(_in_patch(unescaped(literal))):
            yield from in_patch
        elif _CHANGES_TEXT.search(literal) and _LITERAL.search(literal):  # as after `python -c`
            yield unescaped(literal)
            yield from _in_script(unescaped(literal))
        else:
            yield unescaped(literal)
