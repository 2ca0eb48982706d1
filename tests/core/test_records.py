"""Recordings, trajectories and rows."""

import json
import tempfile
from pathlib import Path

from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st

from soma_bench import Arm, Attempt, Environment, Failure, Grading, Result, Task, Usage
from soma_bench._proxy.compression import MinerStage
from soma_bench.messages import as_chat
from soma_bench.recording import (
    Call,
    read_calls,
    trajectory_calls,
    write_trajectory,
)
from soma_bench.recording._calls import CallWriter

TASK = Task(instance_id="t", prompt="Fix.", environment=Environment(), grading=Grading(grader="g"))
messages = st.lists(st.sampled_from("abcd").map(lambda text: {"role": "user", "content": text}))


def call(history, number=1, wire="chat", **more):
    body = {"model": "m", "messages": history}
    fields = {"request": body, "sent": body, "started": "2026-01-01T00:00:00+00:00"} | more
    return Call(number=number, wire=wire, path="/p", **fields)


def user(text):
    return {"role": "user", "content": text}


def asks(call_id):
    function = {"name": "bash", "arguments": '{"command": "ls"}'}
    tool_call = {"id": call_id, "type": "function", "function": function}
    return {"role": "assistant", "content": "", "tool_calls": [tool_call]}


def answer(call_id, text="out"):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


@given(st.lists(st.tuples(messages, st.none() | messages), max_size=6))
def test_a_recording_gives_back_every_call_and_holds_each_message_once(pairs):
    written = [
        call(before, number, sent=None if after is None else {"messages": after})
        for number, (before, after) in enumerate(pairs)
    ]
    with tempfile.TemporaryDirectory() as folder:
        writer = CallWriter(Path(folder))
        for each in written:
            writer.write(each)
        with Path(folder, "calls.jsonl").open("a+") as file:
            file.write('{"part": 99, "val')
            file.seek(0)
            assert file.read().count('"content":"a"') <= 1
        assert list(read_calls(Path(folder))) == written


class Applying:
    def __init__(self, function):
        self.compress = lambda request: function(request.messages)


def prefix_breaks(function, *requests):
    stage = MinerStage("m", Applying(function), protect="none", passes_through=False)
    return [stage.apply(call(history)).prefix_break for history in requests]


def test_only_the_miners_own_prefix_breaks_are_counted():
    a, b, c, d, note = map(user, ["a", "b", "c", "d", "a note that the agent keeps last"])
    growing = [[a], [a, b], [a, b, c], [a, b, c, d]]
    assert prefix_breaks(lambda m: m[-2:], *growing) == [False, False, True, True]
    assert not any(prefix_breaks(lambda m: [user(x["content"] * 2) for x in m], *growing))
    assert not any(prefix_breaks(list, [a, note], [a, b, note], [d], [a, b, c, note], [d, a]))
    assert prefix_breaks(lambda m: m[-3:], [a, b, note], [d], [a, b, c, note])[-1]


def test_a_moving_cache_marker_breaks_nothing():
    def mark_last(history):
        block = {"type": "text", "text": history[-1]["content"], "cache_control": {"type": "x"}}
        return [*history[:-1], user([block])]

    assert not any(prefix_breaks(mark_last, [user("a")], [user("a"), user("b")]))


def test_the_three_wires_read_as_one_conversation():
    expected = [{"role": "system", "content": "rules"}, user("task"), asks("1"), answer("1")]
    use = {"type": "tool_use", "id": "1", "name": "bash", "input": {"command": "ls"}}
    result = {
        "type": "tool_result",
        "tool_use_id": "1",
        "content": [{"type": "text", "text": "out"}],
    }
    history = [user("task"), {"role": "assistant", "content": [use]}, user([result])]
    items = [
        user([{"type": "input_text", "text": "task"}]),
        {"type": "function_call", "call_id": "1"} | asks("1")["tool_calls"][0]["function"],
        {"type": "function_call_output", "call_id": "1", "output": "out"},
    ]
    assert as_chat("chat", {"messages": expected}) == expected
    assert as_chat("anthropic", {"system": "rules", "messages": history}) == expected
    assert as_chat("responses", {"instructions": "rules", "input": items}) == expected


def test_a_trajectory_pairs_results_with_calls_and_keeps_sub_agents_apart(tmp_path):
    usage = Usage(input_tokens=10, cache_read_tokens=5, output_tokens=1, calls=1)
    done, note = {"role": "assistant", "content": "Done."}, user("a note that is kept last")
    writer = CallWriter(tmp_path)
    writer.write(call([user("task"), note], reply=asks("call_0"), usage=usage))
    writer.write(call([user("a side job")], reply=done, usage=usage))
    second = [user("task"), asks("call0"), answer("call0"), note]
    writer.write(call(second, error="The provider answered HTTP 500"))
    writer.write(call(second, reply=done, usage=usage))
    document = json.loads(write_trajectory(tmp_path, Attempt(TASK, Arm("a", "b")), "1").read_text())
    replies = [step for step in document["steps"] if step["source"] == "agent"]
    assert [step["message"] for step in replies] == ["", "Done."]
    assert replies[0]["observation"]["results"] == [{"content": "out", "source_call_id": "call_0"}]
    assert replies[0]["tool_calls"][0]["arguments"] == {"command": "ls"}
    assert document["final_metrics"]["total_prompt_tokens"] == 45
    assert document["subagent_trajectories"][0]["steps"][0]["message"] == "a side job"


def test_a_trajectory_reads_back_as_the_calls_that_it_was_written_from(tmp_path):
    usage = Usage(input_tokens=10, cache_read_tokens=5, output_tokens=1, calls=1)
    histories = [[user("task")], [user("task"), asks("1"), answer("1")]]
    replies = [asks("1"), {"role": "assistant", "content": "Done."}]
    writer = CallWriter(tmp_path)
    for history, reply in zip(histories, replies, strict=True):
        writer.write(call(history, reply=reply, usage=usage))
    path = write_trajectory(tmp_path, Attempt(TASK, Arm("a", "b")), "1")
    calls = trajectory_calls(json.loads(path.read_text()))
    assert [each.request["messages"] for each in calls] == histories
    assert [each.reply for each in calls] == replies
    assert {(c.prompt_tokens, c.cache_read_tokens, c.output_tokens) for c in calls} == {(15, 5, 1)}


def test_a_trajectorys_compaction_replaces_all_but_the_system_prompt():
    compaction = {"context_management": {"boundary": "replace"}}
    steps = [
        {"source": "system", "message": "rules"},
        {"source": "user", "message": "task"},
        {"source": "user", "message": "summary", "extra": compaction},
        {"source": "agent", "message": "", "llm_call_count": 2, "metrics": {"prompt_tokens": 9}},
    ]
    (only,) = trajectory_calls({"agent": {}, "steps": steps})
    assert [each["content"] for each in only.request["messages"]] == ["rules", "summary"]
    assert only.prompt_tokens is None  # the count is of two calls


def test_a_result_survives_its_row():
    result = Result(
        instance_id="t",
        benchmark_id="b",
        runtime_backend="x",
        arm="a",
        status="timeout",
        failure=Failure("budget", "run", "late", "timeout"),
        usage=Usage.unknown(2),
        earlier_usage=Usage(input_tokens=4, cost=0.5, calls=1, known_tokens=4, known_cost=0.5),
        warnings=("careful",),
        metadata={"log": "/old/run/log", "other": "/old/runner"},
        run_dir="/old/run",
    )
    row = json.loads(json.dumps(result.to_row()))
    assert Result.from_row(row) == result
    moved = evolve(result, run_dir="/new", metadata={"log": "/new/log", "other": "/old/runner"})
    assert Result.from_row(row, "/new") == moved


def test_rows_from_before_the_format_had_a_version_keep_unknown_usage_unknown():
    def usage(stored):
        row = {"instance_id": "t", "status": "completed", "metadata": {"token_usage": stored}}
        return Result.from_row(row).usage

    tokens = {"input_tokens": 1, "output_tokens": 2, "cache_read_tokens": 4}
    assert usage(tokens | {"cache_creation_tokens": 8}).total_tokens == 15
    nested = usage({"total": tokens | {"cache_write_tokens": 8, "cost": 0}, "model_calls_count": 3})
    assert (nested.total_tokens, nested.calls, nested.cost) == (15, 3, None)
    assert usage({}).total_tokens is None
