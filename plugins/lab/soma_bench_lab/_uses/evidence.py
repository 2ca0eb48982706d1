"""What an action has in common with earlier output."""

from __future__ import annotations

import re
from collections.abc import Iterator
from posixpath import basename

from soma_bench_lab._steps import Action
from soma_bench_lab._uses import words
from soma_bench_lab._uses.edits import targets_of, texts_of
from soma_bench_lab._uses.history import History, Text, latest, showing
from soma_bench_lab._uses.matching import Clue, has_name, numbered_lines, readable
from soma_bench_lab._uses.sed import LineRange

Found = tuple[Clue, Text]
"""A clue, and the output that showed it."""

# Fewer lines than this may be the same as those of another file by chance.
_FEWEST_COPIED = 3
_BOILERPLATE = re.compile(r"\s*(?:import |from \S+ import |#include|#!|if __name__)")
_NEIGHBOURS = 2
_NUMBER = re.compile(r"\d+")
_DEFINING = "(?:def|class|function|func|fn|struct|interface)"


def of_edit(action: Action, history: History) -> list[Found]:
    """The lines that the action quotes, addresses by number, or copies."""
    found: list[Found] = []
    has_quotes = False
    for target in dict.fromkeys(targets_of(action)):
        if isinstance(target, LineRange):
            found += _addressed(target, history)
        else:
            has_quotes = True
            found += _quoted(target, history.outputs)
    copied = list(_copied(action, history.outputs))
    if sum(not _BOILERPLATE.match(clue.text) for clue, _ in copied) >= _FEWEST_COPIED:
        found += [each for each in copied if not _BOILERPLATE.match(each[0].text)]
    if copied and not has_quotes:
        found += _of_same_file(action, copied, history.outputs)
    return found


def _quoted(quoted: str, outputs: list[Text]) -> Iterator[Found]:
    for passage in words.passages(quoted):
        for clue in (Clue(passage, "lines"), Clue(passage, "fragment")):
            if output := latest(outputs, clue):
                yield clue, output
                break


def _addressed(lines: LineRange, history: History) -> Iterator[Found]:
    """From the file's latest listing that has an end of the range."""
    name = basename(lines.file)
    for output in reversed(history.outputs):
        if str(lines.first) not in output.content and str(lines.last) not in output.content:
            continue
        if name and not output.is_about(name) and not has_name(output.content, name):
            continue
        listed = numbered_lines(output.content)
        if lines.first not in listed and lines.last not in listed:
            continue
        since = (text.content for text in history.own if text.message > output.message)
        if any(str(lines.first) in _NUMBER.findall(text) for text in since):
            return  # the agent has written the number itself, as when it tries an edit again
        # An edit at a blank or short line is placed by the lines around it.
        for reach in (0, _NEIGHBOURS):
            clues = [
                Clue(f"{number}: {code}", "numbered")
                for number, code in listed.items()
                if lines.first - reach <= number <= lines.last + reach and words.is_telling(code)
            ]
            if clues:
                break
        yield from ((clue, output) for clue in clues if clue.is_in(output.content))
        return


def _copied(action: Action, outputs: list[Text]) -> Iterator[Found]:
    written = [text for text in texts_of(action) if "\n" in text]
    lines = dict.fromkeys(line.rstrip() for text in written for line in text.split("\n"))
    for line in filter(words.is_telling, lines):
        if output := latest(outputs, clue := Clue(line, "lines")):
            yield clue, output


def _of_same_file(action: Action, copied: list[Found], outputs: list[Text]) -> Iterator[Found]:
    """When a file that was read is written anew, every line that stays was taken from it."""
    first_lines = " ".join(text.partition("\n")[0] for text in texts_of(action))
    names = [name for name in map(basename, words.paths_in(first_lines)) if "." in name]
    for clue, _ in copied:
        for output in showing(outputs, clue):
            if any(map(output.is_about, names)):
                yield clue, output
                break


def of_paths(action: Action, history: History) -> Iterator[Found]:
    """The paths that the action names, each as far as an output had shown it."""
    written = history.given + history.own
    for path in dict.fromkeys(words.paths_in("\n".join(texts_of(action)))):
        parts = path.split("/")
        for start in range(_known_folders(parts, written), len(parts)):
            end = "/".join(parts[start:])
            if not words.is_uncommon(end) or (start and not _is_particular(end)):
                break
            if output := latest(history.outputs, clue := Clue(end, "path")):
                yield clue, output
                break


def _known_folders(parts: list[str], written: list[Text]) -> int:
    """How many leading folders need no output, as `/repo` does not. A file keeps its own folder."""
    for count in range(len(parts) - 1, 0, -1):
        if latest(written, Clue("/".join(parts[:count]), "symbol")):
            is_rest_known = latest(written, Clue("/".join(parts[count:]), "symbol"))
            return count if is_rest_known else min(count, len(parts) - 2)
    return 0


def _is_particular(end: str) -> bool:
    return "/" in end or words.is_file_name(end) or words.is_symbol(end)


def of_symbols(action: Action, history: History) -> Iterator[Found]:
    """The symbols that the action names."""
    text = readable("\n".join(texts_of(action)))
    is_brief = not any("\n" in each.strip() for each in texts_of(action))
    for word in dict.fromkeys(words.WORD.findall(text)):
        if words.is_symbol(word):
            output = latest(history.outputs, Clue(word, "symbol"))
        elif is_brief and words.is_uncommon(word):
            output = _defining(word, history)
        else:
            continue
        if output:
            yield Clue(word, "symbol"), output


def _defining(word: str, history: History) -> Text | None:
    """A plain word is a symbol if an output has shown its definition."""
    clue = Clue(word, "symbol")
    if latest(history.own, clue) or latest(history.given, clue):
        return None
    definition = re.compile(rf"{_DEFINING} {word}\b ?[(:{{]")
    outputs = showing(history.outputs, clue)
    return next((output for output in outputs if definition.search(output.content)), None)
