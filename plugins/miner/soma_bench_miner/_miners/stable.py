"""Shortens each tool result once, on first sight, and never touches it again.

What a result becomes depends only on the results before it, so every request extends the last
one and the provider's prompt cache always holds. From harmless to lossy:

1. Terminal noise goes: colours, overwritten progress bars, long rules, line-number padding.
2. Output that the agent has already been shown, whole or in stretches, becomes a reference.
3. In a log, a run of look-alike lines keeps its ends. A long log keeps its start, its end and
   the failures in between, each traceback once.
4. In long source code, a docstring or comment keeps its first lines. A very long numbered
   listing keeps its start and an outline of the rest, with the line numbers needed to ask for
   more. Asked for again, these lines are shown.

Code that stays is never reworded or re-indented, because the agent's edits must match it. What a
search tool finds is never cut, nor is a sub-agent's report: the agent asked for just that.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any

Message = dict[str, Any]

# Sizes are in characters.
SMALL = 300  # a result under this is only cleaned
LABELLED = 600  # a result over this gets a label, so that later ones can refer to it
WORTH_A_MARKER = 200
LOG_HEAD, LOG_TAIL, LOG_FAILURES = 1000, 1500, 4000
PROSE = 3000  # code over this loses the bulk of its docstrings and comments
LISTING, LISTING_HEAD = 8000, 4000
CODE = 24000  # code without line numbers is hard to ask for again, so it is cut last
LONG_LINE = 2000
REPEAT_LINES = 4

NEVER_CUT = ("grep", "glob", "agent", "task")  # the tools' names, in lower case

# Agents without tool calls get their output back as a user message that starts like this.
OUTPUT = re.compile(r"\s*(<returncode>|<output>|observation:)", re.IGNORECASE)
# Claude Code adds notes of its own to tool results. They are instructions, so they stay.
REMINDER = re.compile(r"(?ms)(\n{0,2}^<system-reminder>.*?(?:</system-reminder>\n?|\Z))")
# Codex's scripts may print a command's whole result, which makes its output one line of JSON.
IN_JSON = re.compile(r'(?m)^(\{"chunk_id":[^\n]{0,300}?"output": ?)("(?:[^"\\\n]|\\.)*")')
ESCAPE = re.compile(r"\x1b(\[[0-9;?]*[A-Za-z]|\][^\x07\n]{0,500}\x07)")
RULE = re.compile(r"([=_*#~-] ?)\1{11,}")
NUMBERED = re.compile(r" *(\d{1,7})(?:\t|[:.|→] ?| |$)")
DEFINITION = re.compile(
    r"\s*(?:(?:export|pub|async|public|private|protected|static|default)\s+)*"
    r"(?:def|class|function|func|fn|struct|enum|interface|impl|trait|type|module)\s+[\w(]"
)
DOCSTRING = re.compile(r'\s*[rRuU]?"""')
COMMENT = re.compile(r"\s*(?:#(?: |$)|//|\*(?: |$))")
STATEMENT = re.compile(
    r"[+-]?\s*(?:(?:import|from|return|if|for|while|def|class|const|let|var|func|fn)\s|#include)"
    r"|[+-]?\s*[\w.\[\]]+ [+|:-]?= |.*[{};]$"
)
PATCH = re.compile(r"^@@ -\d+", re.MULTILINE)
MATCH = re.compile(r"[\w./-]+\.\w+[:-]")
FAILURE = re.compile(
    r"(?:error|exception|warning)s?\b|\bfail|traceback|assert|panic|fatal|not found|no such|denied"
    r"|^E {2,}|^> {2,}|^\s*File \"|^\S+:\d+: ",
    re.IGNORECASE,
)
ERROR = re.compile(r"E {2,}\S|[\w.]*(?:Error|Exception)\b")
PASSED = re.compile(r"\bPASSED\b|\.\.\. ok$|^ok \d|^--- PASS|^\s*[✓✔] ")
CHATTER = re.compile(
    r"\s*(?:Requirement already|Collecting|Downloading|Using cached|Compiling|Unpacking"
    r"|Setting up|Selecting previously|Preparing to|Get:\d|copying|creating|adding) "
)
HARNESS = re.compile(
    r"\s*</?(?:returncode|output|warning|note|important|elided|persisted-output|tool_use_error)"
    r"|\.\.\. \[\d+ \w+ truncated\]",
    re.IGNORECASE,
)


@dataclass
class Line:
    text: str
    body: str
    """The text without its line number."""
    number: int | None = None
    fixed: bool = False
    """The harness wrote it, not the command, so it may be an instruction."""
    dropped: bool = False
    seen_in: int | None = None
    """The block that already shows it."""

    @property
    def shown(self) -> bool:
        return not self.dropped and self.seen_in is None


class Reader:
    """What the agent has been shown so far, and what each result became."""

    def __init__(self) -> None:
        self.results: list[tuple[str, str]] = []  # each one's tool and text
        self.shortened: list[str] = []
        self.blocks: list[list[str | None]] = []  # each block's lines; None where not shown
        self.whole: dict[str, int] = {}
        self.stretches: dict[tuple[str | None, ...], tuple[int, int]] = {}
        self.withheld: set[str] = set()

    def read(self, tool: str, text: str) -> None:
        pieces = REMINDER.split(text)  # output and reminders, in turn
        pieces[::2] = [self.shorten_all(tool, piece) for piece in pieces[::2]]
        self.results.append((tool, text))
        self.shortened.append("".join(pieces))

    def shorten_all(self, tool: str, text: str) -> str:
        pieces = IN_JSON.split(text)  # plain output, the start of a result, and its quoted output
        for index, piece in enumerate(pieces):
            if index % 3 == 0:
                pieces[index] = self.shorten(tool, piece) or piece
            elif index % 3 == 2:
                pieces[index] = self.shorten_quoted(tool, piece)
        return "".join(pieces)

    def shorten_quoted(self, tool: str, quoted: str) -> str:
        try:
            output = json.loads(quoted)
        except ValueError:  # the agent has cut it in the middle of an escape
            return self.shorten(tool, quoted)
        short = self.shorten(tool, output)
        return quoted if short == output else json.dumps(short, ensure_ascii=False)

    def shorten(self, tool: str, original: str) -> str:
        text = clean(original)
        if len(text) < SMALL:
            return text if text.strip() else original
        if text in self.whole:
            return f"Same response as in [[BLOCK {self.whole[text]}]]."
        lines = parse(text)
        mark_harness(lines)
        listing = any(line.number is not None for line in lines)
        self.mark_repeats(lines)
        code = listing or is_code(text, lines)
        may_cut = tool.lower() not in NEVER_CUT
        if may_cut and code:
            self.trim_code(lines, listing)
        elif may_cut:
            trim_log(lines)
        short = render(lines)
        if len(short) < LABELLED:
            return short
        label = self.remember(lines)
        if not (code and any(line.dropped for line in lines)):
            self.whole[text] = label
        return f"[[BLOCK {label}]]\n{short}\n[[/BLOCK {label}]]"

    def mark_repeats(self, lines: list[Line]) -> None:
        bodies = [line.body for line in lines]
        start = 0
        while start < len(lines):
            label, at = self.stretches.get(tuple(bodies[start : start + REPEAT_LINES]), (0, 0))
            earlier = self.blocks[label - 1] if label else []
            end = start
            last = min(len(lines), start + len(earlier) - at)
            while end < last and earlier[at + end - start] == bodies[end]:
                end += 1
            # The ends stay: they say which stretch is meant, and give a change its context.
            filled = [index for index in range(start, end) if bodies[index].strip()]
            for line in lines[filled[0] + 1 : filled[-1]] if filled else []:
                line.seen_in = label
            start = max(end, start + 1)

    def trim_code(self, lines: list[Line], listing: bool) -> None:
        fresh = [line for line in lines if line.shown]
        unwanted = prose(lines) if size(fresh) > PROSE else []
        numbered = [line for line in fresh if line.number is not None]
        if size(numbered) > LISTING:
            rest = numbered[fitting(numbered, LISTING_HEAD) :]
            unwanted += [line for line in rest if not DEFINITION.match(line.body)]
        bodies = {line.body for line in unwanted if line.shown}
        if 2 * len(bodies & self.withheld) <= len(bodies):  # else the agent is asking again
            self.withheld |= bodies
            for line in unwanted:
                line.dropped = line.seen_in is None
        if not listing:
            keep_ends(lines, CODE * 2 // 3, CODE // 3)

    def remember(self, lines: list[Line]) -> int:
        bodies = [line.body if line.shown else None for line in lines]
        self.blocks.append(bodies)
        for at in range(len(bodies) - REPEAT_LINES + 1):
            stretch = tuple(bodies[at : at + REPEAT_LINES])
            if None not in stretch:
                self.stretches.setdefault(stretch, (len(self.blocks), at))
        return len(self.blocks)


def clean(text: str) -> str:
    lines = [line.rstrip("\r").rpartition("\r")[2] for line in ESCAPE.sub("", text).split("\n")]
    return "\n".join(lines)


def parse(text: str) -> list[Line]:
    """The lines, with their numbers if this is a listing: most lines count upwards."""
    texts = text.split("\n")
    found = [NUMBERED.match(each) for each in texts]
    numbers = [int(match[1]) for match in found if match]
    steps = sum(after == before + 1 for before, after in pairwise(numbers))
    if 2 * steps < len(texts) - 6 or steps < 3:
        return [Line(each, each) for each in texts]
    return [
        Line(each.lstrip(" "), each[match.end() :], int(match[1])) if match else Line(each, each)
        for each, match in zip(texts, found, strict=True)
    ]


def mark_harness(lines: list[Line]) -> None:
    notice_ends = 0
    for index, line in enumerate(lines):
        if line.text == "<warning>":
            ahead = [each.text.startswith("</warning>") for each in lines[index : index + 20]]
            notice_ends = index + ahead.index(True) if any(ahead) else 0
        line.fixed = index < notice_ends or bool(HARNESS.match(line.text))


def is_code(text: str, lines: list[Line]) -> bool:
    """Source, a patch or search results, as opposed to a log."""
    if PATCH.search(text):
        return True
    if re.search(r"^(?:E {3}|Traceback \(|FAILED |=+ test session)", text, re.MULTILINE):
        return False
    filled = [line.text[:200] for line in lines if line.text.strip()]
    code = sum(bool(STATEMENT.match(each) or MATCH.match(each)) for each in filled)
    return 8 * code >= len(filled) and max(len(line.text) for line in lines) < CODE


def prose(lines: list[Line]) -> list[Line]:
    """The lines of docstrings and comments, less the first three and the last of each."""
    found: list[Line] = []
    start = None
    for index, (above, line) in enumerate(pairwise(lines), 1):
        if line.fixed:  # the harness has cut something out, maybe the closing quotes
            start = None
        elif start is not None and '"""' in line.body:
            found += lines[start + 3 : index]
            start = None
        elif start is None and above.body.endswith(":") and DOCSTRING.match(line.body):
            start = index if line.body.count('"""') == 1 else None
    for comment, group in groupby(lines, key=lambda line: bool(COMMENT.match(line.body))):
        found += list(group)[3:-1] if comment else []
    return found


def trim_log(lines: list[Line]) -> None:
    for line in lines:
        line.text = RULE.sub(r"\1\1\1\1", line.text)
        if len(line.text) > LONG_LINE:
            half = LONG_LINE // 2
            line.text = line.body = f"{line.text[:half]}[[Omitted]][[/Omitted]]{line.text[-half:]}"
    for _, group in groupby(lines, key=shape):
        alike = list(group)
        # Rows that differ only in their numbers may be the very data that was asked for.
        spared = 1 if shape(alike[0]) in ("passed", "chatter") else 10
        for line in alike[spared:-spared]:
            line.dropped = True
    fresh = [line for line in lines if line.shown]
    if size(fresh) < 1.5 * (LOG_HEAD + LOG_TAIL):
        return
    drop_echoes(fresh)
    fresh = [line for line in lines if line.shown]
    keep_ends(fresh, LOG_HEAD, LOG_TAIL)
    room = LOG_FAILURES
    for index, line in enumerate(fresh):
        if room > 0 and FAILURE.search(line.text) and not PASSED.search(line.text):
            for near in fresh[max(index - 1, 0) : index + 3]:
                room -= len(near.text) * near.dropped
                near.dropped = False


def drop_echoes(lines: list[Line]) -> None:
    """Many tests that fail for one reason print the same frames. The error lines stay."""
    first: dict[tuple[str, ...], int] = {}
    for at in range(len(lines) - REPEAT_LINES + 1):
        stretch = lines[at : at + REPEAT_LINES]
        if first.setdefault(tuple(line.text for line in stretch), at) <= at - REPEAT_LINES:
            for line in stretch:
                line.dropped = not ERROR.match(line.text)


def shape(line: Line) -> str:
    if PASSED.search(line.text):
        return "passed"
    return "chatter" if CHATTER.match(line.text) else re.sub(r"\d+", "0", line.text)


def keep_ends(lines: list[Line], head: int, tail: int) -> None:
    fresh = [line for line in lines if line.shown]
    for line in fresh[fitting(fresh, head) : len(fresh) - fitting(fresh[::-1], tail)]:
        line.dropped = True


def fitting(lines: list[Line], room: int) -> int:
    """How many of the first lines it takes to fill the room."""
    for count, line in enumerate(lines, 1):
        room -= len(line.text) + 1
        if room <= 0:
            return count
    return len(lines)


def size(lines: list[Line]) -> int:
    return sum(len(line.text) + 1 for line in lines)


def render(lines: list[Line]) -> str:
    for line in lines:
        if line.fixed:
            line.dropped, line.seen_in = False, None
    parts = []
    for (dropped, seen_in), group in groupby(lines, key=lambda line: (line.dropped, line.seen_in)):
        run = list(group)
        if not (dropped or seen_in) or size(run) < WORTH_A_MARKER:
            for line in run:
                line.dropped, line.seen_in = False, None
            parts += [line.text for line in run]
            continue
        numbers = [line.number for line in run if line.number is not None]
        marks = [f"Same response as in [[BLOCK {seen_in}]]."] if seen_in else []
        if numbers:
            cited = f"source line {numbers[0]} ~ source line {numbers[-1]}"
            marks.insert(0, f"[[Omitted]] {cited} Omitted [[/Omitted]]")
        parts.append(" ".join(marks) or "[[Omitted]][[/Omitted]]")
    return "\n".join(parts)


def slots(messages: list[Message]) -> Iterator[tuple[str, Message, str]]:
    """Each tool's name, with the object and key that hold its output as text."""
    tools: dict[str | None, str] = {}
    for message in messages:
        for call in message.get("tool_calls") or blocks(message, "tool_use"):
            tools[call.get("id")] = call.get("function", call).get("name") or ""
        # Chat has a message for each result, and Anthropic a block in a user message.
        results = [message] if message.get("role") == "tool" else blocks(message, "tool_result")
        for result in results:
            tool = tools.get(result.get("tool_call_id") or result.get("tool_use_id"), "")
            yield from ((tool, holder, key) for holder, key in text_slots(result))
        if message.get("role") == "user" and not results:
            for holder, key in text_slots(message)[:1]:
                if OUTPUT.match(holder[key]):
                    yield "", holder, key


def blocks(message: Message, kind: str) -> list[Message]:
    content = message.get("content")
    return [b for b in content if b.get("type") == kind] if isinstance(content, list) else []


def text_slots(holder: Message) -> list[tuple[Message, str]]:
    content = holder.get("content")
    if isinstance(content, str):
        return [(holder, "content")]
    return [(part, "text") for part in content or [] if isinstance(part.get("text"), str)]


reader = Reader()  # only saves time: a new one gives the same answers


def compress_messages(messages: list[Message]) -> list[Message]:
    global reader
    places = list(slots(messages))
    results = [(tool, holder[key]) for tool, holder, key in places]
    if any(new != known for new, known in zip(results, reader.results, strict=False)):
        reader = Reader()
    for tool, text in results[len(reader.results) :]:
        reader.read(tool, text)
    for (_, holder, key), short in zip(places, reader.shortened, strict=False):
        holder[key] = short
    return messages
