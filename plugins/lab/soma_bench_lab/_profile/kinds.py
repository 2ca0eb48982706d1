"""What kind of work an action does, whichever agent took it."""

from __future__ import annotations

import re

from soma_bench_lab._steps import Action

OTHER = "other"

# Of a command that does several things, the first kind here is taken to make most of its output.
_COMMANDS = {
    "test": r"py\.?test|tox|nox|unittest|jest|vitest|mocha|rspec|ctest|runtests(\.\w+)?|doctest"
    r"|test|(go|cargo|make|mvn|gradlew?|npm|yarn|pnpm|\S+\.py) (run )?test\S*",
    "install or build": r"pip[\d.]*|uv (pip|sync)|conda|apt(-get)?|make|cmake|gcc|g\+\+|tsc|npm"
    r"|yarn|pnpm|mvn|gradlew?|(cargo|go) build|setup\.py",
    "run a program": r"python[\d.]*|\S+\.(py|sh|js)|node|ruby|java|bash|sh|(cargo|go) run",
    "edit": r"(sed|perl) (-\w+ )*-\w*i\S*|apply_patch|patch|git apply|edit|insert|create|tee"
    r"|(cat|echo|printf)\b[^>]*(?<![2&])>(?!&).*",
    "search": r"e?grep|rg|ag|git grep|search_dir|search_file",
    "git": r"git|diff",
    "list files": r"ls|tree|find|fd|find_file",
    "read a file": r"cat|sed|nl|head|tail|awk|less|open|goto|scroll_up|scroll_down",
}
_TOOLS = {
    "search": r"grep|search(_dir|_file)?|rg",
    "list files": r"ls|glob|find(_file)?|list_\w+",
    "read a file": r"read(_?file)?|view|open|goto|scroll_\w+",
    "edit": r"(multi|notebook)?edit(_file)?|write(_file)?|create|insert|str_replace|undo_edit"
    r"|apply_patch",
}

_HERE_DOCUMENT = re.compile(r"<<-?\s*['\"]?(\w+)['\"]?([^\n]*)\n.*?(\n\s*\1\b|\Z)", re.DOTALL)
_QUOTED = re.compile(r"'[^']*'|\"(?:[^\"\\]|\\.)*\"")
_SEPARATOR = re.compile(r"&&|\|\||[;\n]")
# Variables, wrappers and folders ahead of the program that does the work.
_LEAD_IN = re.compile(
    r"([\s(]+|\w+=\S*|(sudo|env|time|xargs|npx|do|then|uv run|timeout \S+) |\S*/(?=\S))*"
)
_PYTHON = re.compile(r"python[\d.]* (-m )?(\S*/)?")


def kind_of(action: Action | None) -> str:
    """One of a few plain names, such as `test` or `read a file`."""
    if action is None:
        return OTHER
    if action.command is None:
        # An editor has its verb in an argument.
        verb = str(action.arguments.get("command") or action.tool).lower()
        return next((kind for kind, names in _TOOLS.items() if re.fullmatch(names, verb)), OTHER)
    return _kind_of_script(action.command)


def _kind_of_script(script: str) -> str:
    script = _QUOTED.sub("''", _HERE_DOCUMENT.sub(r"\2", script))
    found: set[str] = set()
    for pipeline in _SEPARATOR.split(script):
        first, *later = pipeline.split("|")
        # The later commands only filter its output, unless they take that as their arguments.
        found.update(map(_kind_of_command, [first, *(each for each in later if "xargs" in each)]))
    return next((kind for kind in _COMMANDS if kind in found), OTHER)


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
