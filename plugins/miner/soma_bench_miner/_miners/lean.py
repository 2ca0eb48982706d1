"""Sends little twice, and keeps the code, failures and search results that are new to the agent.

1. Lines of output that an earlier result shows, under the same numbers, become a reference to it.
2. A log loses most passing tests and repeated frames. A long one also loses its plain middle.
3. The agent's remarks lose the code that is in view elsewhere, and long ones their middle.
   Its commands, tool calls, signed replies and answers to the user stay as they are.

What a message becomes depends only on the messages before it, so the provider's prompt cache
always holds. Shortened output that the agent asks for again at once is shown whole.

Each text is parsed into lines. The rules only mark lines as cut, and `render` writes the markers.
"""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any

Message = dict[str, Any]

# Sizes are in characters. Try others with `soma-bench miner replay lean --set NAME=V1,V2`.
MIN_CUT = 80  # less is not worth a marker
MIN_BLOCK = 400  # a shorter result gets no label, so nothing can refer to it
REPEAT_LINES = 6  # fewer equal lines of code may only look alike
CONTEXT_LINES = 1  # of repeated code, these stay at each end
PLACES_TRIED = 12  # a common line is in too many earlier results to try them all
NOISE_LINES = 3  # of passing tests or an installer's chatter, these stay at each end
LOG_HEAD = 2000  # this much of a log's start is never cut for its length
LOG_TAIL = 3000  # nor this much of its end
REMARK_HEAD = 200  # the start of a remark says what the agent has found
REMARK_TAIL = 400  # and its end what it will do

# How agents wrap their commands and output.
# Those without tool calls get their output back as a user message that starts or ends so.
OUTPUT_MESSAGE = re.compile(r"(?is)\s*(<returncode>|<output>|observation:)|.*\nbash-\$\s*\Z")
# Their command is a shell block, a tag or JSON.
COMMAND_START = re.compile(r"(?m)```\w*sh|<function=|<execute|^<(?!think)\w|^\{")
# A harness's note may be an instruction, so it stays.
HARNESS_NOTE = re.compile(
    r"(?ms)(\n?^<system-reminder>.*?(?:</system-reminder>|\Z)|\n?^<warning>.{,999}?</warning>)"
)
# So do its tags, its word on how the command ended, and SWE-agent's prompt.
HARNESS_LINE = re.compile(
    r"</?\w+>|(?i:.{,40}\b(?:exit code|exited|truncated)\b)"
    r"|\((?:Open file|Current directory): |bash-\$"
)
# Codex and mini-swe-agent may wrap output in JSON: the object's start, then the quoted output.
JSON_RESULT = re.compile(
    r'(?m)^(\{\s*"(?:chunk_id|returncode)".{,300}?\s*"output": ?)("(?:[^"\\]|\\.)*")'
)
# What Codex puts before the output, which differs each time that a command is run.
RUN_HEADING = re.compile(r'(?s)\A.{,300}(?:\nOutput:\n|"output":)')

# What a line is.
COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
LINE_NUMBER = re.compile(r" *(\d{1,7})(?:\t|\. |[:|→-]|\.?\r?$)")
FENCED_CODE_OR_LINE = re.compile(r"(?ms)^(?: *```[^\n]*\n.*?^ *```)?[^\n]*$")
OUTSIDE_FUNCTION = re.compile(r"\S|\s*(?:def|class|function|fn|func|pub|public|private|async) ")
LOG_START = re.compile(r"=+ (?:test \w+ starts|FAILURES)|Traceback \(most|\S+:\d+: \w*Warning: ")
# A test that passed, as various runners print it, or an installer's progress.
NOISE = re.compile(
    r"\S{1,200}::.{1,200} PASSED\b|PASSED \S+::|.{1,300} \.\.\. ok\r?$|ok \d+ | *(?:--- PASS:|✓) "
    r"| *(?:Requirement already|Collecting|Downloading|Using cached|Compiling|Unpacking) "
)
# An error's message, or a test run's headings and totals. These stay even if they are repeated.
VERDICT = re.compile(
    r"E {2,}\S|[\w.]*(?:Error|Exception)\b|(?:FAIL|FAILED|ERROR|OK|error)\b"
    r"|[=_]{3,} \S|\d+ (?:passed|failed)\b"
)
# A failure, code or a file's name, which stays in the middle of a long log.
NOT_PLAIN = re.compile(
    r"(?i)error|exception|fail|fatal|panic|^[\s>+@_-]|^(?:E|def|class) |\w\.[a-z]"
)


@dataclass(frozen=True)
class Text:
    """Tool output, or what the agent said."""

    content: str
    is_reply: bool = False
    calls: str = ""  # a reply's tool calls, as JSON


@dataclass
class Slot:
    """Where a message holds a text: at `holder[key]`."""

    holder: Message
    key: str
    text: Text


@dataclass
class Line:
    text: str
    body: str  # without its line number
    number: int | None = None
    cut: bool = False
    same_as: int | None = None  # the label of the block that has it, if that is why it is cut


class Reader:
    """Reads a conversation's texts in order, and knows what the agent has been shown so far."""

    def __init__(self) -> None:
        self.texts: list[Text] = []
        self.shortened: list[str] = []  # what each of them became
        self.blocks: dict[int, list[Line]] = {}  # the labelled results
        self.places: dict[str, list[tuple[int, int]]] = {}  # for a line's body: label and index
        self.in_view: set[str] = set()  # each line that was sent, squeezed
        self.just_cut: str | None = None  # the last output, if it was shortened
        self.agent_calls_tools = False

    def read(self, text: Text) -> None:
        short = self.shorten_reply(text) if text.is_reply else self.shorten_output(text.content)
        self.texts.append(text)
        self.shortened.append(short)

    def shorten_output(self, text: str) -> str:
        pieces = HARNESS_NOTE.split(text)  # output and notes, in turn
        outputs = pieces[::2]
        printed = RUN_HEADING.sub("", "".join(outputs)).strip()
        is_asked_again = printed == self.just_cut
        if not is_asked_again:
            pieces[::2] = [self.shorten_plain_or_json(each) for each in outputs]
        short = "".join(pieces)
        if printed:
            self.just_cut = printed if len(short) < len(text) else None
        return short if short.strip() else text

    def shorten_plain_or_json(self, text: str) -> str:
        parts = []
        position = 0
        for found in JSON_RESULT.finditer(text):
            parts.append(self.shorten_result(text[position : found.start()]))
            start, quoted = found.groups()
            with suppress(ValueError):  # the agent may have cut it in the middle of an escape
                short = self.shorten_result(json.loads(quoted))
                quoted = json.dumps(short, ensure_ascii=quoted.isascii())
            parts += [start, quoted]
            position = found.end()
        return "".join(parts) + self.shorten_result(text[position:])

    def shorten_result(self, text: str) -> str:
        """What one command has printed. If it is long, it gets a label to refer to."""
        lines = parse(COLOUR.sub("", text))
        log_start = start_of_log(lines)
        self.cut_repeats(lines, log_start)
        cut_noise(lines)
        cut_log(lines[log_start:])
        short = render(lines)
        self.in_view.update(squeezed(line.body) for line in lines if not line.cut)
        if len(short) < MIN_BLOCK:
            return short
        label = len(self.blocks) + 1
        self.blocks[label] = lines
        for index, line in enumerate(lines):
            self.places.setdefault(line.body, []).append((label, index))
        return f"[[BLOCK {label}]]\n{short}\n[[/BLOCK {label}]]"

    def cut_repeats(self, lines: list[Line], log_start: int) -> None:
        start = 0
        while start < len(lines):
            length, label = self.longest_repeat(lines, start)
            end = start + length
            repeated = lines[start:end] if end > log_start else inner_code(lines, start, end)
            for line in repeated:
                if not VERDICT.match(line.text):
                    line.cut, line.same_as = True, label
            start += max(length, 1)

    def longest_repeat(self, lines: list[Line], start: int) -> tuple[int, int | None]:
        """How many lines from `start` on an earlier block has in this order, and its label."""
        longest, best_label = 0, None
        for label, index in self.places.get(lines[start].body, [])[-PLACES_TRIED:]:
            block = self.blocks[label]
            most = min(len(lines) - start, len(block) - index)
            length = 0
            while length < most and repeats(lines[start + length], block[index + length]):
                length += 1
            if length > longest:
                longest, best_label = length, label
        return longest, best_label

    def shorten_reply(self, reply: Text) -> str:
        if reply.calls:
            self.agent_calls_tools = True
            remark, command = reply.content, ""
        elif self.agent_calls_tools:
            return reply.content  # an answer to the user
        else:
            start = start_of_command(reply.content)
            remark, command = reply.content[:start], reply.content[start:]
        self.in_view.update(map(squeezed, re.split(r"\n|\\n", command + reply.calls)))

        lines, prose = [], []
        for paragraph in map(parse, FENCED_CODE_OR_LINE.findall(remark)):
            lines += paragraph
            if len(paragraph) == 1:
                prose += paragraph
            else:
                self.cut_quoted_code(paragraph)
        for line in middle(prose, REMARK_HEAD, REMARK_TAIL):
            line.cut = not LINE_NUMBER.match(line.text)  # the steps of a plan stay
        return render(lines) + command

    def cut_quoted_code(self, fenced: list[Line]) -> None:
        opening, *code, closing = fenced
        for line in code:
            line.cut = squeezed(line.body) in self.in_view
        opening.cut = closing.cut = all(line.cut for line in code)
        self.in_view.update(squeezed(line.body) for line in code)


def repeats(new: Line, old: Line) -> bool:
    """Whether a reference to the old line can stand for the new one."""
    was_never_shown = old.cut and old.same_as is None
    # An agent that edits by line number reads code again to learn its new numbers.
    has_new_number = new.number is not None and new.number != old.number
    return new.body == old.body and not was_never_shown and not has_new_number


def inner_code(lines: list[Line], start: int, end: int) -> list[Line]:
    """Repeated code, less its ends and any function that goes on beside it: edits quote those."""
    if end - start < max(REPEAT_LINES, 1):
        return []
    borders = [index for index in range(start, end) if OUTSIDE_FUNCTION.match(lines[index].body)]
    if start > 0 and is_more_code(lines[start - 1], lines[start]):
        start = min(borders, default=end)
    if end < len(lines) and is_more_code(lines[end], lines[end - 1]):
        end = max(borders, default=0)
    return lines[start + CONTEXT_LINES : max(end - CONTEXT_LINES, 0)]


def is_more_code(neighbour: Line, code: Line) -> bool:
    is_numbered_alike = (neighbour.number is None) == (code.number is None)
    return is_numbered_alike and not HARNESS_LINE.match(neighbour.text)


def cut_noise(lines: list[Line]) -> None:
    for is_noise, group in groupby(lines, key=lambda line: bool(NOISE.match(line.text))):
        if is_noise:
            run = list(group)
            for line in run[NOISE_LINES : max(len(run) - NOISE_LINES, 0)]:
                line.cut = True


def start_of_log(lines: list[Line]) -> int:
    """Where a test run, a traceback or a warning starts; after the last line if there is none."""
    starts = (index for index, line in enumerate(lines) if LOG_START.match(line.text))
    return next(starts, len(lines))


def cut_log(lines: list[Line]) -> None:
    seen = set()
    for above, line in pairwise(lines):
        # Tests that fail for one reason print the same frames.
        if line.text.startswith(" ") and (above.text, line.text) in seen:
            line.cut = True
        seen.add((above.text, line.text))
    for line in middle([line for line in lines if not line.cut], LOG_HEAD, LOG_TAIL):
        line.cut = line.number is None and not NOT_PLAIN.search(line.text)


def start_of_command(text: str) -> int:
    """Where an agent without tool calls starts its command; 0 if it has none."""
    found = COMMAND_START.search(text)
    start = found.start() if found else max(text.find("```"), 0)
    is_inside_fences = text.count("```", 0, start) % 2 == 1
    return text.rfind("```", 0, start) if is_inside_fences else start


def parse(text: str) -> list[Line]:
    """The lines. One is numbered if it starts with a number next to that of a neighbour."""
    texts = text.split("\n")
    matches = [LINE_NUMBER.match(each) for each in texts]
    lines = [Line(each, body=each) for each in texts]
    for index, (above, below) in enumerate(pairwise(matches)):
        if above and below and int(above[1]) + 1 == int(below[1]):
            lines[index], lines[index + 1] = numbered(above), numbered(below)
    return lines


def numbered(match: re.Match[str]) -> Line:
    """The line that LINE_NUMBER matched, without the padding before its number."""
    return Line(match.string.lstrip(" "), body=match.string[match.end() :], number=int(match[1]))


def squeezed(line: str) -> str:
    """A line without the spacing and escapes that differ between a quote and its source."""
    return "".join(line.replace("\\", "").split())


def middle(lines: list[Line], head: int, tail: int) -> list[Line]:
    """The lines that lie wholly between so many characters at the start and at the end."""
    inside = []
    start, total = 0, size(lines)
    for line in lines:
        end = start + size([line])
        if head <= start and end <= total - tail:
            inside.append(line)
        start = end
    return inside


def size(lines: list[Line]) -> int:
    return sum(len(line.text) + 1 for line in lines)


def render(lines: list[Line]) -> str:
    """The text with a marker for each cut. A cut that is too short for one is undone."""
    for line in lines:
        if line.cut and HARNESS_LINE.match(line.text):
            line.cut = False
    parts = []
    for (cut, _), group in groupby(lines, key=lambda line: (line.cut, line.same_as)):
        run = list(group)
        if cut and size(run) >= MIN_CUT:
            parts.append(marker(run))
        else:
            for line in run:
                line.cut = False
                parts.append(line.text)
    return "\n".join(parts)


def marker(run: list[Line]) -> str:
    """What stands for these lines, in the only words that the competition permits."""
    parts = []
    if numbers := [line.number for line in run if line.number is not None]:
        cited = f"source line {numbers[0]} ~ source line {numbers[-1]}"
        parts.append(f"[[Omitted]] {cited} Omitted [[/Omitted]]")
    if run[0].same_as is not None:
        parts.append(f"Same response as in [[BLOCK {run[0].same_as}]].")
    return " ".join(parts) or "[[Omitted]][[/Omitted]]"


def slots(message: Message) -> list[Slot]:
    """The message's texts that may be shortened, in Chat's form or Anthropic's."""
    role = message.get("role")
    if role == "assistant":
        return reply_slots(message)
    if role == "tool":
        return text_slots(message)
    if results := [part for part in parts_of(message) if part.get("type") == "tool_result"]:
        return [slot for result in results for slot in text_slots(result)]
    if role == "user":
        return [slot for slot in text_slots(message)[:1] if OUTPUT_MESSAGE.match(slot.text.content)]
    return []


def reply_slots(message: Message) -> list[Slot]:
    parts = parts_of(message)
    has_thinking = any("thinking" in str(part.get("type")) for part in parts)
    if has_thinking or message.get("reasoning_details"):
        return []  # its provider may have signed it
    calls = message.get("tool_calls") or [part["input"] for part in parts if "input" in part]
    as_json = json.dumps(calls, ensure_ascii=False) if calls else ""
    return text_slots(message, is_reply=True, calls=as_json)


def text_slots(holder: Message, is_reply: bool = False, calls: str = "") -> list[Slot]:
    """Content is a text, or a list of parts of which some have one."""
    places = [(holder, "content"), *((part, "text") for part in parts_of(holder))]
    return [
        Slot(each, key, Text(each[key], is_reply, calls))
        for each, key in places
        if isinstance(each.get(key), str)
    ]


def parts_of(holder: Message) -> list[Message]:
    content = holder.get("content")
    return [part for part in content if isinstance(part, dict)] if isinstance(content, list) else []


reader = Reader()  # kept between calls only to save time: a new one gives the same answers


def compress_messages(messages: list[Message]) -> list[Message]:
    global reader
    all_slots = [slot for message in messages for slot in slots(message)]
    texts = [slot.text for slot in all_slots]
    is_same_history = all(new == old for new, old in zip(texts, reader.texts, strict=False))
    if not is_same_history:
        reader = Reader()
    for text in texts[len(reader.texts) :]:
        reader.read(text)
    for slot, short in zip(all_slots, reader.shortened, strict=False):
        slot.holder[slot.key] = short
    return messages
