"""The one reader of messages."""

import pytest

from soma_bench.messages import (
    Outline,
    outline,
    prompt_text,
    shared_prefix,
    text_of,
    unpaired,
)
from support.miner import TASK, anthropic, call, chat, result


def breaches(messages):
    return [(each.index, each.call_id, each.lacks) for each in unpaired(map(outline, messages))]


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        (chat("a", "b"), []),
        (anthropic("a", "b"), []),
        ([call("a", "b"), result("b"), result("a")], []),
        ([call("a", "b"), result("a")], [(0, "b", "result")]),
        ([call("a"), result("a"), result("a")], [(2, "a", "call")]),
        ([call("a"), TASK, result("a")], [(0, "a", "result"), (2, "a", "call")]),
        (anthropic("a")[2:], [(0, "t0", "call")]),
    ],
)
def test_each_call_must_be_followed_at_once_by_one_result(messages, expected):
    assert breaches(messages) == expected


def test_pairing_serves_any_form_of_message_and_knows_a_breach_that_has_moved():
    outlines = [Outline("assistant", call_ids=("a", "b")), Outline("other", result_ids=("a",))]
    (here,) = unpaired(outlines)
    (there,) = unpaired([Outline("user"), *outlines])
    assert here == there
    assert (here.call_id, here.index, there.index) == ("b", 0, 1)


def test_a_cache_mark_ends_a_shared_prefix_only_if_that_must_be_exact():
    block = {"type": "text", "text": TASK["content"], "cache_control": {"type": "ephemeral"}}
    plain = [call("a"), TASK, result("a")]
    marked = [call("a"), TASK | {"content": [block]}, result("b")]
    assert shared_prefix(plain, marked) == 2
    assert shared_prefix(plain, marked, exact=True) == 1
    assert shared_prefix(plain, plain[:2]) == 2


def test_a_person_is_shown_where_media_are_and_a_model_is_charged_for_reasoning_and_calls():
    content = [{"type": "text", "text": "look"}, {"type": "image", "text_of_its_own": "x"}]
    message = call("id") | {"content": content, "reasoning_content": "hm", "extra": "unsent"}
    assert text_of(content) == "look\n[image]"
    assert prompt_text(message) == 'hm\nlook\nbash\n{"command": "ls"}'
