"""Texts without what differs by chance, or by the tool that printed them."""

from __future__ import annotations

import contextlib
import re
from functools import lru_cache

from soma_bench import files
from soma_bench.steps._reader import Action

_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_TEMPORARY = re.compile(
    r"soma-local-\w+/\w+|(?<=/tmp/)(?!soma-local-)[\w.-]+|\btmp[._-]?\w{6,10}(?=[/.\s]|$)"
    r"|pytest-\d+|\b[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}\b"
)
_CLOCKS_AND_IDS = re.compile(
    r"\b(?:\d{4}-\d\d-\d\d(?:T[\d:.]+Z?)?|\d\d?:\d\d(?::\d\d(?:[.,]\d+)?| [AP]M|(?![:\d]))"
    rf"|(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*(?=,? (?:{_MONTH}|\d))|{_MONTH} +\d\d?\b"
    r"|\d+\.\d+ ?(?:ms|s|secs?|seconds)\b|(?<=[ (]in )\d+ ?(?:ms|s)\b|\d+m[\d.]+s\b"
    r"|1[5-9]\d{8}(?:\d{3}|\d{6}|\d{9}|\.\d+)?\b|0x[\da-f]{6,}|(?=[a-f]*\d)(?=\d*[a-f])[\da-f]{7,}\b"
    r"|(?:call|toolu|msg)_(?=[A-Za-z_]*\d)\w+|(?:pid|PID)[ :=]+\d+"
    r"|(?:localhost|127\.0\.0\.1):\d+)"
)
# What agents put around an output. A search finds `\n` several times sooner than `^`.
_WRAPPING = re.compile(
    r"\n(?:(?:Chunk ID|Wall time|Original token count|Exit code|Total output lines):.*"
    r"|Process (?:exited with code|running with session ID) \d+|(?:Output|OBSERVATION):"
    r"|<returncode>.*|</?\w+>|Here's the result of running .*|\[File: .*\]|bash-\$"
    r"|\((?:Open file|Current directory): .*|\(\d+ more lines \w+\)"
    r"|\(?(?:\w+ completed with )?no output\)?|Your command ran successfully and did not .*)$",
    re.MULTILINE,
)
COLOUR_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# A line's number, after any file's name.
_MARGIN = re.compile(r"\n(?:[\w./-]+\.\w+(?::(?:\d+:)?|-\d+-)| *\d+(?:\t|→|[:|-](?!\d)))")
_COMMENT = re.compile(r"^\s*# .*", re.MULTILINE)
_WORDING = ("description", "explanation", "justification", "thought", "todos", "plan", "timeout")


@lru_cache(maxsize=512)
def without_noise(text: str) -> str:
    """Without temporary names, clocks, durations, ids and spacing, to compare two attempts."""
    if text.startswith("{"):
        text = _unwrapped(text)
    text = _TEMPORARY.sub("#", _WRAPPING.sub("\n", COLOUR_CODE.sub("", f"\n{text}")))
    return " ".join(_CLOCKS_AND_IDS.sub("#", text).split())


@lru_cache(maxsize=512)
def content_lines(text: str) -> tuple[str, ...]:
    """The lines of an output as any tool would show them: no numbers, wrapping or spacing."""
    if text.startswith("{"):
        text = _unwrapped(text)
    text = COLOUR_CODE.sub("", f"\n{text}").replace("\r", "")
    lines = _MARGIN.sub("\n", _WRAPPING.sub("\n", text)).split("\n")
    return tuple(filter(None, map(" ".join, map(str.split, lines))))


def deed_of(action: Action, *, across_attempts: bool = False) -> str:
    """What it does, without the words that only explain it. Attempts differ in temporary names."""
    if action.command is None:
        arguments = sorted(each for each in action.arguments.items() if each[0] not in _WORDING)
        deed = " ".join([action.tool, *(f"{name}={value}" for name, value in arguments)])
    else:
        deed = _tidied(action.command)
    return _TEMPORARY.sub("#", deed) if across_attempts else deed


@lru_cache(maxsize=512)
def _tidied(command: str) -> str:
    command = _COMMENT.sub("", command).strip()
    if "\n" in command:  # in a longer one, indentation may be all that an edit changes
        return command
    return re.sub(r"""('[^']*'|"[^"]*")|\s+""", lambda found: found[1] or " ", command)


def _unwrapped(text: str) -> str:
    """Some agents give an output as JSON, with its exit code and duration."""
    with contextlib.suppress(ValueError):
        if isinstance(output := files.loads(text).get("output"), str):
            return output
    return text
