"""What the agent gets of a stream, however the server has cut it."""

import pytest

from soma_bench import Usage
from soma_bench._wires import APIS
from support.translation import text, translator

ONE, TWO = ("x", {"a": 1}), ("y", {"b": 2})


def piece(arguments, name=None, **fields):
    return {"tool_calls": [{**fields, "function": {"name": name, "arguments": arguments}}]}


def translated(deltas):
    reply = APIS["chat"].assemble([{"choices": [{"delta": each}]} for each in deltas])
    return translator().reply(reply, {"messages": []}, Usage())


CUTS = {
    "no ids": [piece('{"a":1}', "x", id=""), piece('{"b":2}', "y", id="")],
    "one id and index": [
        piece('{"a":1}', "x", id="c", index=0),
        piece('{"b"', "y", id="c", index=0),
        piece(":2}", id="c", index=0),
    ],
    "an id for each piece": [
        piece("", "x", id="1", index=0),
        piece('{"a"', "", id="2", index=0),
        piece(":1}", id="3", index=0),
        piece('{"b":2}', "y", id="4", index=1),
    ],
    "a name in each piece": [
        *(piece(each, "x", index=0) for each in ("", '{"a":', "1}", "")),
        *(piece(each, "y", index=1) for each in ("{", '"b":2}')),
    ],
    "all again at the end": [
        piece('{"a":1}', "x", id="1", index=0),
        piece('{"b":2}', "y", id="2", index=1),
    ]
    * 2,
    "in turns, by index": [
        piece(None, "x", id="1", index=0),
        piece("", "y", id="2", index=1),
        piece('{"a":1}', id=None, index=0),
        piece('{"b":2}', index=1),
    ],
    "in turns, by id": [
        piece("", "x", id="1"),
        piece("", "y", id="2"),
        piece('{"a":1}', id="1"),
        piece('{"b":2}', id="2"),
    ],
}


@pytest.mark.parametrize("deltas", CUTS.values(), ids=CUTS)
def test_parallel_calls_stay_whole_and_apart(deltas):
    reply = translated(deltas)
    content = reply.body["content"]
    assert [(block["name"], block["input"]) for block in content] == [ONE, TWO]
    assert (len({block["id"] for block in content}), reply.losses) == (2, set())


def test_content_may_change_between_text_and_parts():
    def thought(words):
        return {"type": "thinking", "thinking": [text(words)]}

    contents = ["", [thought("Let")], [thought(" me"), text("Hel")], "l", None, [text("o")]]
    thinking, said = translated([{"content": each} for each in contents]).body["content"]
    assert (thinking["thinking"], said) == ("Let me", text("Hello"))


def test_a_signature_in_a_tool_call_is_a_loss():
    signed = piece("{}", "x", id="1", extra_content={"google": {"thought_signature": "s"}})
    assert translated([signed]).losses == {"signed or encrypted reasoning"}
