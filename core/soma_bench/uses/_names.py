"""The paths and symbols that an action has in common with earlier output."""

from __future__ import annotations

import re
from collections.abc import Iterator
from posixpath import basename

from soma_bench.steps import Action
from soma_bench.uses import _words as words
from soma_bench.uses._edits import texts_of
from soma_bench.uses._history import Found, History, Text, latest, showing
from soma_bench.uses._matching import Clue, readable

_LISTS_FILES = re.compile(r"(?:^|[;&|] *)(?:ls|find|tree)\b|^(?:LS|[Gg]lob|list_\w+)$")
_SIMPLE_COMMAND = re.compile(r"[^;&|]+")
_BARE_NAME = re.compile(r"[\w.][\w.-]*")
_TAKES_NO_PATH = ("echo", "printf", "grep", "git", "pip", "npm", "cargo", "go", "make")
_QUOTED = re.compile(r"""(['"]).*?\1""")
_SEARCH = re.compile(r"""\b(?:[ef]?grep|rg|ag|search_\w+)(?: +-\S+)* +('[^']*'|"[^"]*"|\S+)""")
_SEARCH_FIELDS = ("pattern", "query", "search_term")
_PROGRAM_AND_VERB = re.compile(r"\b(?:git|pip|npm|cargo|go) +\w+")
_DEFINING = "(?:def|class|function|func|fn|struct|interface)"


def of_paths(action: Action, history: History) -> Iterator[Found]:
    """The paths that the action names, each as far as an output had shown it."""
    written = history.given + history.own
    for path in dict.fromkeys(words.paths_in("\n".join(texts_of(action)))):
        parts = path.split("/")
        for start in range(_known_folders(parts, written), len(parts)):
            end = "/".join(parts[start:])
            if not _is_particular(end, is_whole=start == 0):
                break
            if output := latest(history.outputs, clue := Clue(end, "path")):
                yield clue, output
                break
    yield from _listed(action, history)


def _known_folders(parts: list[str], written: list[Text]) -> int:
    """How many leading folders need no output, as `/repo` does not. A file keeps its own folder."""
    for count in range(len(parts) - 1, 0, -1):
        if latest(written, Clue("/".join(parts[:count]), "symbol")):
            is_rest_known = latest(written, Clue("/".join(parts[count:]), "symbol"))
            return count if is_rest_known else min(count, len(parts) - 2)
    return 0


def _is_particular(end: str, *, is_whole: bool) -> bool:
    if words.is_file_name(end):
        return True
    return words.is_uncommon(end) and (is_whole or "/" in end or words.is_symbol(end))


def _listed(action: Action, history: History) -> Iterator[Found]:
    """A name like `Makefile` or `billing` is a path if a listing of files has it."""
    for name in dict.fromkeys(_operands(action)):
        if not words.is_name(name) or words.is_file_name(name):
            continue
        entry = re.compile(rf"(?:^|[\s/>]){re.escape(name)}(?:$|[\s/*<])")
        for output in showing(history.outputs, clue := Clue(name, "path")):
            if _lists_files(output.action) and entry.search(output.content):
                yield clue, output
                break


def _operands(action: Action) -> Iterator[str]:
    """The last part of whatever stands where a path may stand."""
    if action.command is None:
        paths = (value for name, value in action.arguments.items() if name.endswith("path"))
        yield from (basename(str(path)) for path in paths)
        return
    first_line = _QUOTED.sub("", action.command.partition("\n")[0])
    for command in map(str.split, _SIMPLE_COMMAND.findall(first_line)):
        if command and command[0] not in _TAKES_NO_PATH:
            yield from filter(_BARE_NAME.fullmatch, command[1:])


def _lists_files(action: Action | None) -> bool:
    return action is not None and bool(_LISTS_FILES.search(action.command or action.tool))


def of_symbols(action: Action, history: History) -> Iterator[Found]:
    """The symbols that the action names. A plain word is one if an output has shown it as code."""
    text = _PROGRAM_AND_VERB.sub("", readable("\n".join(texts_of(action))))
    is_brief = not any("\n" in each.strip() for each in texts_of(action))
    searched = _searched_words(action)
    for word in dict.fromkeys(words.WORD.findall(text)):
        defined = rf"{_DEFINING} {word}\b ?[(:{{]"
        if words.is_symbol(word):
            output = latest(history.outputs, Clue(word, "symbol"))
        elif word in searched and words.is_name(word):
            called_set_or_quoted = rf"\b{word}(?:\(| = )|['`]{word}['`]"
            output = _shown_as(f"{defined}|{called_set_or_quoted}", word, history)
        elif is_brief and (words.is_uncommon(word) or (word.istitle() and words.is_name(word))):
            output = _shown_as(defined, word, history)
        else:
            continue
        if output:
            yield Clue(word, "symbol"), output


def _searched_words(action: Action) -> list[str]:
    patterns = _SEARCH.findall(action.command or "")
    patterns += [str(action.arguments.get(name, "")) for name in _SEARCH_FIELDS]
    return words.WORD.findall(" ".join(patterns))


def _shown_as(pattern: str, word: str, history: History) -> Text | None:
    clue = Clue(word, "symbol")
    if latest(history.own, clue) or latest(history.given, clue):
        return None
    outputs = showing(history.outputs, clue)
    return next((output for output in outputs if re.search(pattern, output.content)), None)
