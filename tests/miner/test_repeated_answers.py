"""What a miner repeats is neither sent nor examined again, and nothing new passes for a repeat."""

import json

import pytest
from attrs import evolve

from soma_bench import MinerError
from support.miner import chat, miner_source, request, session_of

KEEPS_AND_EDITS = """
kept.update(messages[1], content=f"of {len(messages) // 4}")
if messages[-1]["content"] == "fail":
    raise ValueError
messages[1] = kept
"""


def test_a_message_that_the_miner_keeps_and_edits_arrives_as_it_is_now(tmp_path):
    source = miner_source(KEEPS_AND_EDITS, "import collections\nkept = collections.OrderedDict()")
    with session_of(source, tmp_path) as session:
        sent = [session.compress(request(chat(*"abcd"[:n])))[3] for n in (1, 2, 3, 4)]
        with pytest.raises(MinerError, match="ValueError"):
            session.compress(request(chat(*"abcd", "fail")))
        after_the_fault = session.compress(request(chat(*"abcde")))[3]
    assert [each["content"] for each in sent] == ["of 0", "of 1", "of 1", "of 2"]
    assert sent[2] is sent[1]
    assert after_the_fault == sent[3]


@pytest.mark.parametrize(
    ("edit", "flaw"),
    [("messages[1]['content'] = 5", "content of type int"), ("del messages[0]", "no open call")],
)
def test_a_flaw_among_messages_that_passed_before_is_found_every_time(tmp_path, edit, flaw):
    source = miner_source(f"messages[1]['content'] = 'cut'\nif len(messages) > 2: {edit}")
    history = chat("a", "b", "c")
    with session_of(source, tmp_path) as session:
        session.compress(request(history[:4]))
        for end in (6, 8):
            with pytest.raises(MinerError, match=flaw):
                session.compress(request(history[:end]))


def test_each_call_has_its_own_task_though_a_repeated_one_is_not_sent_again(tmp_path):
    source = """
def compress_messages(messages, metadata):
    return [messages[0], messages[1] | {"content": metadata.get("task", "none")}]
"""
    tasks = ["one", "one", "two", "", "one"]
    with session_of(source, tmp_path) as session:
        sent = [session.compress(evolve(request(chat("a")), task=each)) for each in tasks]
    assert [each[-1]["content"] for each in sent] == ["one", "one", "two", "none", "one"]


def test_an_answer_that_only_python_takes_for_the_last_one_arrives_as_written(tmp_path):
    written = ['{"a": 1}', '{"a": true}', '{"a": 1.0}', "[0.0]", "[-0.0]", "[-0.0, 1]"]
    written += ['{"a": 1, "b": 1}', '{"b": 1, "a": 1}']
    body = "messages[1]['extra'] = json.loads(messages[-1]['content'])"
    with session_of(miner_source(body, "import json"), tmp_path) as session:
        sent = [session.compress(request(chat("a", each)))[3]["extra"] for each in written]
    assert list(map(json.dumps, sent)) == written
