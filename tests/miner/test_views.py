"""The Chat views and the finding of the task, case by case."""

import copy
import json

import pytest

from soma_bench import Miner, MinerError, ModelRequest, protection
from soma_bench.messages import unseen_history
from support.miner import (
    SYSTEM,
    TASK,
    anthropic,
    call,
    chat,
    context_for,
    miner_source,
    registry,
    result,
    session_of,
)
from support.views import (
    CONTEXT,
    IMAGE,
    MARK,
    PICTURE,
    codex,
    function_turn,
    mined,
    reasoning,
    rebuilt,
    said,
    script_turn,
    shown,
)


def user(text):
    return {"role": "user", "content": text}


def reply(text):
    return {"role": "assistant", "content": text}


def editing(index, **fields):
    def edit(messages):
        messages = rebuilt(messages)
        messages[index] |= fields
        return messages

    return edit


SUMMARY = said("user", "Another model has summed up its work: Fix the bug. It is half done.")
COMPACTION = {"type": "compaction", "encrypted_content": "gAAA"}


@pytest.mark.parametrize(
    "opening",
    [
        codex(),
        [*codex(), SUMMARY],
        [said("user", CONTEXT[0]), said("user", CONTEXT[1]), said("user", "Fix the bug.")],
        [said("user", "Fix the bug."), COMPACTION, said("user", *CONTEXT)],
    ],
    ids=["at first", "after a summary", "context apart", "after the provider's compaction"],
)
@pytest.mark.parametrize("prompt", [None, "Fix the bug.\n"])
def test_codexs_task_is_found_and_its_opening_hidden(opening, prompt):
    history = [*opening, *function_turn(1, "a"), said("user", "Go on.")]
    request = shown(history, prompt=prompt)
    assert request.task == "Fix the bug."
    assert [each["role"] for each in request.messages] == ["assistant", "tool", "user"]
    assert mined(history, lambda messages: [], prompt=prompt) == opening


@pytest.mark.parametrize("wire", ["chat", "anthropic"])
def test_the_networks_rule_holds_where_the_first_user_message_is_the_task_or_its_summary(wire):
    for first in ("Today is Monday. Fix the bug.", "This session goes on from a summary."):
        history = [user(first), user("A second."), reply("Yes."), user("A third.")]
        request = shown(history, wire, view="native", prompt="Fix the bug.")
        assert (request.task, request.messages) == (first, history[1:])


def test_the_prompt_is_found_wherever_an_agent_quotes_it():
    history = [SYSTEM, user("An example."), reply("Done."), user("Now: Fix the bug."), reply("Ok.")]
    request = shown(history, "chat", prompt="Fix the bug.")
    assert (request.task, request.messages) == ("Now: Fix the bug.", [history[2], history[4]])


def test_the_prompt_is_found_with_other_line_ends_and_indented():
    history = [user("An example."), user("Now:\n  Fix\n  the bug."), reply("Ok.")]
    assert shown(history, "chat", prompt="Fix\r\nthe bug.\r\n").messages == history[2:]


def test_without_protection_only_what_is_no_message_stays_hidden():
    history = [*codex("a"), COMPACTION]
    roles = [each["role"] for each in shown(history, rule="none").messages]
    assert roles == ["developer", "user", "user", "assistant", "tool"]
    assert mined(history, lambda messages: [], rule="none") == [history[0], COMPACTION]


@pytest.mark.parametrize(
    ("view", "told"), [("native", "/v1/messages"), ("chat", "/chat/completions")]
)
@pytest.mark.parametrize(("wire", "history"), [("anthropic", anthropic("a")), ("chat", chat("a"))])
def test_the_path_is_the_backends_own_unless_chat_is_asked_for(wire, history, view, told):
    request = ModelRequest(wire=wire, path="/v1/messages", messages=history)
    assert protection.Showing.of(request, "first-user", view).request.path == told


@pytest.mark.parametrize("copied", [list, rebuilt])
def test_of_two_equal_messages_the_one_that_is_kept_keeps_its_own_id(copied):
    def turn(name):
        texts = [said("assistant", "Again.", id=f"a{name}"), said("user", "Go on.", id=f"u{name}")]
        return [reasoning(f"t{name}"), *texts, *function_turn(name, "same")]

    history = [*codex(), *turn(1), *turn(2)]
    assert mined(history, lambda messages: copied(messages[4:])) == [*codex(), *turn(2)]
    assert mined(history, lambda messages: copied(messages[:4])) == [*codex(), *turn(1)]


def test_a_message_that_is_cut_in_a_window_keeps_its_id_and_a_summary_takes_none():
    def turn(name):
        thought = said("assistant", f"{name} is a long thought. " * 9, id=f"a{name}")
        return [reasoning(name), thought, said("user", f"Output {name}", id=f"u{name}")]

    def window(messages):
        return [reply("In short."), *(m | {"content": m["content"][:20]} for m in messages[-2:])]

    sent = mined([*codex(), *turn(1), *turn(2), *turn(3)], window)[4:]
    assert [each.get("id") for each in sent] == [None, "rs_3", "a3", "u3"]
    assert sent[2] == said("assistant", "3 is a long thought.", id="a3")


def test_where_a_note_is_put_back_does_not_decide_whose_thinking_a_reply_gets():
    def turn(name, text):
        thinking = {"type": "thinking", "thinking": "Hm.", "signature": name}
        return [reply([thinking, {"type": "text", "text": text}]), user(text), SYSTEM.copy()]

    def shortened(messages):
        return [user("A heading."), *(each | {"content": "Some"} for each in messages)]

    history = [TASK, *turn("a", "Some words."), *turn("b", "Some words.")]
    replies = [
        each for each in mined(history, shortened, "anthropic") if each["role"] == "assistant"
    ]
    assert replies == [turn("a", "Some")[0], turn("b", "Some")[0]]


def test_the_reasoning_of_parallel_calls_stays_while_one_of_them_does():
    thought, first, first_output = function_turn(1, "a")
    _, second, second_output = script_turn(2, "b")
    history = [*codex(), thought, first, second, first_output, second_output]

    def without_first(messages):
        return [messages[0] | {"tool_calls": messages[0]["tool_calls"][1:]}, messages[2]]

    assert mined(history, without_first)[4:] == [thought, second, second_output]


def test_what_a_miner_adds_becomes_valid_items():
    picture = {"type": "image_url", "image_url": {"url": IMAGE["image_url"], "detail": "low"}}
    added = [call("new"), result("new"), user([{"type": "text", "text": "See."}, picture])]
    history = codex("a")
    sent = mined(history, lambda m: [m[0] | {"content": "I look."}, m[1], *added])
    assert sent[4:] == [
        {"type": "message", "role": "assistant", "content": "I look."},
        *history[4:],
        {"type": "function_call", "call_id": "new", **call("new")["tool_calls"][0]["function"]},
        {"type": "function_call_output", "call_id": "new", "output": "output"},
        {**said("user", "See."), "content": [*said("user", "See.")["content"], IMAGE]},
    ]


def test_a_call_that_chat_has_no_form_for_is_hidden_with_its_output():
    shell = {"type": "local_shell_call", "call_id": "s", "action": {"command": ["ls"]}}
    turn = [reasoning(1), shell, {"type": "function_call_output", "call_id": "s", "output": "a"}]
    assert mined([*codex(), *turn, *function_turn(2, "b")], lambda m: []) == [*codex(), *turn]


def test_an_edited_result_keeps_its_error_its_mark_and_its_picture():
    history = anthropic([{"type": "text", "text": "one"}, PICTURE, {"type": "text", "text": "two"}])
    history[2]["content"][0] |= {"is_error": True, **MARK}
    expected = copy.deepcopy(history)
    expected[2]["content"][0]["content"] = [{"type": "text", "text": "cut"}, PICTURE]
    assert mined(history, editing(1, content="cut"), "anthropic") == expected
    expected[2]["content"][0]["content"] = [PICTURE]
    assert mined(history, editing(1, content=""), "anthropic") == expected


@pytest.mark.parametrize("content", ["No such file.", [{"type": "text", "text": "No such file."}]])
@pytest.mark.parametrize("blank", ["", " ", []])
def test_an_error_is_never_sent_empty(content, blank):
    history = anthropic(content)
    history[2]["content"][0]["is_error"] = True
    (sent,) = mined(history, editing(1, content=blank), "anthropic")[2]["content"]
    assert (sent["content"], sent["is_error"]) == ("Error.", True)


@pytest.mark.parametrize("kind", ["tool_reference", "search_result"])
def test_no_text_is_put_beside_blocks_that_must_stand_alone(kind):
    history = anthropic([{"type": kind}])
    assert mined(history, editing(1, content="[masked]"), "anthropic") == history


def test_a_note_never_follows_a_reply_or_opens_the_history():
    history = [TASK, SYSTEM, reply("One."), user("a"), SYSTEM.copy(), reply("Two."), user("b")]

    def roles(miner, rule="first-user"):
        return " ".join(each["role"] for each in mined(history, miner, "anthropic", rule))

    assert roles(lambda m: [reply("In short."), *m[-2:]]) == (
        "user system system assistant assistant user"
    )
    assert roles(lambda m: m[1:], "none") == "assistant user system system assistant user"
    summary = {"role": "system", "content": "In short."}
    assert roles(lambda m: [summary, *m[-2:]], "none") == "user assistant user"


@pytest.mark.parametrize(("rule", "is_sent"), [("first-user", False), ("none", True)])
def test_a_summary_that_protection_drops_is_warned_of(tmp_path, rule, is_sent):
    source = miner_source("messages[:0] = [{'role': 'system', 'content': 'In short.'}]")
    request = ModelRequest(wire="responses", path="/", messages=codex("a"))
    miner, context = Miner("m", source.encode(), "m.py"), context_for(tmp_path, [])
    opened = registry().compressors["miner"].open(miner, context)
    with opened as sidecar, sidecar.session(tmp_path) as session:
        assert ("In short." in str(protection.compress(session, request, rule))) == is_sent
        assert ("was not sent" in str(session.warnings)) != is_sent


def test_a_summary_of_the_last_message_gets_its_cache_mark_and_comes_before_the_note():
    history = [*anthropic("a"), SYSTEM]
    history[2]["content"][0] |= MARK
    summary = user([{"type": "text", "text": "In short.", **MARK}])
    assert mined(history, lambda m: [user("In short.")], "anthropic") == [TASK, summary, SYSTEM]


@pytest.mark.parametrize(
    ("wire", "body", "says"),
    [
        ("responses", "del messages[1]", "calls call_0, but no result follows"),
        ("responses", "del messages[0]", "answers call_0, which is no open call"),
        ("responses", "messages[1]['content'] = 7", "has content of type int"),
        ("responses", "messages[1]['role'] = 'robot'", "has the role 'robot'"),
        ("anthropic", "del messages[1]", "calls t0, but no result follows"),
        ("anthropic", "messages[0]['tool_calls'][0]['function']['arguments'] = '{'", "no JSON"),
    ],
)
def test_what_cannot_be_sent_is_the_miners_fault(tmp_path, wire, body, says):
    history = codex("a") if wire == "responses" else anthropic("a")
    request = ModelRequest(wire=wire, path="/", messages=history)
    with session_of(miner_source(body), tmp_path) as session, pytest.raises(MinerError, match=says):
        session.compress(request, view="chat")
    (line,) = (tmp_path / "compression-service.log").read_text().splitlines()
    assert json.loads(line.partition(" ")[2])["ok"] is False


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"conversation": {"id": "conv_1"}}, "conversation"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "item_reference"),
        ({"input": [{"id": "msg_1"}]}, "item_reference"),
    ],
)
def test_history_that_the_provider_holds_is_named(body, named):
    whole = {"input": codex("a"), "previous_response_id": None, "store": True}
    assert unseen_history("responses", whole) is None
    assert named in unseen_history("responses", whole | body)
