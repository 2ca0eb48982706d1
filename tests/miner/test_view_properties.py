"""What holds of both Chat views, on generated histories."""

import copy
import json
from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from soma_bench.messages import call_ids, outline, signed_reasoning
from soma_bench_miner._sidecar.structure import flaws
from support.views import WIRES_AND_TURNS, flat, mined, rebuilt, responses_turns, shown

QUICK = settings(max_examples=50)
RULES = st.sampled_from(["first-user", "all-user", "none"])
COPIES = st.sampled_from([list, copy.deepcopy, rebuilt])
NOTICE = {"role": "user", "content": "A notice of the miner's."}


def replaced(value, old="WORD", new="cut"):
    return json.loads(json.dumps(value).replace(old, new))


def by_turn(messages):
    turns = []
    for message in messages:
        if message["role"] != "tool":
            turns.append([])
        turns[-1].append(message)
    return turns


def assert_valid(wire, history, sent):
    assert set(flaws(wire, sent)) <= set(flaws(wire, history))
    ids = [each["id"] for each in sent if "id" in each]
    assert len(ids) == len(set(ids))
    neighbours = set(pairwise(each.get("role") for each in sent))
    assert neighbours.isdisjoint([("system", "user"), ("assistant", "system")])
    for item, following in pairwise([*sent, {}]):
        if item.get("type") == "reasoning":
            assert item in history and outline(following).role == "assistant"
    signed = flat(map(signed_reasoning, history))
    assert all(block in signed for block in flat(map(signed_reasoning, sent)))


@QUICK
@given(WIRES_AND_TURNS, RULES, COPIES)
def test_an_identity_miner_sends_exactly_the_original(drawn, rule, copied):
    wire, turns = drawn
    assert json.dumps(mined(flat(turns), copied, wire, rule)) == json.dumps(flat(turns))


@QUICK
@given(WIRES_AND_TURNS, RULES)
def test_a_miner_sees_only_valid_and_ordinary_chat_messages(drawn, rule):
    wire, turns = drawn
    request = shown(flat(turns), wire, rule)
    assert (request.wire, request.path) == ("chat", "/chat/completions")
    assert not list(flaws("chat", request.messages))
    for message in request.messages:
        assert message.keys() <= {"role", "content", "tool_calls", "tool_call_id"}
        assert isinstance(message["content"], str) or message["role"] == "user"
        for call in message.get("tool_calls", ()):
            assert isinstance(json.loads(call["function"]["arguments"]), dict)
    assert not any(word in str(request.messages) for word in ("cache_control", "gAAA", "sig"))


@QUICK
@given(WIRES_AND_TURNS, COPIES)
def test_an_edit_of_every_text_leaves_all_else_exact(drawn, copied):
    wire, turns = drawn
    sent = mined(flat(turns), lambda messages: replaced(copied(messages)), wire, "none")
    assert json.dumps(sent) == json.dumps(replaced(flat(turns)))


@QUICK
@given(WIRES_AND_TURNS, RULES, COPIES, st.data())
def test_one_rewritten_message_changes_one_item_and_keeps_its_fields(drawn, rule, copied, data):
    wire, turns = drawn
    history = flat(turns)

    def rewrite(messages):
        messages = copied(messages)
        results = [index for index, each in enumerate(messages) if each["role"] == "tool"]
        if results:
            index = data.draw(st.sampled_from(results))
            messages[index] = messages[index] | {"content": "Rewritten."}
        return messages

    sent = mined(history, rewrite, wire, rule)
    changed = [(old, new) for old, new in zip(history, sent, strict=True) if old != new]
    assert len(changed) == any(outline(each).result_ids for each in history)
    for old, new in changed:
        assert "Rewritten." in str(new) and outline(new) == outline(old)
        assert (old.keys(), old.get("id")) == (new.keys(), new.get("id"))
        for kept in ("image", "document", "is_error"):
            assert str(new).count(kept) == str(old).count(kept)
        assert ("cache_control" in str(new)) == ("cache_control" in str(old))


@QUICK
@given(responses_turns(), COPIES, st.data())
def test_a_dropped_turn_takes_its_own_items_and_no_others(turns, copied, data):
    with_calls = [turn for turn in turns if any(map(call_ids, turn))]
    dropped = [turn for turn in with_calls if data.draw(st.booleans())]
    gone = set(flat(map(call_ids, flat(dropped))))

    def drop(messages):
        return flat(
            each for each in by_turn(copied(messages)) if gone.isdisjoint(call_ids(each[0]))
        )

    assert mined(flat(turns), drop) == flat(turn for turn in turns if turn not in dropped)


@QUICK
@given(WIRES_AND_TURNS, RULES, COPIES, st.data())
def test_whatever_a_miner_does_to_whole_turns_is_valid(drawn, rule, copied, data):
    wire, turns = drawn
    history = flat(turns)

    def mangle(messages):
        reply = {"role": "assistant", "content": "A reply of the miner's."}
        all_turns = [*by_turn(copied(messages)), [NOTICE], [reply]]
        kept = data.draw(st.lists(st.sampled_from(all_turns), max_size=6))
        edit = data.draw(st.sampled_from([list, replaced, lambda m: replaced(m, "ok", "")]))
        return [*edit(flat(kept)), NOTICE]

    assert_valid(wire, history, mined(history, mangle, wire, rule))


@QUICK
@given(WIRES_AND_TURNS, COPIES)
def test_merged_turns_keep_every_call_behind_its_reasoning(drawn, copied):
    wire, turns = drawn
    history = flat(turns)

    def merge(messages):
        messages = copied(messages)
        calls = flat(each.get("tool_calls") or [] for each in messages)
        results = [each for each in messages if each["role"] == "tool"]
        reply = {"role": "assistant", "content": "All at once.", "tool_calls": calls}
        return [reply, *results] if calls else messages

    sent = mined(history, merge, wire)
    assert_valid(wire, history, sent)
    assert flat(map(call_ids, sent)) == flat(map(call_ids, history))
    for item, following in pairwise(history):
        if item.get("type") == "reasoning" and call_ids(following):
            assert sent[sent.index(following) - 1] == item
        if call_ids(item):
            assert all(each in flat(map(signed_reasoning, sent)) for each in signed_reasoning(item))


GROWING_MINERS = [
    replaced,
    lambda messages: [NOTICE, *replaced(messages)],
    lambda messages: flat([*turn, NOTICE] if turn[1:] else turn for turn in by_turn(messages)),
    lambda messages: [each | {"content": "Cut."} for each in messages],
]


@QUICK
@given(WIRES_AND_TURNS, COPIES)
def test_a_miner_that_only_adds_to_its_last_answer_keeps_the_prefix(drawn, copied):
    wire, turns = drawn
    replies = [end for end, turn in enumerate(turns) if outline(turn[0]).role == "assistant"]
    calls = [flat(turns[:end]) for end in [*replies, len(turns)]]
    for miner in GROWING_MINERS:
        sent = [mined(each, lambda chat, miner=miner: miner(copied(chat)), wire) for each in calls]
        for earlier, later in pairwise(sent):
            assert later[: len(earlier)] == earlier
