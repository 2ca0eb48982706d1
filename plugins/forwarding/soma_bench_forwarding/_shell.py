"""What a shell script seems to start. It is read and never run, so this is a guess."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from soma_bench_forwarding import _node
from soma_bench_forwarding._command import split_flag, with_users_home

_SHELL = r"(ba|da|z)?sh"
_FIRST_LINE = re.compile(rf"#!.*[/ ]{_SHELL}\b".encode())
_BEFORE_A_PROGRAM = ("exec", "env", ";", "&&", "||", "&", "|", "(", "then", "else", "do")
# As in "$HERE/proxy.py" and "$(dirname "$0")/proxy.py".
_COMPUTED_FOLDER = re.compile(r".*(\$\w+|[)}`])/")
_SUFFIXES_OF_CODE = (".py", ".sh", *_node.SUFFIXES)
_STARTS_OF_PROGRAMS = (b"#!", b"\x7fELF")


def inline_script(command: Sequence[str]) -> list[str]:
    """The words of the script in `sh -c SCRIPT`. Any other command has none."""
    match command:
        case [shell, "-c" | "-ec", script, *_] if re.fullmatch(_SHELL, Path(shell).name):
            return _words(script)
    return []


def words_in(path: Path) -> list[str]:
    """Those of a shell script. Any other file has none."""
    if not (path.is_file() and (path.suffix == ".sh" or _FIRST_LINE.match(_start_of(path)))):
        return []
    # Line by line, so that an apostrophe in a here-document does not hide all that follows.
    lines = path.read_text("utf-8-sig", "replace").replace("\\\n", "").splitlines()
    return [word for line in lines for word in (*_words(line), ";")]


def programs_among(words: Sequence[str]) -> Iterator[str]:
    """The first word of each of a script's commands."""
    is_first = True
    for word in words:
        if word in _BEFORE_A_PROGRAM:
            is_first = True
        elif is_first and not split_flag(word)[0]:
            yield word
            is_first = False


def code_among(words: Sequence[str], folders: Sequence[Path]) -> Iterator[Path]:
    """The programs and source files that the words name, if read from one of these folders."""
    for word in words:
        name = _COMPUTED_FOLDER.sub("", split_flag(with_users_home(word))[1])
        if name.endswith("bin/activate"):
            name = name.removesuffix("activate") + "python"
        yield from filter(_is_code, (folder / name for folder in folders))


def _words(script: str) -> list[str]:
    script = re.sub(r"(\$\{?)#", r"\1", script)  # shlex would take `$#` for the start of a comment
    lexer = shlex.shlex(script, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    words: list[str] = []
    with suppress(ValueError):  # an open quote, of which the shell will say more
        words.extend(lexer)
    return words


def _is_code(path: Path) -> bool:
    with suppress(OSError, ValueError):  # most words are no file's name, and some cannot be
        return path.is_file() and (
            path.suffix in _SUFFIXES_OF_CODE or _start_of(path).startswith(_STARTS_OF_PROGRAMS)
        )
    return False


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.readline(200)
