"""OpenClaw's transcripts, in files and in its database, and what holds for every agent's log."""

import json
import sqlite3
from contextlib import closing

import pytest

from soma_bench import UsageError
from soma_bench_lab._sources import agent_logs
from soma_bench_lab._sources.agent_logs.storage import zstd
from support.agent_logs import calls_in, conversations_in, counts, requests_in, story, write_log
from support.miner import miner_source

HEADING = {"type": "session", "version": 3, "id": "s"}


def entry(name, parent, role, content, **fields):
    message = {"role": role, "content": content, "timestamp": 1, **fields}
    return {"type": "message", "id": name, "parentId": parent, "message": message}


def reply(name, parent, text="", *, call=None, prompt=1000, blocks=(), **fields):
    content = [*blocks, {"type": "text", "text": text}]
    if call:
        content.append({"type": "toolCall", "id": call, "name": "exec", "arguments": {}})
    usage = {
        "input": prompt // 10,
        "cacheRead": prompt - prompt // 10,
        "cacheWrite": 0,
        "output": 7,
    }
    return entry(name, parent, "assistant", content, **{"model": "m", "usage": usage} | fields)


def result(name, parent, call, text="x!"):
    return entry(name, parent, "toolResult", [{"type": "text", "text": text}], toolCallId=call)


TASK = entry("u", None, "user", "Task.")
WORK = [HEADING, TASK, reply("a", "u", call="x"), result("r", "a", "x"), reply("b", "r", "Done.")]


@pytest.fixture
def read(tmp_path):
    return lambda *rows: requests_in(write_log(tmp_path / "s.jsonl", *rows))


@pytest.mark.parametrize(
    ("api", "wire", "call", "signature"),
    [
        ("anthropic-messages", "anthropic", "x", "c2VhbA"),
        ("openai-codex-responses", "responses", "x|fc_1", '{"type": "reasoning", "id": "c2VhbA"}'),
    ],
)
def test_a_call_is_in_the_form_of_its_api_with_its_signed_reasoning(
    read, api, wire, call, signature
):
    thought = {"type": "thinking", "thinking": "Hm.", "thinkingSignature": signature}
    first = reply("a", "u", call=call, blocks=[thought], api=api)
    _, second = read(HEADING, TASK, first, result("r", "a", call), reply("b", "r", "Ok.", api=api))
    assert (second.wire, story(second)) == (wire, ["Task.", "x", "x!"])
    assert "c2VhbA" in json.dumps(second.messages[1])
    assert counts(second) == (1000, 900, 0, 7)


def test_what_no_model_was_paid_for_is_no_call_and_what_broke_off_is_not_sent_again(read):
    requests = read(
        *WORK,
        reply("c", "b", "Done.", model="delivery-mirror", prompt=0),
        entry("v", "c", "user", "More."),
        reply("d", "v", stopReason="error", prompt=0),
        reply("e", "d", "Half", stopReason="aborted"),
        reply("f", "e", "Whole."),
    )
    assert [each.reply["content"] for each in requests] == ["", "Done.", "Half", "Whole."]
    assert story(requests[-1]) == ["Task.", "x", "x!", "Done.", "More."]


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"type": "compaction", "summary": "Sum.", "firstKeptEntryId": "b"}, ["Sum.", "Done."]),
        ({"type": "reset"}, []),
        ({"type": "leaf", "targetId": "r"}, ["Task.", "x", "x!"]),
        ({"type": "custom", "parentId": "u"}, ["Task."]),
    ],
)
def test_summaries_resets_and_branches_change_the_history(read, row, expected):
    more = entry("v", "k", "user", "More."), reply("c", "v", "Ok.")
    *_, last = read(*WORK, {"id": "k", "parentId": "b"} | row, *more)
    assert story(last) == [*expected, "More."]


def test_a_home_with_a_database_a_packed_archive_keys_and_other_peoples_logs(tmp_path, capsys):
    home = tmp_path / ".openclaw"
    archive = write_log(home / "agents/main/sessions/old.jsonl.deleted.1.zst", *WORK)
    archive.write_bytes(zstd.compress(archive.read_bytes()))
    write_log(home / "agents/main/sessions/idle.jsonl", HEADING, TASK)
    (home / "openclaw.json").write_text('{"input": "sk-secret"}')
    path = home / "agents/main/agent/openclaw-agent.sqlite"
    path.parent.mkdir()
    events = [json.dumps(each) for each in (HEADING, TASK, reply("n", "u", "New."))]
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA journal_mode = WAL")
        columns = "session_id, seq, created_at, event_json, event_zstd"
        database.execute(f"CREATE TABLE transcript_events ({columns})")
        insert = "INSERT INTO transcript_events VALUES ('new', ?, 0, ?, ?)"
        database.execute(insert, (2, None, zstd.compress(events[2].encode())))
        database.executemany(insert, [(0, events[0], None), (1, events[1], None)])
    before = sorted(home.rglob("*"))
    found = [[each.reply["content"] for each in calls] for calls in calls_in(home).values()]
    assert sorted(found) == [["", "Done."], ["New."]]
    assert "sk-secret" not in "".join(capsys.readouterr())
    assert sorted(home.rglob("*")) == before

    assert write_log(home / "workspace/fixture.jsonl", *WORK) not in agent_logs.files_in(home)


def test_a_home_without_logs_is_refused_before_its_keys_are_opened(tmp_path):
    (tmp_path / "openclaw.json").write_text('{"input": "sk-secret"}')
    with pytest.raises(UsageError, match="home has no log of a session in agents"):
        requests_in(tmp_path)


def test_a_session_with_no_call_is_an_error_by_itself(read):
    with pytest.raises(UsageError, match="holds no model call"):
        read(HEADING, TASK)


def test_only_the_last_line_may_be_cut_off(tmp_path):
    path = write_log(tmp_path / "s.jsonl", *WORK)
    cut = b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b'{"type": "mess\xc3'
    path.write_bytes(cut)
    assert len(requests_in(path)) == 2
    path.write_bytes(cut[:-1] + b"\n{}\n")
    with pytest.raises(UsageError, match=r"s.jsonl:6: not valid JSON"):
        requests_in(path)


def test_a_history_that_the_agent_cut_unseen_is_pointed_out(read, tmp_path):
    read(*WORK)
    assert conversations_in(tmp_path)[0].notes == ()
    read(*WORK[:-1], reply("b", "r", "Done.", prompt=500))
    assert "sent less of the history" in str(conversations_in(tmp_path)[0].notes)


def test_what_the_log_lacks_is_overhead_that_no_miner_can_save(lab, tmp_path):
    """The system prompt and tools are 20,000 tokens, and the tool's output 1,000."""
    path = write_log(
        tmp_path / "s.jsonl",
        *(HEADING, TASK, reply("a", "u", call="x", prompt=20_000)),
        *(result("r", "a", "x", "word" * 1000), reply("b", "r", "Done.", prompt=21_020)),
    )
    body = "assert 'Task.' not in str(messages)\nfor each in messages: each['content'] = 'cut'"
    (tmp_path / "cut.py").write_text(miner_source(body))
    (miner,) = lab("replay", path, miners=[tmp_path / "cut.py"])[1]["miners"]
    assert (miner["failed"], miner["before"]["raw_tokens"]) == (0, 41_020)
    assert miner["after"]["raw_tokens"] == pytest.approx(40_020, abs=30)
