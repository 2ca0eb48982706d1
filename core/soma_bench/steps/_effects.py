"""Which files an action looks at, and whether it changes any."""

from __future__ import annotations

import re
from collections.abc import Iterator
from posixpath import normpath

from attrs import frozen

from soma_bench.steps._kinds import OTHER, kinds_of, without_documents
from soma_bench.steps._trail import Move

_LOOKING = {"read a file", "search", "list files", "git"}
_WRITES_BY_SCRIPT = re.compile(
    r"(?<!stdout)(?<!stderr)\.write(?:_text|_bytes|lines)?\(|"
    r"\bopen\([^)\n]*,\s*(?:mode=)?\\?['\"][wa]|\bwriteFile"
    r"|\bapply_patch\b"
)
_WRITES_BY_PROGRAM = re.compile(
    r"(?:^|[;&|(])\s*(?:sudo )?(?:mv|cp|rm|touch|tee|patch|black|ruff format|pip[\d.]* install"
    r"|git (?:checkout|stash|restore|reset|revert|switch|merge))\b"
    r"|(?<![\d&=-])>>? *(?!/dev/)[\w./~$]",
    re.MULTILINE,
)
_REFUSED = re.compile(
    r"no replacement was performed|(?:replace|old_?(?:str|string|text)\w*) (?:was )?not found"
    r"|could not find the exact text|failed to find expected lines|have not been applied",
    re.IGNORECASE,
)
_QUOTED = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*\"""")
_WORD = re.compile(rf"{_QUOTED.pattern}|[;&|\n]+|[^\s;&|<>()'\"]+")
_FILE_NAME = re.compile(r"(?<![\w./@+-])[\w./@+-]*\w\.[A-Za-z]\w{0,7}(?![\w(./])")
_PATH = re.compile(r"[\w./@+~ -]*[A-Za-z_][\w./@+~ -]*")
_READERS = ("cat", "nl", "head", "tail", "less", "open")
_READERS_WITH_A_PATTERN = ("sed", "awk", "grep", "egrep", "rg")
_SED_RANGE = re.compile(r"[\d,+$]+p")
_REFUSAL_IS_WITHIN = 400


@frozen(kw_only=True)
class Effect:
    """What a move does to the workspace, as far as its action and its output tell."""

    looks: bool
    """It reads, searches or lists files, and neither changes nor runs anything."""
    edits: bool
    files: frozenset[str]
    """Those that it names. An edit that names none may have changed any."""

    def names(self, path: str) -> bool:
        """Whether one of its files is this one, from whichever folder each was named."""
        return any(
            f"/{path}".endswith(f"/{each}") or each.endswith(f"/{path}") for each in self.files
        )

    def shares_a_file(self, other: Effect) -> bool:
        """Whether the two name one file."""
        return not self.files.isdisjoint(other.files) or any(map(self.names, other.files))

    def outdates(self, earlier: Effect) -> bool:
        """Whether, after this, the earlier move might give another output."""
        is_about_files = earlier.looks and earlier.files and self.files
        return self.edits and (not is_about_files or self.shares_a_file(earlier))


def effect_of(move: Move) -> Effect:
    """An edit that its tool refused has changed nothing."""
    action = move.action
    kinds = kinds_of(action)
    script = action.command or ""
    commands = without_documents(script)
    writes = "edit" in kinds or bool(
        _WRITES_BY_SCRIPT.search(script) or _WRITES_BY_PROGRAM.search(_QUOTED.sub("q", commands))
    )
    if action.file is not None:
        named = [action.file]
    else:
        named = [*_FILE_NAME.findall(commands), *_files_read(commands)]
        # A script or a patch has them in its text.
        if _WRITES_BY_SCRIPT.search(script) or (writes and not named):
            named += _FILE_NAME.findall(action.title)
    return Effect(
        looks=not writes and bool(kinds & _LOOKING) and kinds <= {*_LOOKING, OTHER},
        edits=writes and not _REFUSED.search((move.output or "")[:_REFUSAL_IS_WITHIN]),
        files=frozenset(normpath(each).lstrip("/").removeprefix("../") for each in named),
    )


def _files_read(commands: str) -> Iterator[str]:
    """Their place tells also those whose names have no ending, as `Makefile`."""
    program, operands = "", 0
    for word in _WORD.findall(commands):
        if word[0] in ";&|\n":
            program, operands = "", 0
        elif not program:
            program = word
        elif not word.startswith("-") and not word.isdecimal():
            operands += 1
            is_read = program in _READERS or (program in _READERS_WITH_A_PATTERN and operands > 1)
            name = word.strip("'\"")
            if is_read and _PATH.fullmatch(name) and not _SED_RANGE.fullmatch(name):
                yield name
