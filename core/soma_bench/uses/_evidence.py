"""The lines that an edit has in common with earlier output."""

from __future__ import annotations

import re
from collections.abc import Iterator
from posixpath import basename

from soma_bench.steps import Action
from soma_bench.uses import _words as words
from soma_bench.uses._edits import targets_of, texts_of
from soma_bench.uses._history import Found, History, Text, latest, showing
from soma_bench.uses._matching import Clue, has_name, numbered_lines
from soma_bench.uses._sed import LineRange

# Fewer lines than this may be the same as those of another file by chance.
_FEWEST_COPIED = 3
_BOILERPLATE = re.compile(r"\s*(?:import |from \S+ import |#include|#!|if __name__)")
_NEIGHBOURS = 2
_NUMBER = re.compile(r"\d+")


def of_edit(action: Action, history: History) -> list[Found]:
    """The lines that the action quotes, addresses by number, or copies."""
    found: list[Found] = []
    has_quotes = False
    for target in dict.fromkeys(targets_of(action)):
        if isinstance(target, LineRange):
            found += _addressed(target, history)
        else:
            has_quotes = True
            found += _quoted(target, action, history.outputs)
    copied = list(_copied(action, history.outputs))
    if sum(not _BOILERPLATE.match(clue.text) for clue, _ in copied) >= _FEWEST_COPIED:
        found += [each for each in copied if not _BOILERPLATE.match(each[0].text)]
    if copied and not has_quotes:
        found += _of_same_file(action, copied, history.outputs)
    return found


def _quoted(quoted: str, action: Action, outputs: list[Text]) -> Iterator[Found]:
    passages = list(words.passages(quoted))
    # Something as short as `x = 1` may be in any output, so it must come from the edited file.
    if not passages and words.is_short_code(quoted):
        passages = [quoted.strip()]
        names = _file_names(" ".join(texts_of(action)))
        outputs = [output for output in outputs if any(map(output.is_about, names))]
    for passage in passages:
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
    names = _file_names(first_lines)
    for clue, _ in copied:
        for output in showing(outputs, clue):
            if any(map(output.is_about, names)):
                yield clue, output
                break


def _file_names(text: str) -> list[str]:
    return [name for name in map(basename, words.paths_in(text)) if "." in name]
