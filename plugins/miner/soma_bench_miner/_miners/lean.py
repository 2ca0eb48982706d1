"""Sends little twice, and keeps the code, failures and search results that are new to the agent.

1. Lines of output that an earlier result shows, under the same numbers, become a reference to it.
2. A log loses most passing tests and repeated frames. A long one also loses its plain middle.
3. The agent's remarks lose the code that is in view elsewhere, and long ones their middle.
   Its commands, tool calls, signed replies and answers to the user stay as they are.

What a message becomes depends only on the messages before it, so the provider's prompt cache
always holds. Shortened output that the agent asks for again at once is shown whole.
"""

import json
import re
from collections.abc import Iterator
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
NOISE_LINES = 3  # of passing tests or an installer's chatter, these stay at each end
LOG_HEAD = 2000  # this much of a log's start is never cut for its length
LOG_TAIL = 3000  # nor this much of its end
REMARK_HEAD = 200  # the start of a remark says what the agent has found
REMARK_TAIL = 400  # and its end what it will do

# Agents without tool calls get their output back as a user message that starts or ends so.
OUTPUT = re.compile(r"(?is)\s*(<returncode>|<output>|observation:)|.*\nbash-\$\s*\Z")
COMMAND = re.compile(r"(?m)```\w*sh|<function=|<execute|^<(?!think)\w|^\{")  # how theirs start
PARAGRAPH = re.compile(r"(?ms)^(?: *```[^\n]*\n.*?^ *```)?[^\n]*$")  # a block of code, or a line
# What the agent's harness adds may be an instruction, so it stays.
NOTE = re.compile(
    r"(?ms)(\n?^<system-reminder>.*?(?:</system-reminder>|\Z)|\n?^<warning>.{,999}?</warning>)"
)
HARNESS = re.compile(r"</?\w+>|(?i:.{,40}\b(?:exit code|exited|truncated)\b)")
# Codex and mini-swe-agent may wrap a command's output in JSON, which makes it one line.
IN_JSON = re.compile(
    r'(?m)^(\{\s*"(?:chunk_id|returncode)".{,300}?\s*"output": ?)("(?:[^"\\]|\\.)*")'
)
HEADING = re.compile(r'(?s)\A.{,300}(?:\nOutput:\n|"output":)')  # Codex's, new for each run
NUMBER = re.compile(r" *(\d{1,7})(?:\t|\. |[:|→-]|\.?\r?$)")
# A line that is not inside a function.
OPENING = re.compile(r"\S|\s*(?:def|class|function|fn|func|pub|public|private|async) ")
COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
LOG_START = re.compile(r"=+ (?:test \w+ starts|FAILURES)|Traceback \(most|\S+:\d+: \w*Warning: ")
NOISE = re.compile(
    r"\S{1,200}::.{1,200} PASSED\b|PASSED \S+::|.{1,300} \.\.\. ok\r?$|ok \d+ | *(?:--- PASS:|✓) "
    r"| *(?:Requirement already|Collecting|Downloading|Using cached|Compiling|Unpacking) "
)
# The first stays even if it is repeated, and the second in the middle of a long log.
VERDICT = re.compile(r"E {2,}\S|[\w.]*(?:Error|Exception)\b|(?:FAIL|FAILED|ERROR|OK|error)\b")
NEEDED = re.compile(r"(?i)error|exception|fail|fatal|panic|^[\s>+@_-]|^(?:E|def|class) |\w\.[a-z]")


@dataclass
class Line:
    text: str
    body: str  # without its line number
    number: int | None = None
    cut: bool = False
    block: int = 0  # the label of the result that has it, if that is why it is cut


class Reader:
    """What the agent has been shown so far, and what each text became."""

    def __init__(self) -> None:
        self.texts: list[tuple[str, str | None]] = []  # as `slots` gives them
        self.shortened: list[str] = []
        self.blocks: list[list[Line]] = []  # the labelled results
        self.places: dict[str, list[tuple[int, int]]] = {}  # a line's labels, and where in each
        self.in_view: set[str] = set()  # the gist of each line
        self.just_cut: str | None = None  # the last output, if it was shortened
        self.calls_tools = False

    def output(self, text: str) -> str:
        pieces = NOTE.split(text)  # output and notes, in turn
        printed = HEADING.sub("", "".join(pieces[::2])).strip()
        if printed != self.just_cut:
            pieces[::2] = map(self.plain_or_quoted, pieces[::2])
        short = "".join(pieces)
        if printed:
            self.just_cut = printed if len(short) < len(text) else None
        return short if short.strip() else text

    def plain_or_quoted(self, text: str) -> str:
        pieces = IN_JSON.split(text)  # plain output, the start of a result, and its quoted output
        pieces[::3] = map(self.result, pieces[::3])
        for at in range(2, len(pieces), 3):
            with suppress(ValueError):  # the agent may have cut it in the middle of an escape
                pieces[at] = json.dumps(self.result(json.loads(pieces[at])), ensure_ascii=False)
        return "".join(pieces)

    def result(self, text: str) -> str:
        """What one command has printed, shortened, and labelled if it is long."""
        lines = parse(COLOUR.sub("", text))
        log = next((at for at, line in enumerate(lines) if LOG_START.match(line.text)), len(lines))
        self.cut_repeats(lines, log)
        cut_noise(lines)
        cut_log(lines[log:])
        short = render(lines)
        self.in_view.update(gist(line.body) for line in lines if not line.cut)
        if len(short) < MIN_BLOCK:
            return short
        self.blocks.append(lines)
        label = len(self.blocks)
        for at, line in enumerate(lines):
            self.places.setdefault(line.body, []).append((label, at))
        return f"[[BLOCK {label}]]\n{short}\n[[/BLOCK {label}]]"

    def cut_repeats(self, lines: list[Line], log: int) -> None:
        start = 0
        while start < len(lines):
            # A common line is in too many places to try them all. Of equals, the oldest wins.
            places = self.places.get(lines[start].body, [])
            found = [(self.overlap(lines, start, *each), each[0]) for each in places[-12:]]
            length, label = max(found, key=lambda each: each[0], default=(0, 0))
            end = start + length
            for line in lines[start:end] if end > log else inner_code(lines, start, end):
                if not VERDICT.match(line.text):
                    line.cut, line.block = True, label
            start = max(end, start + 1)

    def overlap(self, lines: list[Line], start: int, label: int, at: int) -> int:
        """How many lines, from this one on, the block has in the same order."""
        block = self.blocks[label - 1]
        most = min(len(lines) - start, len(block) - at)
        for count in range(most):
            new, old = lines[start + count], block[at + count]
            is_lost = old.cut and not old.block
            # An agent that edits by line number reads code again to learn its new numbers.
            if is_lost or new.body != old.body or new.number not in (None, old.number):
                return count
        return most

    def reply(self, text: str, calls: str) -> str:
        self.calls_tools |= bool(calls)
        if self.calls_tools and not calls:
            return text  # an answer to the user
        end = len(text) if calls else start_of_command(text)
        self.in_view.update(map(gist, re.split(r"\n|\\n", text[end:] + calls)))
        paragraphs = [parse(each) for each in PARAGRAPH.findall(text[:end])]
        for opening, *code, closing in (each for each in paragraphs if len(each) > 1):
            for line in code:
                line.cut = gist(line.body) in self.in_view
            opening.cut = closing.cut = all(line.cut for line in code)
            self.in_view.update(gist(line.body) for line in code)
        prose = [each[0] for each in paragraphs if len(each) == 1]
        for line in middle(prose, REMARK_HEAD, REMARK_TAIL):
            line.cut = not NUMBER.match(line.text)  # the steps of a plan stay
        return render([line for each in paragraphs for line in each]) + text[end:]


def start_of_command(text: str) -> int:
    """Where an agent without tool calls starts its command; 0 if it has none."""
    found = COMMAND.search(text)
    start = found.start() if found else max(text.find("```"), 0)
    is_in_a_block = text.count("```", 0, start) % 2
    return text.rfind("```", 0, start) if is_in_a_block else start


def parse(text: str) -> list[Line]:
    """The lines. One is numbered if it starts with a number next to that of a neighbour."""
    lines = [Line(each, each) for each in text.split("\n")]
    found = [(line, NUMBER.match(line.text)) for line in lines]
    for (above, first), (below, second) in pairwise(found):
        if first and second and int(first[1]) + 1 == int(second[1]):
            for line, match in ((above, first), (below, second)):
                line.text, line.body = line.text.lstrip(" "), match.string[match.end() :]
                line.number = int(match[1])
    return lines


def inner_code(lines: list[Line], start: int, end: int) -> list[Line]:
    """Repeated code, less its ends and any function that goes on beside it: edits quote those."""
    if end - start < max(REPEAT_LINES, 1):
        return []
    openings = [at for at in range(start, end) if OPENING.match(lines[at].body)]
    if start > 0 and is_like(lines[start - 1], lines[start]):
        start = min(openings, default=end)
    if end < len(lines) and is_like(lines[end], lines[end - 1]):
        end = max(openings, default=0)
    return lines[start + CONTEXT_LINES : max(end - CONTEXT_LINES, 0)]


def is_like(neighbour: Line, code: Line) -> bool:
    return (neighbour.number is None) == (code.number is None) and not HARNESS.match(neighbour.text)


def gist(line: str) -> str:
    """A line without the spacing and escapes that differ between a quote and its source."""
    return "".join(line.replace("\\", "").split())


def cut_noise(lines: list[Line]) -> None:
    for is_noise, group in groupby(lines, key=lambda line: bool(NOISE.match(line.text))):
        run = list(group) if is_noise else []
        for line in run[NOISE_LINES : max(len(run) - NOISE_LINES, 0)]:
            line.cut = True


def cut_log(lines: list[Line]) -> None:
    pairs = set()  # tests that fail for one reason print the same frames
    for above, line in pairwise(lines):
        line.cut |= line.text.startswith(" ") and (above.text, line.text) in pairs
        pairs.add((above.text, line.text))
    for line in middle([line for line in lines if not line.cut], LOG_HEAD, LOG_TAIL):
        line.cut = line.number is None and not NEEDED.search(line.text)


def middle(lines: list[Line], head: int, tail: int) -> Iterator[Line]:
    """The lines that lie wholly between so many characters at the start and at the end."""
    before, total = 0, size(lines)
    for line in lines:
        if head <= before <= total - tail - size([line]):
            yield line
        before += size([line])


def size(lines: list[Line]) -> int:
    return sum(len(line.text) + 1 for line in lines)


def render(lines: list[Line]) -> str:
    """The text with a marker for each cut. A cut that is too short for one is undone."""
    parts = []
    for line in lines:
        line.cut = line.cut and not HARNESS.match(line.text)
    for (cut, block), group in groupby(lines, key=lambda line: (line.cut, line.block)):
        run = list(group)
        markers = [f"Same response as in [[BLOCK {block}]]."] if block else []
        if numbers := [line.number for line in run if line.number is not None]:
            cited = f"source line {numbers[0]} ~ source line {numbers[-1]}"
            markers.insert(0, f"[[Omitted]] {cited} Omitted [[/Omitted]]")
        if cut and size(run) >= MIN_CUT:
            parts.append(" ".join(markers) or "[[Omitted]][[/Omitted]]")
            continue
        for line in run:
            line.cut = False
            parts.append(line.text)
    return "\n".join(parts)


def slots(message: Message) -> list[tuple[Message, str, str | None]]:
    """Each object and key that hold a text to shorten, and for a reply its tool calls as JSON."""
    role, parts, own = message.get("role"), blocks(message), text_slots(message)
    if role == "assistant":
        if message.get("reasoning_details") or any("thinking" in str(p.get("type")) for p in parts):
            return []
        calls = message.get("tool_calls") or [part["input"] for part in parts if "input" in part]
        return [(*slot, json.dumps(calls, ensure_ascii=False) if calls else "") for slot in own]
    # Chat has a message for each result, and Anthropic a block in a user message.
    results = [message] if role == "tool" else [p for p in parts if p.get("type") == "tool_result"]
    if role == "user" and not results:
        return [(holder, key, None) for holder, key in own[:1] if OUTPUT.match(holder[key])]
    return [(*slot, None) for result in results for slot in text_slots(result)]


def blocks(holder: Message) -> list[Message]:
    content = holder.get("content")
    return [part for part in content if isinstance(part, dict)] if isinstance(content, list) else []


def text_slots(holder: Message) -> list[tuple[Message, str]]:
    if isinstance(holder.get("content"), str):
        return [(holder, "content")]
    return [(part, "text") for part in blocks(holder) if isinstance(part.get("text"), str)]


reader = Reader()  # only saves time: a new one gives the same answers


def compress_messages(messages: list[Message]) -> list[Message]:
    global reader
    places = [slot for message in messages for slot in slots(message)]
    texts = [(holder[key], calls) for holder, key, calls in places]
    if any(new != known for new, known in zip(texts, reader.texts, strict=False)):
        reader = Reader()
    for text, calls in texts[len(reader.texts) :]:
        reader.shortened.append(reader.output(text) if calls is None else reader.reply(text, calls))
        reader.texts.append((text, calls))
    for (holder, key, _), short in zip(places, reader.shortened, strict=False):
        holder[key] = short
    return messages
