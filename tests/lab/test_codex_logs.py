"""Codex's rollouts, as its releases have ordered them, and after forks and summaries."""

import pytest

from support.agent_logs import calls_in, conversations_in, counts, requests_in, story, write_log

TURN = {"type": "turn_context", "payload": {"model": "gpt-5"}}


def heading(thread="one", **facts):
    return {"type": "session_meta", "payload": {"id": thread, **facts}}


def item(kind, **fields):
    return {"type": "response_item", "payload": {"type": kind, **fields}}


def said(role, text):
    return item("message", role=role, content=[{"type": "input_text", "text": text}])


def call(name):
    return item("function_call", call_id=name, name="shell", arguments="{}")


def output(name, text=None):
    return item("function_call_output", call_id=name, output=text or f"{name}!")


def event(kind, **fields):
    return {"type": "event_msg", "payload": {"type": kind, **fields}}


def count(total, last):
    def usage(tokens):
        return {"input_tokens": tokens, "cached_input_tokens": tokens // 2, "output_tokens": 7}

    return event(
        "token_count", info={"total_token_usage": usage(total), "last_token_usage": usage(last)}
    )


FIRST, SECOND, THIRD = count(100, 100), count(300, 200), count(600, 300)
X, Y, DONE = call("x"), call("y"), said("assistant", "Done.")
OPENING = [heading(), said("user", "Task."), TURN]
ONE_CALL = [*OPENING, said("assistant", "One."), FIRST]


@pytest.fixture
def read(tmp_path):
    return lambda *rows: requests_in(write_log(tmp_path / "rollout.jsonl", *rows))


@pytest.mark.parametrize(
    "rows",
    [
        [X, Y, output("x"), output("y"), FIRST, FIRST, DONE, SECOND],
        [
            event("token_count", info=None),
            X,
            Y,
            FIRST,
            output("x"),
            output("y"),
            TURN,
            FIRST,
            DONE,
            SECOND,
        ],
        [FIRST, X, output("x"), Y, output("y"), TURN, FIRST, SECOND, DONE],
        [FIRST, X, output("x"), Y, output("y"), SECOND, DONE],
    ],
    ids=["after the output", "before the output", "before the reply", "with no turns"],
)
def test_each_call_gets_its_own_usage_wherever_that_is_logged(read, rows):
    first, second = read(*OPENING, *rows)
    assert (counts(first), counts(second)) == ((100, 50, None, 7), (200, 100, None, 7))
    assert (story(first), len(first.reply["tool_calls"])) == (["Task."], 2)
    assert (len(second.messages), second.reply["content"]) == (5, "Done.")
    assert (second.wire, second.model) == ("responses", "gpt-5")


def test_running_totals_alone_give_each_calls_usage(read):
    totals = [
        {"total_token_usage": {"input_tokens": n, "output_tokens": n // 10}} for n in (90, 300)
    ]
    first, second = (event("token_count", info=each) for each in totals)
    requests = read(*OPENING, X, first, output("x"), DONE, second)
    assert list(map(counts, requests)) == [(90, None, None, 9), (210, None, None, 21)]


def test_the_first_format_has_calls_but_no_usage(read, tmp_path):
    bare = [each["payload"] for each in (said("user", "Task."), X, output("x"), DONE)]
    requests = read({"id": "one", "timestamp": "2025-08-01"}, {"record_type": "state"}, *bare)
    assert [(len(each.messages), each.recorded) for each in requests] == [(1, None), (3, None)]
    assert "have no usage" in str(conversations_in(tmp_path)[0].notes)


def test_an_interrupted_reply_does_not_take_the_next_ones_usage(read):
    first, second = read(*OPENING, X, said("user", "Stop."), TURN, FIRST, DONE)
    assert (first.recorded, second.recorded.prompt) == (None, 100)


@pytest.mark.parametrize(
    ("kept", "expected"),
    [
        ({"replacement_history": [said("user", "Short.")["payload"]]}, ["Short."]),
        ({}, ["Task.", "Summary."]),
    ],
)
def test_a_summary_is_a_call_and_replaces_the_history(read, kept, expected):
    compacted = {"type": "compacted", "payload": {"message": "Summary.", **kept}}
    requests = read(*ONE_CALL, said("assistant", "Summary."), SECOND, compacted, DONE, THIRD)
    assert [each.recorded.prompt for each in requests] == [100, 200, 300]
    assert story(requests[-1]) == expected


def test_a_turn_that_was_rolled_back_leaves_the_history(read):
    wrong = [said("user", "Wrong."), TURN, DONE, SECOND, said("user", "<turn_aborted/>")]
    right = [event("thread_rolled_back", num_turns=1), said("user", "Right."), TURN, DONE, THIRD]
    assert story(read(*ONE_CALL, *wrong, *right)[2]) == ["Task.", "One.", "Right."]


def test_an_output_is_cut_to_the_limit_of_its_turn(read):
    turn = {
        "type": "turn_context",
        "payload": {"truncation_policy": {"mode": "bytes", "limit": 10}},
    }
    *_, last = read(*OPENING, turn, X, FIRST, output("x", "a" * 50 + "z" * 50), DONE, SECOND)
    assert story(last)[-1] == "aaaaaa…22 tokens truncated…zzzzzz"


MORE = [said("user", "More."), TURN, DONE, SECOND]
BASE = {"thread_id": "one", "end_ordinal_exclusive": len(ONE_CALL)}


@pytest.mark.parametrize(
    "opening",
    [
        [heading("two", forked_from_id="one"), *ONE_CALL],
        [heading("two", forked_from_id="one", history_base=BASE)],
        [heading("two", forked_from_id="one", source={"subagent": {}}), *ONE_CALL[:-1]],
    ],
    ids=["a copy", "a pointer", "a sub-agent"],
)
def test_a_fork_has_its_parents_history_but_only_its_own_calls(tmp_path, opening):
    parent = [*ONE_CALL, said("user", "Other."), TURN, DONE, count(400, 300)]
    numbered = (row | {"ordinal": number} for number, row in enumerate(parent))
    write_log(tmp_path / "sessions/1/rollout-1-one.jsonl", *numbered)
    write_log(tmp_path / "sessions/2/rollout-2-two.jsonl", *opening, *MORE)
    parents, (own,) = calls_in(tmp_path).values()
    assert (len(parents), story(own), own.recorded.prompt) == (2, ["Task.", "One.", "More."], 200)


def test_a_fork_whose_parent_is_gone_says_so(read, tmp_path):
    (own,) = read(heading("two", forked_from_id="one", history_base=BASE), FIRST, *MORE)
    assert story(own) == ["More."]
    assert "forked from one whose log was not found" in str(conversations_in(tmp_path)[0].notes)
