"""Copilot CLI's logs, which have usage for each call, elsewhere, as totals or not at all."""

import json
import sqlite3
from contextlib import closing

import pytest

from support.agent_logs import calls_in, conversations_in, counts, requests_in, story, write_log


def event(kind, **data):
    return {"type": kind, "data": data}


def reply(text="", *calls, **data):
    asked = [{"toolCallId": each, "name": "bash", "arguments": {}} for each in calls]
    return event("assistant.message", content=text, toolRequests=asked, **data)


def result(call, **data):
    return event("tool.execution_complete", toolCallId=call, result={"content": f"{call}!"}, **data)


def usage(prompt):
    return {"inputTokens": prompt, "cacheReadTokens": 60, "cacheWriteTokens": 10, "outputTokens": 7}


def record(prompt, endpoint="/chat/completions"):
    return event("session.usage_record", usage=usage(prompt) | {"apiEndpoint": endpoint})


def shutdown(calls, prompt):
    metrics = {"gpt-5": {"requests": {"count": calls}, "usage": usage(prompt)}}
    return event("session.shutdown", modelMetrics=metrics, currentModel="gpt-5")


OPENING = [
    event("session.start", sessionId="s"),
    event("user.message", content="Task.", transformedContent="Today: Task."),
]
WORK = [*OPENING, reply("", "x"), result("x"), reply("Done.")]


@pytest.fixture
def log(tmp_path):
    return lambda *rows: write_log(tmp_path / "session-state/s/events.jsonl", *rows)


@pytest.mark.parametrize(
    ("endpoint", "wire", "length"),
    [
        ("/chat/completions", "chat", 5),
        ("/v1/messages", "anthropic", 3),
        ("/responses", "responses", 6),
    ],
)
def test_a_call_is_in_the_form_of_its_api(log, endpoint, wire, length):
    failed = event("tool.execution_complete", toolCallId="y", error={"message": "No file."})
    first, second = calls_in(
        log(
            *OPENING,
            event("system.message", content="Rules."),
            record(100, endpoint),
            reply("Look.", apiCallId="1"),
            reply("", "x", "y", apiCallId="1"),
            result("x"),
            failed,
            result("run by the user"),
            record(200, endpoint),
            reply("Done.", apiCallId="2"),
        )
    )["s"]
    assert (counts(first), counts(second)) == ((100, 60, 10, 7), (200, 60, 10, 7))
    assert (second.wire, len(second.messages)) == (wire, length)
    assert story(second)[-4:] == ["Today: Task.", "Look. x y", "x!", "No file."]
    assert "Rules." in [*second.preamble, story(second)[0]]


def test_a_summary_is_a_call_and_the_work_done_meanwhile_is_kept(log):
    done = {"success": True, "summaryContent": "Summary.", "compactionTokensUsed": usage(500)}
    path = log(
        *OPENING,
        *(record(100), reply("", "x"), result("x")),
        event("session.compaction_start"),
        *(record(450), reply("", "y"), result("y")),
        event("session.compaction_complete", **done),
        *(record(120), reply("Done.")),
    )
    requests = requests_in(path)
    assert [each.recorded.prompt for each in requests] == [100, 500, 450, 120]
    assert story(requests[-1]) == ["Task.\nSummary.", "y", "y!"]


@pytest.mark.parametrize(
    ("endings", "prompt"),
    [
        ([shutdown(2, 300)], 300),
        ([shutdown(1, 100), shutdown(2, 300)], 300),
        ([shutdown(1, 100), shutdown(1, 200)], 300),
        ([shutdown(3, 900)], None),
    ],
    ids=["one", "counted on", "counted anew", "of other calls too"],
)
def test_totals_count_only_if_they_are_of_these_calls(log, endings, prompt):
    path = log(*WORK, *endings)
    (conversation,) = conversations_in(path)
    assert [(each.recorded, each.model) for each in requests_in(path)] == [(None, "gpt-5")] * 2
    assert (conversation.totals and conversation.totals.prompt_tokens) == prompt
    assert ("only as a session's totals" if prompt else "are not used") in str(conversation.notes)


def test_a_replys_own_count_of_its_output_is_kept(log):
    (request,) = requests_in(log(*OPENING, reply("Done.", outputTokens=700)))
    assert counts(request) == (0, None, None, 700)


def test_usage_that_the_log_lacks_comes_from_the_database_in_its_home(log, tmp_path):
    path = log(*WORK, shutdown(2, 300))
    columns = "id, session_id, agent_id, input_tokens, cache_read_tokens, output_tokens"
    rows = [(1, "s", None, 100, 0, 5), (2, "s", "sub", 7, 0, 1), (3, "t", None, 8, 0, 1)]
    with closing(sqlite3.connect(tmp_path / "session-store.db")) as database, database:
        database.execute(f"CREATE TABLE assistant_usage_events ({columns})")
        insert = "INSERT INTO assistant_usage_events VALUES (?, ?, ?, ?, ?, ?)"
        database.executemany(insert, [*rows, (4, "s", None, 200, 90, 6)])
    assert list(map(counts, requests_in(path))) == [(100, 0, None, 5), (200, 90, None, 6)]


def test_an_earlier_releases_sub_agent_has_its_brief_from_the_call_that_started_it(log):
    inner = {"parentToolCallId": "t"}
    path = log(
        *OPENING,
        reply("", "t"),
        event("tool.execution_start", toolCallId="t", arguments={"prompt": "Brief."}),
        *(reply("", "x", **inner), result("x", **inner), reply("Found.", **inner)),
        *(result("t"), reply("Done.")),
    )
    lasts = {name: story(requests[-1]) for name, requests in calls_in(path).items()}
    assert lasts == {"s": ["Today: Task.", "t", "t!"], "s/agent-t": ["Brief.", "x", "x!"]}


def test_the_first_releases_document(tmp_path):
    call = {"id": "x", "type": "function", "function": {"name": "bash", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "Task."},
        {"role": "assistant", "content": "Look."},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "x", "content": "x!"},
        {"role": "assistant", "content": "Done."},
    ]
    path = tmp_path / ".copilot/history-session-state/session_s_1.json"
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps({"sessionId": "s", "chatMessages": messages}, indent=2))
    requests = requests_in(tmp_path / ".copilot")
    assert list(map(story, requests)) == [["Task."], ["Task.", "Look. x", "x!"]]


def test_usage_without_a_reply_is_pointed_out(log):
    path = log(*OPENING, record(100), record(200), reply("Done."))
    assert [each.recorded.prompt for each in requests_in(path)] == [200]
    assert "no reply" in str(conversations_in(path)[0].notes)
