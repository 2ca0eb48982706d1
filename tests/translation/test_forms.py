"""Each field and block, one at a time, and when translation is on."""

from types import SimpleNamespace

import pytest

from soma_bench import Registry, Settings, Usage, UsageError
from soma_bench_translation import is_translated
from support.translation import (
    IMAGE,
    assistant,
    chat_call,
    chat_reply,
    result,
    text,
    thinking,
    translator,
    use,
    user,
)

TASK = user(text("Task"))
SCHEMA = {"type": "object"}
MARK = {"cache_control": {"type": "ephemeral"}}
TOOLS = [
    {"name": "b", "description": "B.", "input_schema": SCHEMA, **MARK},
    {"name": "a", "input_schema": SCHEMA},
]
PDF = {"type": "document", "source": {"type": "base64", "data": "AAAA"}}


def requested(*messages, flags=None, **fields):
    return translator(**flags or {}).request({"messages": [TASK, *messages], **fields})


def replied(*arguments, history=(), **message):
    return translator().reply(chat_reply(*arguments, **message), {"messages": history}, Usage())


def test_a_whole_request_is_as_the_network_sends_it():
    carried = {"model": "m", "max_tokens": 9, "temperature": 0, "top_p": 0.5, "stream": True}
    translated = requested(
        {"role": "system", "content": "Environment"},
        assistant(thinking("Hm"), text("One"), text("Two"), use("c", at="é")),
        user(result("c", [text("Seen")], is_error=True), text("Go on") | MARK),
        **carried,
        system=[text("Be"), text("brief") | MARK],
        stop_sequences=["END"],
        tools=TOOLS,
        tool_choice={"type": "any"},
        metadata={"user_id": "u"},
        thinking={"type": "adaptive"},
        output_config={"effort": "high"},
    )
    said = {"role": "assistant", "content": "One\nTwo", "reasoning_content": "Hm"}
    assert translated.body == carried | {
        "stop": ["END"],
        "messages": [
            {"role": "system", "content": "Be\nbrief"},
            {"role": "user", "content": "Task"},
            {"role": "user", "content": "Environment"},
            said | {"tool_calls": [chat_call("c", '{"at": "é"}')]},
            {"role": "tool", "tool_call_id": "c", "content": "Seen"},
            {"role": "user", "content": "Go on"},
        ],
        "tools": [
            {"type": "function", "function": {"name": "a", "parameters": SCHEMA}},
            {
                "type": "function",
                "function": {"name": "b", "description": "B.", "parameters": SCHEMA},
            },
        ],
        "tool_choice": "required",
    }
    assert translated.losses == {"is_error", "the field thinking", "the field output_config.effort"}
    assert translated.warnings == ()


@pytest.mark.parametrize(
    ("flags", "reasoning", "is_carried"),
    [
        ({}, None, True),
        ({"translate_effort": "low"}, {"effort": "low"}, True),
        ({"translate_effort": "low", "effort": "high"}, None, True),
        ({"translate_effort": "low", "translate_reasoning": False}, {"enabled": False}, False),
    ],
)
def test_the_settings_for_reasoning(flags, reasoning, is_carried):
    body = requested(assistant(thinking("Hm"), text("Yes")), flags=flags).body
    assert body.get("reasoning") == reasoning
    assert ("reasoning_content" in body["messages"][-1]) == is_carried


def test_tools_may_keep_their_order_and_one_may_be_demanded():
    choice = {"type": "tool", "name": "a", "disable_parallel_tool_use": True}
    body = requested(tools=TOOLS, tool_choice=choice, flags={"translate_sort_tools": False}).body
    assert [tool["function"]["name"] for tool in body["tools"]] == ["b", "a"]
    assert body["tool_choice"] == {"type": "function", "function": {"name": "a"}}
    assert body["parallel_tool_calls"] is False


@pytest.mark.parametrize(
    ("message", "last_text", "loss"),
    [
        (user(IMAGE), "Task\n[image]", "image"),
        (user(PDF), "Task\n[document]", "document"),
        (user(result("c", [text("Here"), IMAGE])), "Task", "image"),
        (user(result("c", [{"type": "tool_reference"}])), "Task", "tool_reference"),
        (assistant({"type": "redacted_thinking"}, text("Yes")), "Yes", "redacted_thinking"),
        (assistant(text("Yes") | {"citations": [{}]}), "Yes", "citations"),
        (assistant(thinking("Hm")), "Task", "a turn with only thinking"),
    ],
)
def test_what_is_left_out_is_named_and_the_request_goes_on(message, last_text, loss):
    translated = requested(message)
    assert translated.body["messages"][-1]["content"] == last_text
    assert translated.losses == {loss}
    assert translated.warnings == (f"The translation left something out: {loss}.",)


def test_a_document_of_plain_text_is_kept_and_an_unknown_field_is_named():
    document = {"type": "document", "source": {"type": "text", "data": "Terms"}}
    translated = requested(user(document), top_k=5)
    assert translated.body == {"messages": [{"role": "user", "content": "Task\nTerms"}]}
    assert translated.warnings == ("The translation left something out: the field top_k.",)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (
            {"messages": [user(text("a"), {"type": "new"})]},
            "messages.0.content.1 is a block .*'new'",
        ),
        ({"messages": [TASK, assistant({"type": "server_tool_use"})]}, "'server_tool_use'"),
        ({"tools": [{"type": "web_search_20250305", "name": "s"}]}, "tools.0 is .*'web_search"),
        ({"messages": [user(use("c"))]}, "messages.0.content.0 must be a whole tool_use"),
        ({"messages": [user({"type": "text"})]}, "must be a whole text"),
        ({"messages": [user({"type": ["text"]})]}, "messages.0.content.0 is"),
        ({"messages": [user(result("c", 7))]}, "messages.0.content.0.content must be text"),
        ({"messages": [{"role": "tool", "content": ""}]}, "messages.0 must be"),
        ({"messages": [{"role": "user"}]}, "messages.0.content must be"),
        ({"messages": "Task"}, "messages must be a list"),
        ({"system": 7}, "system must be"),
        ({"tools": [{"name": "a"}]}, "tools.0 must be"),
        ({"tools": TOOLS, "tool_choice": "auto"}, "tool_choice must be"),
    ],
)
def test_what_cannot_be_translated_is_refused_by_its_place(fields, cause):
    with pytest.raises(UsageError, match=cause):
        translator().request({"messages": [TASK]} | fields)


UNSIGNED = thinking("Hm") | {"signature": "unsigned:openai-translation"}


@pytest.mark.parametrize(
    ("message", "content", "losses"),
    [
        ({"content": None}, [text("")], set()),
        ({"content": None, "refusal": "No"}, [text("No")], set()),
        ({"content": "Yes", "reasoning": "Hm"}, [UNSIGNED, text("Yes")], set()),
        ({"content": [{"type": "thinking", "thinking": [text("Hm")]}]}, [UNSIGNED], set()),
        (
            {"reasoning_details": [{"text": "Hm", "signature": "signed"}]},
            [thinking("Hm")],
            {"signed or encrypted reasoning"},
        ),
        ({"tool_calls": [chat_call("c", "")]}, [use("c")], set()),
        ({"tool_calls": [chat_call("c", {"at": 1})]}, [use("c", at=1)], set()),
        ({"tool_calls": [chat_call("c", '{"at')]}, [use("c")], {"unreadable tool arguments"}),
        ({"tool_calls": [chat_call("c", "[1]")]}, [use("c")], {"unreadable tool arguments"}),
    ],
)
def test_a_reply_in_any_servers_form(message, content, losses):
    translated = replied(**message)
    assert (translated.body["content"], translated.losses) == (content, losses)


def test_the_stop_reason():
    calls = [chat_call("c", "{}")]
    replies = [replied("stop", tool_calls=calls), replied("length"), replied("content_filter")]
    assert [each.body["stop_reason"] for each in replies] == ["tool_use", "max_tokens", "end_turn"]


def test_a_tool_call_gets_an_id_of_its_own_only_if_it_needs_one():
    calls = [chat_call(each, "{}") for each in ("old", "old_1", "new_1", "new_1", None)]
    content = replied(history=[assistant(use("old"), use("tool00001"))], tool_calls=calls).body
    ids = [block["id"] for block in content["content"]]
    assert ids == ["tool00002", "tool00003", "new_1", "tool00004", "tool00005"]


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("anthropic/claude-haiku-5.5", False),
        ("openrouter/Anthropic/claude-haiku-5.5", False),
        ("claude-sonnet-4-5", False),
        ("", False),
        ("deepseek/deepseek-v4-pro", True),
        ("other/claude-distilled", True),
        ("qwen3", True),
    ],
)
def test_the_networks_rule_holds_for_an_agent_that_speaks_only_messages(model, expected):
    assert (
        is_translated(SimpleNamespace(speaks_only="anthropic"), Settings({"model": model}))
        == expected
    )


def test_the_flag_decides_for_any_agent_that_speaks_messages():
    backends = Registry.discover().backends

    def is_on(backend, **flags):
        return is_translated(backends[backend], Settings({"model": "qwen3", **flags}))

    assert is_on("claude-code")
    assert not is_on("claude-code", translate=False)
    assert is_on("claude-code", translate=True, model="claude-sonnet-4-5")
    assert not is_on("command")
    assert is_on("command", translate=True)
    assert not is_on("copilot", copilot_api="anthropic")
    assert is_on("copilot", copilot_api="anthropic", translate=True)
    assert not is_on("copilot", translate=True)
