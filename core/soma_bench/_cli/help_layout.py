"""How the parts of a help page are set, in plain text that fits the terminal."""

from __future__ import annotations

import inspect
import re
import shutil
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

from soma_bench._cli.flags import Flag

Row = tuple[str, str]
"""What the user types, and what it does."""

_METAVARS = {int: "N", float: "NUMBER", Path: "PATH", str: "TEXT"}
_WIDEST_NAME = 24


def paragraphs(text: str) -> str:
    """Blank lines are kept, and all else is wrapped anew."""
    return "\n\n".join("\n".join(_wrap(each, 0)) for each in inspect.cleandoc(text).split("\n\n"))


def tables(sections: Mapping[str, Sequence[Row]]) -> list[str]:
    """One for each heading that has rows."""
    return [_table(heading, rows) for heading, rows in sections.items() if rows]


def example(purpose: str, line: str) -> str:
    """A command line under its comment, broken only before a flag, so that it can be pasted."""
    lines = [f"  # {each}" for each in _wrap(purpose, 4)]
    first, *flags = re.findall(r"""(?:'[^']*'|"[^"]*"|(?! --).)+""", line)
    lines.append(f"  {first}")
    for flag in (each.strip() for each in flags):
        if len(f"{lines[-1]} {flag} \\") > _width():
            lines[-1] += " \\"
            lines.append(" " * 5)
        lines[-1] += f" {flag}"
    return "\n".join(lines)


def spelling(flag: Flag) -> str:
    """The flag with its value's placeholder, or the name of an argument."""
    option = flag.option
    if option.secret:
        return option.env[0]
    if option.positional:
        name = option.metavar or option.name.upper()
        return f"{name.removesuffix('...')}..." if option.multiple else name
    if option.kind is bool:
        return ", ".join(flag.names)
    placeholder = "NAME" if flag.values else _METAVARS[option.kind]
    return f"{', '.join(flag.names)} {option.metavar or placeholder}"


def short_row(flag: Flag) -> Row:
    """With its values and its default."""
    option, notes = flag.option, [flag.option.help]
    if flag.values:
        label = "Names" if flag.takes_files else "One of"
        notes.append(f"{label}: {', '.join(flag.values)}.")
    if option.required:
        notes += [] if option.positional else ["Required."]
    elif flag.default is True:
        notes.append("Default: on.")
    elif flag.default is not False and flag.default not in (None, (), ""):
        notes.append(f"Default: {_as_typed(flag.default)}.")
    return spelling(flag), " ".join(notes)


def full_row(flag: Flag) -> Row:
    """With its variables too."""
    name, text = short_row(flag)
    variables = flag.option.env
    if flag.option.secret:
        text += " Only a variable can set it, since command lines are public."
        if len(variables) > 1:
            text += f" Else {', else '.join(variables[1:])}."
    elif variables:
        text += f" Variable: {', else '.join(variables)}."
    return name, text


def _as_typed(value: object) -> str:
    if isinstance(value, tuple | list):
        return ", ".join(map(_as_typed, value))
    return f"{value:g}" if isinstance(value, float) else str(value)


def _table(heading: str, rows: Sequence[Row]) -> str:
    fitting = [len(name) for name, _ in rows if len(name) <= _WIDEST_NAME]
    indent = max(fitting, default=_WIDEST_NAME) + 4
    lines = [f"{heading}:"]
    for name, text in rows:
        body = [" " * indent + line for line in _wrap(text, indent)]
        if body and len(name) <= _WIDEST_NAME:
            lines += [f"  {name}".ljust(indent) + body[0].lstrip(), *body[1:]]
        else:
            lines += [f"  {name}", *body]
    return "\n".join(lines)


def _wrap(text: str, indent: int) -> list[str]:
    words = " ".join(text.split())
    return textwrap.wrap(words, _width() - indent, break_long_words=False, break_on_hyphens=False)


def _width() -> int:
    return min(max(shutil.get_terminal_size().columns, 60), 110)
