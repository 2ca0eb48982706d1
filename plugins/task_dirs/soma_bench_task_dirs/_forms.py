"""The forms of a task file's fields, as types for `soma_bench.fields`.

YAML is read with every scalar as text, so these also know its ways to write nothing.
"""

import re
import shlex
from typing import Annotated, Any

from soma_bench.fields import Form, positive_number

NO_COMMANDS = "expected a list of commands, such as [[python3, verify.py]]"
_NOTHING = ("", "~", "null")
_MEGABYTES = {None: 2**-20, "k": 2**-10, "m": 1, "g": 2**10, "t": 2**20}
_SHELL_BUILTIN = re.compile(r" *(\.|:|cd|command|eval|exec|exit|hash|set|type)( |$)")
_SIZE = re.compile(r"(\d+(?:\.\d+)?) ?(?:([kmgt])i?)?b?")


def _text(value: object) -> str | None:
    if not isinstance(value, str):
        raise ValueError("expected text; put it in quotes or after `|`")
    return None if value in _NOTHING or not value.strip() else value


def _number(value: object) -> float | None:
    return None if value in _NOTHING else positive_number(value)


def is_true(value: object) -> bool:
    """Whether it is one of YAML's words for true."""
    return str(value).lower() in ("true", "yes", "on")


def is_off(value: object) -> bool:
    """Whether it is one of YAML's words for false, or for nothing."""
    return str(value).lower() in ("false", "no", "off", *_NOTHING)


def _switch(value: object) -> bool:
    if not (is_true(value) or is_off(value)):
        raise ValueError("expected true or false")
    return is_true(value)


def megabytes_in(size: object) -> float | None:
    """Of a size such as `512m` or `1.5 GiB`, or of a number of bytes. None if it is neither."""
    found = _SIZE.fullmatch(str(size).strip().lower())
    return float(found[1]) * _MEGABYTES[found[2]] if found else None


def _label(value: object) -> str | None:
    return value if isinstance(value, str) and value not in _NOTHING else None


def _texts(value: object) -> list[str]:
    items = _items(value)
    if not _is_list_of_text(items):
        raise ValueError("expected a list of text")
    return items


def _commands(value: object) -> list[list[str]]:
    items = _items(value)
    commands = [_arguments(each) if isinstance(each, str) else each for each in items]
    if not all(map(_is_command, commands)):
        raise ValueError(NO_COMMANDS)
    # `[python3, verify.py]` is meant as one command, but would run as two.
    if len(items) > 1 and all(isinstance(each, str) and " " not in each for each in items):
        raise ValueError(f"ambiguous; write one command as [[{', '.join(items)}]]")
    return commands


def _items(value: object) -> list[Any]:
    """A list, or one item alone."""
    if isinstance(value, list):
        return value
    return [] if value in _NOTHING else [value]


def _is_list_of_text(value: object) -> bool:
    """Neither a path nor an argument can hold a NUL."""
    if not isinstance(value, list):
        return False
    return all(isinstance(each, str) and "\0" not in each for each in value)


def _is_command(value: Any) -> bool:
    return _is_list_of_text(value) and bool(value) and bool(value[0])


def _arguments(line: str) -> list[str]:
    """Only a line of plain words that starts a program can do without a shell."""
    if re.fullmatch(r"[\w ./:-]*", line) and not _SHELL_BUILTIN.match(line):
        return shlex.split(line)
    return ["sh", "-c", line]


Text = Annotated[str | None, Form(_text)]
"""None if it is blank."""
Number = Annotated[float | None, Form(_number)]
"""A number above 0."""
Switch = Annotated[bool, Form(_switch)]
Label = Annotated[str | None, Form(_label)]
"""Text that only describes a task, so that anything else is passed over."""
Texts = Annotated[list[str], Form(_texts)]
Commands = Annotated[list[list[str]], Form(_commands)]
"""Each is a list of arguments, or one line for the shell."""
