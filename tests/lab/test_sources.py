"""Each kind of input is read in the API that it was written in."""

import json

import pytest

from soma_bench import Settings
from soma_bench_lab._sources.conversations import wire_of
from soma_bench_lab._sources.reading import Sources
from support import clean_env
from support.miner import SYSTEM, TASK, anthropic, chat, with_notes

NOTED = with_notes(anthropic("a", "b"))
OPENING = with_notes([TASK])
THOUGHT = {"role": "assistant", "content": [{"type": "thinking", "thinking": "", "signature": "s"}]}


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    "content",
    [
        lines({"messages": NOTED}),
        lines({"messages": [SYSTEM, *NOTED]}),
        lines({"messages": json.dumps(NOTED)}),
        json.dumps([{"messages": NOTED}]),
        json.dumps(NOTED),
        lines(*NOTED),
        lines({"request_id": "1", "path": "/v1/messages?beta=true", "messages": OPENING}),
    ],
    ids=["row", "leading system", "as text", "array", "bare list", "bare lines", "request log"],
)
def test_system_messages_do_not_make_a_conversation_chat(tmp_path, content):
    (tmp_path / "in.json").write_text(content)
    sources = Sources(Settings({"from": tmp_path / "in.json"}, clean_env()))
    assert {request.wire for each in sources for request in each.requests} == {"anthropic"}


@pytest.mark.parametrize(
    ("messages", "body", "path", "wire"),
    [
        (OPENING, {"system": "Be brief."}, "", "anthropic"),
        (OPENING, {"tools": [{"name": "Bash", "input_schema": {}}]}, "", "anthropic"),
        ([*OPENING, THOUGHT], {}, "", "anthropic"),
        (OPENING, {}, "/v1/messages/count_tokens", "anthropic"),
        (OPENING, {}, "", "chat"),
        ([*OPENING, THOUGHT], {}, "/chat/completions", "chat"),
        (chat("a"), {"system": "Be brief."}, "", "chat"),
        # The network keeps the path of a call that it has translated.
        (chat("a"), {}, "/v1/messages", "chat"),
        (chat(), {"tools": [{"type": "function", "function": {}}]}, "/v1/messages", "chat"),
    ],
)
def test_the_surest_sign_tells_the_api(messages, body, path, wire):
    assert wire_of(messages, body, path=path) == wire


@pytest.mark.parametrize(
    ("agent", "wire"),
    [
        ({"name": "claude-code"}, "anthropic"),
        ({"name": "a", "tool_definitions": [{"name": "bash", "input_schema": {}}]}, "anthropic"),
        ({"name": "claude-code", "tool_definitions": [{"function": {"name": "bash"}}]}, "chat"),
    ],
)
def test_a_trajectory_is_shown_in_the_form_that_its_agent_sent(tmp_path, agent, wire):
    note = {"source": "system", "message": "A note."}
    steps = [{"source": "user", "message": TASK["content"]}, note]
    for number, output in enumerate("ab"):
        calls = [{"tool_call_id": f"t{number}", "function_name": "bash", "arguments": {}}]
        seen = {"results": [{"content": output}]}
        steps += [
            {"source": "agent", "message": "", "tool_calls": calls, "observation": seen},
            note,
        ]
    steps.append({"source": "agent", "message": "Done."})
    (tmp_path / "in.json").write_text(json.dumps({"agent": agent, "steps": steps}))
    sources = Sources(Settings({"from": tmp_path / "in.json"}, clean_env()))
    *_, last = (request for each in sources for request in each.requests)
    assert (last.wire, last.messages == NOTED) == (wire, wire == "anthropic")


def test_logs_that_do_not_exist_are_refused_with_the_way_to_do_without(cli):
    done = cli("miner", "replay", "lean", "--from", ".claude")
    assert done.returncode == 2
    assert ".claude does not exist" in done.stderr
    assert "Without --from" in done.stderr
