"""Histories of the APIs that miners see through a Chat view, made up and generated."""

import copy
import itertools
import json
from types import SimpleNamespace

from hypothesis import strategies as st

from soma_bench import ModelRequest, protection
from soma_bench.messages import route_of

IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,AAAA", "detail": "low"}
PICTURE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA"}}
MARK = {"cache_control": {"type": "ephemeral"}}
CONTEXT = ("# AGENTS.md instructions for /r\n\n<INSTRUCTIONS>\nTabs.\n</INSTRUCTIONS>",)
CONTEXT += ("<environment_context>\n  <cwd>/r</cwd>\n</environment_context>",)
# Few enough that messages are often equal.
TEXTS = st.sampled_from(["some WORD", "a WORD\nand 請求書\n", "ok"])


def mined(history, miner, wire="responses", rule="first-user", **more):
    """What is sent when a function in this process is the compressor."""
    session = SimpleNamespace(compress=lambda request: miner(request.messages))
    request = ModelRequest(wire=wire, path=route_of(wire), messages=history)
    before = copy.deepcopy(history)
    sent = protection.compress(session, request, rule, "chat", **more)
    assert history == before
    return sent


def shown(history, wire="responses", rule="first-user", view="chat", **more):
    """The request as a compressor gets it."""
    request = ModelRequest(wire=wire, path=route_of(wire), messages=history)
    return protection.Showing.of(request, rule, view, **more).request


def rebuilt(messages):
    """As a miner that knows only Chat's four fields writes them."""
    fields = ("role", "content", "tool_calls", "tool_call_id")
    return copy.deepcopy([{name: each.get(name) for name in fields} for each in messages])


def said(role, *texts, id=None):
    kind = "output_text" if role == "assistant" else "input_text"
    item = {"type": "message", "role": role, "content": [{"type": kind, "text": t} for t in texts]}
    return item | {"id": id} if id else item


def reasoning(name):
    return {"type": "reasoning", "id": f"rs_{name}", "summary": [], "encrypted_content": "gAAA"}


def function_turn(name, output):
    call = {"type": "function_call", "id": f"fc_{name}", "call_id": f"call_{name}"}
    answer = {"type": "function_call_output", "id": f"fco_{name}", "call_id": f"call_{name}"}
    header = f"Chunk ID: {name}\nWall time: 0.1 seconds\nProcess exited with code 0\nOutput:\n"
    return [
        reasoning(name),
        call | {"name": "exec_command", "arguments": '{"cmd": "ls"}'},
        answer | {"output": header + output},
    ]


def script_turn(name, output):
    call = {"type": "custom_tool_call", "id": f"ctc_{name}", "call_id": f"call_{name}"}
    answer = {"type": "custom_tool_call_output", "id": f"ctco_{name}", "call_id": f"call_{name}"}
    texts = ("Script completed\nWall time 0.1 seconds\nOutput:\n", output)
    return [
        reasoning(name),
        call | {"name": "exec", "input": "text(await tools.exec_command({cmd: 'ls'}))"},
        answer | {"output": [{"type": "input_text", "text": text} for text in texts]},
    ]


def escaped_turn(name, output):
    """The script has printed its command's whole result."""
    result = {"chunk_id": str(name), "exit_code": 0, "output": output}
    return script_turn(name, json.dumps(result, ensure_ascii=False, separators=(",", ":")))


def codex(*outputs, turn=function_turn):
    """In the shapes that Codex 0.177 sends."""
    return [
        {"type": "additional_tools", "id": "at_1", "role": "developer", "tools": [{"name": "x"}]},
        said("developer", "You fix bugs.", id="msg_rules"),
        said("user", *CONTEXT, id="msg_context"),
        said("user", "Fix the bug.", id="msg_task"),
        *(item for number, output in enumerate(outputs) for item in turn(number, output)),
    ]


@st.composite
def responses_turns(draw):
    """Lists of items, each of which is valid to drop whole."""
    numbers = itertools.count()

    def content(kind, *others):
        text = st.builds(lambda text: {"type": kind, "text": text, "annotations": []}, TEXTS)
        return draw(TEXTS | st.lists(text | st.sampled_from(others), max_size=3))

    def message(role):
        parts = ("input_text", IMAGE, {"type": "input_file", "file_id": "file_1"})
        if role == "assistant":
            parts = ("output_text", {"type": "refusal", "refusal": "No."})
        item = {"role": role, "content": content(*parts), "id": f"msg_{next(numbers)}"}
        return item | draw(st.sampled_from([{}, {"type": "message", "status": "completed"}]))

    def reply():
        items, outputs = [], []
        kinds = st.sampled_from(["message", "function_call", "custom_tool_call", "web_search_call"])
        for kind in [*draw(st.lists(kinds, max_size=3)), draw(kinds.filter(lambda k: k[0] != "w"))]:
            number = next(numbers)
            items += [reasoning(number)] * draw(st.booleans())
            ids = {"type": kind, "id": f"c_{number}", "call_id": f"call_{number}"}
            if kind == "message":
                items.append(message("assistant"))
            elif kind == "web_search_call":
                items.append({"type": kind, "id": f"ws_{number}", "status": "completed"})
            else:
                given = "arguments" if kind == "function_call" else "input"
                items.append(ids | {"name": "run", given: '{"cmd":  "WORD"}'})
                output = {"output": content("input_text", IMAGE), "id": f"o_{number}"}
                outputs.append(ids | output | {"type": f"{kind}_output"})
        return items + (outputs or [message("user")])

    def other(kind):
        return [{"type": kind, "id": f"x_{next(numbers)}", "encrypted_content": "gAAA"}]

    makers = [reply] * 4 + [lambda: [message("user")], lambda: [message("developer")]]
    makers += [lambda: other("compaction"), lambda: other("not_yet_invented")]
    return [codex(), *(make() for make in draw(st.lists(st.sampled_from(makers), max_size=7)))]


@st.composite
def anthropic_turns(draw):
    """Lists of messages, each of which is valid to drop whole."""
    numbers = itertools.count()
    marks = st.sampled_from([{}, MARK])
    text = st.builds(lambda text, mark: {"type": "text", "text": text} | mark, TEXTS, marks)
    document = {"type": "document", "source": {"type": "text", "data": "A file."}}
    parts = st.lists(text | st.sampled_from([PICTURE, document]), min_size=1, max_size=3)

    def turn():
        thinking = {"type": "thinking", "thinking": "Hm.", "signature": f"sig{next(numbers)}"}
        redacted = {"type": "redacted_thinking", "data": f"data{next(numbers)}"}
        blocks = list(draw(st.sampled_from([[], [thinking], [redacted, thinking]])))
        results = []
        for is_call in draw(st.lists(st.booleans(), min_size=1, max_size=4)):
            if not is_call:
                blocks.append(draw(text))
                continue
            name = f"toolu_{next(numbers)}"
            use = {"type": "tool_use", "id": name, "name": "Bash", "input": {"cmd": "WORD é"}}
            blocks.append(use | draw(marks))
            fields = draw(st.sampled_from([{}, {"is_error": True}])) | draw(marks)
            if draw(st.integers(0, 5)):
                fields["content"] = draw(TEXTS | parts)
            results.append({"type": "tool_result", "tool_use_id": name, **fields})
        answer = results + draw(st.just([]) | parts) if results else draw(TEXTS | parts)
        notes = [{"role": "system", "content": "A note."}] * draw(st.booleans())
        reply = blocks if results else draw(st.just(blocks) | TEXTS)
        return [
            {"role": "assistant", "content": reply},
            {"role": "user", "content": answer},
            *notes,
        ]

    task = [{"role": "user", "content": "Fix the bug."}]
    return [task, *(turn() for _ in range(draw(st.integers(0, 5))))]


def flat(turns):
    return [item for turn in turns for item in turn]


WIRES_AND_TURNS = st.tuples(st.just("responses"), responses_turns()) | st.tuples(
    st.just("anthropic"), anthropic_turns()
)
