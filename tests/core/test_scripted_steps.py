"""The scripted model's steps, as each API shows them."""

import json
import urllib.error
import urllib.request

import pytest

from soma_bench.testing import (
    Billed,
    CustomToolCall,
    Say,
    ScriptedModel,
    Shell,
    Thinking,
    Unbilled,
    by_prompt,
    steps,
)

ASKED = [{"role": "user", "content": "Light the lamp."}]


def reply_to(script, route, **body):
    """The reply, and what it was billed."""
    with ScriptedModel(script) as model:
        data = json.dumps({"model": "any", **body}).encode()
        request = urllib.request.Request(model.base_url + route, data, {"x-api-key": model.api_key})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return json.load(reply), model.billed()


def test_reasoning_is_signed_or_encrypted_and_comes_first():
    script = steps(Unbilled(Thinking(Say("Lit."), "Hm.")))
    thinking, said = reply_to(script, "/messages", messages=ASKED)[0]["content"]
    assert (thinking["thinking"], said["text"]) == ("Hm.", "Lit.")
    assert thinking["signature"]
    reasoning, said = reply_to(script, "/responses", input=ASKED)[0]["output"]
    assert (reasoning["summary"][0]["text"], said["type"]) == ("Hm.", "message")
    assert reasoning["encrypted_content"]


def test_a_chosen_usage_is_both_reported_and_billed():
    reply, billed = reply_to(steps(Billed(Say(), 90_000, 7)), "/responses", input=ASKED)
    assert (reply["usage"]["input_tokens"], reply["usage"]["output_tokens"]) == (90_000, 7)
    assert billed.total_tokens == 90_007


def test_a_custom_tool_takes_free_text_where_the_api_has_such_tools():
    script = steps(CustomToolCall("draw", "a lamp"))
    (choice,) = reply_to(script, "/chat/completions", messages=ASKED)[0]["choices"]
    assert choice["message"]["tool_calls"][0]["custom"] == {"name": "draw", "input": "a lamp"}
    with pytest.raises(urllib.error.HTTPError, match="400") as refusal:
        reply_to(script, "/messages", messages=ASKED)
    refusal.value.close()


def test_a_tool_is_found_in_a_namespace_in_the_history():
    shell = {"type": "function", "name": "bash", "parameters": {"properties": {"command": {}}}}
    namespace = {"type": "namespace", "name": "computer", "tools": [shell]}
    tools = {"type": "additional_tools", "role": "developer", "tools": [namespace]}
    (call,) = reply_to(steps(Shell("ls")), "/responses", input=[tools, *ASKED])[0]["output"]
    assert (call["namespace"], call["name"]) == ("computer", "bash")


def test_the_prompt_is_found_in_any_user_message_and_the_opening_wins():
    script = by_prompt({"door": lambda _: Say("Shut."), "lamp": lambda _: Say("Lit.")})
    notes, answer = {"role": "user", "content": "Notes."}, {"role": "assistant", "content": "Yes."}
    later = {"role": "user", "content": "And the door."}
    for history in ([notes, *ASKED, answer, later], [notes, answer, *ASKED]):
        assert reply_to(script, "/messages", messages=history)[0]["content"][0]["text"] == "Lit."
