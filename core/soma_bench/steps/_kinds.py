"""What kind of work an action does, whichever agent took it."""

from __future__ import annotations

import re
from functools import lru_cache

from soma_bench.steps._reader import Action

OTHER = "other"

# A command is of the first kind that matches it.
_COMMANDS = {
    "test": r"py\.?test|tox|nox|unittest|nosetests|jest|vitest|mocha|rspec|phpunit|ctest|doctest"
    r"|run_?tests(\.\w+)?|test|(go|cargo|make|mvnw?|gradlew?|dotnet|npm|yarn|pnpm|django|\S+\.py)"
    r" (-\S+ |run |clean )*(next)?test\S*",
    "install or build": r"pip[\d.]*|uv (pip|sync)|conda|apt(-get)?|make|cmake|gcc|g\+\+|tsc|npm"
    r"|yarn|pnpm|mvnw?|gradlew?|(cargo|go|dotnet) (build|check)|\w+-build|setup\.py",
    "run a program": r"python[\d.]*|\S+\.(py|sh|js)|node|ruby|java|bash|sh|(cargo|go) run",
    "edit": r"(sed|perl) (-\w+ )*-\w*i\S*|apply_patch|patch|git apply|edit|insert|create|tee"
    r"|(cat|echo|printf)\b[^>]*(?<![2&])>(?!&).*",
    "search": r"e?grep|rg|ag|git (--\S+ )*grep|search_dir|search_file",
    "git": r"git|diff",
    "list files": r"ls|tree|find|fd|find_file",
    "read a file": r"cat|sed|nl|head|tail|awk|less|open|goto|scroll_up|scroll_down",
}
# Of a script that does several things, the first of these is taken to make most of its output.
_BY_OUTPUT = (
    "test",
    "install or build",
    "run a program",
    "read a file",
    "git",
    "search",
    "list files",
    "edit",
)
_TOOLS = {
    "search": r"grep|search(_dir|_file)?|rg",
    "list files": r"ls|glob|find(_file)?|list_\w+",
    "read a file": r"read(_?file)?|view|open|goto|scroll_\w+",
    "edit": r"(multi|notebook)?edit(_file)?|write(_file)?|create|insert|str_replace|undo_edit"
    r"|apply_patch",
}

_HERE_DOCUMENT = re.compile(r"<<-?\s*['\"]?(\w+)['\"]?([^\n]*)\n.*?(\n\s*\1\b|\Z)", re.DOTALL)
_EDITED_LINES = re.compile(r"\A\s*(edit|insert)\b.*", re.DOTALL)  # as SWE-agent writes them
_QUOTED_OR_COMMENT = re.compile(r"""'[^']*'|"(?:[^"\\]|\\[\s\S])*"|(?<!\S)#.*""")
_BLANKS = re.compile(r"([ \t]|\\\n)+")
_SEPARATOR = re.compile(r"&&|\|\||[;\n]")
# Variables, wrappers and folders ahead of the program that does the work.
_LEAD_IN = re.compile(
    r"([\s(]+|\w+=\S*|\S*/(?=\S)|(sudo|env|time|xargs|npx|do|then|timeout( -\S+)* \S+"
    r"|(uv|poetry|pipenv|hatch|pdm|conda) run( -n \S+)?|bundle exec)( -\S+)* )*"
)
_PYTHON = re.compile(r"(python[\d.]*|coverage run) (-[WX] \S+ |-\S+ )*(\S*/)?")


def kind_of(action: Action | None) -> str:
    """One of a few plain names, such as `test` or `read a file`."""
    if action is None:
        return OTHER
    if action.command is None:
        # An editor has its verb in an argument.
        verb = str(action.arguments.get("command") or action.tool).lower()
        return next((kind for kind, names in _TOOLS.items() if re.fullmatch(names, verb)), OTHER)
    found = _kinds_of_script(action.command)
    return next((kind for kind in _BY_OUTPUT if kind in found), OTHER)


def kinds_of(action: Action) -> frozenset[str]:
    """The kind of each thing that it does, as a script may do several."""
    if action.command is None:
        return frozenset([kind_of(action)])
    return _kinds_of_script(action.command)


def without_documents(script: str) -> str:
    """Its commands, without the lines that it hands to them as input."""
    return _EDITED_LINES.sub(r"\1", _HERE_DOCUMENT.sub(r"\2", script))


@lru_cache(maxsize=512)
def _kinds_of_script(script: str) -> frozenset[str]:
    script = _BLANKS.sub(" ", _QUOTED_OR_COMMENT.sub("''", without_documents(script)))
    return frozenset(map(_kind_of_pipeline, _SEPARATOR.split(script)))


def _kind_of_pipeline(pipeline: str) -> str:
    """Its later commands only filter the output, unless they take that as their arguments."""
    first, *later = re.split(r"\||(?<= )-exec ", pipeline)
    takers = [each for each in later if "xargs" in each or "{}" in each]
    kinds = map(_kind_of_command, [*takers, first])
    return next((kind for kind in kinds if kind != OTHER), OTHER)


def _kind_of_command(command: str) -> str:
    command = _LEAD_IN.sub("", command, count=1).strip()
    if command.startswith("test -"):  # the shell's own, about a file
        return OTHER
    # What Python runs, as in `python -m pytest`, tells more than Python does.
    readings = [command]
    if python := _PYTHON.match(command):
        readings.append(command[python.end() :])
    for kind, programs in _COMMANDS.items():
        if any(re.match(rf"({programs})(\s|$)", each) for each in readings):
            return kind
    return OTHER
