"""What Claude Code's logs look like after rewinds, summaries and resumes, and in older releases."""

import pytest

from soma_bench import UsageError
from support.agent_logs import calls_in, conversations_in, counts, requests_in, story, write_log


def line(kind, uuid, parent, **fields):
    return {"type": kind, "uuid": uuid, "parentUuid": parent, "isSidechain": False, **fields}


def user(uuid, parent, content, **fields):
    return line("user", uuid, parent, message={"role": "user", "content": content}, **fields)


def result(uuid, parent, call):
    return user(uuid, parent, [{"type": "tool_result", "tool_use_id": call, "content": f"{call}!"}])


def reply(uuid, parent, text="", *, call=None, of=None, output=9, model="claude-opus-4-1", **more):
    block = {"type": "text", "text": text}
    if call:
        block = {"type": "tool_use", "id": call, "name": "Bash", "input": {}}
    usage = {"input_tokens": 3, "cache_read_input_tokens": 900, "cache_creation_input_tokens": 40}
    message = {"id": of or f"msg_{uuid}", "role": "assistant", "model": model, "content": [block]}
    message["usage"] = usage | {"output_tokens": output}
    return line("assistant", uuid, parent, message=message, **more)


OPENING = [user("u", None, "Task."), reply("a", "u", "One.")]


@pytest.fixture
def read(tmp_path):
    return lambda *rows: requests_in(write_log(tmp_path / "session.jsonl", *rows))


def test_a_reply_on_several_lines_is_one_call_and_its_results_are_one_message(read):
    first, second = read(
        {"type": "file-history-snapshot", "messageId": "u", "snapshot": {}},
        user("u", None, "Task."),
        reply("a1", "u", "Look.", of="m", output=1),
        reply("a2", "a1", call="x", of="m", output=1),
        result("r1", "a2", "x"),
        reply("a3", "r1", call="y", of="m", output=1),
        reply("a4", "a3", call="z", of="m", output=70),
        result("r3", "a4", "z"),
        line("progress", "p", "a3", data={"message": reply("inner", None, "No call.")}),
        result("r2", "p", "y"),
        reply("b", "r2", "Done."),
    )
    assert counts(first) == (943, 900, 40, 70)
    assert (first.reply["content"], len(first.reply["tool_calls"])) == ("Look.", 3)
    assert story(second) == ["Task.", "Look. x y z", "x!", "z!", "y!"]
    assert [each["role"] for each in second.messages] == ["user", "assistant", "user"]
    assert (second.wire, second.path) == ("anthropic", "/v1/messages")


def test_a_rewind_keeps_the_calls_that_were_paid_for_but_not_their_history(read):
    wrong = [user("v", "a", "Wrong."), reply("b", "v", "Two.")]
    requests = read(*OPENING, *wrong, user("w", "a", "Right."), reply("c", "w", "Three."))
    assert [story(each)[2:] for each in requests] == [[], ["Wrong."], ["Right."]]


def test_errors_and_claude_codes_own_words_are_no_calls(read):
    requests = read(
        *OPENING,
        user("v", "a", "More."),
        reply("e", "v", "API Error", model="<synthetic>", isApiErrorMessage=True),
        user("w", "e", "Again."),
        reply("s", "w", "No response.", model="<synthetic>"),
        line("system", "c", "s", subtype="local_command", content="Cost."),
        line("system", "d", "c", subtype="turn_duration"),
        reply("b", "d", "Two."),
    )
    assert [each.reply["content"] for each in requests] == ["One.", "Two."]
    assert story(requests[1]) == ["Task.", "One.", "More.\nAgain.", "No response.", "Cost."]


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("claude-sonnet-4-5", ["x!\n\n<system-reminder>\nMind.\n</system-reminder>"]),
        ("any-other", ["x!", "Mind."]),
    ],
)
def test_the_model_decides_where_a_note_goes(read, model, expected):
    rendered = [{"content": "<system-reminder>\nMind.\n</system-reminder>"}]
    *_, last = read(
        user("u", None, "Task."),
        reply("a", "u", call="x", model=model),
        result("r", "a", "x"),
        line("attachment", "n", "r", attachment={"type": "todo"}, rendered=rendered),
        reply("b", "n", "Done.", model=model),
    )
    assert story(last)[2:] == expected


KEPT = {"preservedSegment": {"headUuid": "b", "anchorUuid": "s", "tailUuid": "r"}}


@pytest.mark.parametrize(("facts", "kept"), [({}, []), (KEPT, ["x", "x!"])])
def test_the_history_starts_anew_at_a_summary(read, tmp_path, facts, kept):
    requests = read(
        *OPENING,
        user("v", "a", "More."),
        reply("b", "v", call="x"),
        result("r", "b", "x"),
        line("system", "k", None, subtype="compact_boundary", compactMetadata=facts),
        user("s", "k", "Summary.", isCompactSummary=True),
        reply("c", "s", "Done."),
    )
    assert (len(requests), story(requests[-1])) == (3, ["Summary.", *kept])
    assert "summarise" in str(conversations_in(tmp_path)[0].notes)


def test_sub_agents_among_the_main_agents_lines_are_conversations_of_their_own(tmp_path):
    aside = {"isSidechain": True}
    log = write_log(
        tmp_path / "s.jsonl",
        *OPENING,
        user("p", None, "Brief 1.", **aside),
        user("q", None, "Brief 2.", **aside),
        reply("q1", "q", "Found 2.", **aside),
        reply("p1", "p", "Found 1.", **aside),
    )
    stories = {name: list(map(story, calls)) for name, calls in calls_in(log).items()}
    assert stories == {"s": [["Task."]], "s/agent-1": [["Brief 1."]], "s/agent-2": [["Brief 2."]]}


@pytest.mark.parametrize("anew", ["timestamp", "uuid"])
def test_the_calls_that_a_later_session_repeats_count_once(tmp_path, anew):
    first = [row | {"timestamp": "2026-01-01"} for row in OPENING]
    copies = [row | {anew: row[anew] + "2"} for row in first]
    more = [user("v", copies[-1]["uuid"], "More."), reply("b", "v", "Two.")]
    write_log(tmp_path / "p/z-first.jsonl", *first, *first)
    queued = {"type": "queue-operation", "operation": "enqueue", "timestamp": "2026-02-01"}
    fork = write_log(tmp_path / "p/fork.jsonl", queued, *copies, *more)
    stories = {name: list(map(story, calls)) for name, calls in calls_in(tmp_path).items()}
    assert stories == {"p/z-first": [["Task."]], "p/fork": [["Task.", "One.", "More."]]}
    assert len(requests_in(fork)) == 2
    assert list(calls_in(fork, tmp_path / "p/z-first.jsonl")) == ["fork"]


def test_a_call_that_a_log_repeats_under_new_ids_counts_once(read):
    first = [row | {"timestamp": "2026-01-01"} for row in OPENING]
    more = [user("v", "a", "More."), reply("b", "v", "Two.")]
    copies = [row | {"uuid": row["uuid"] + "2"} for row in first]
    assert len(read(*first, *more, *copies)) == 2


def test_a_broken_log_is_left_out_of_a_home_with_a_note_but_refused_by_itself(lab, tmp_path):
    rows = [*OPENING, line("assistant", "b", "a", message={"content": 7})]
    broken = write_log(tmp_path / "p/a-broken.jsonl", *rows)
    for path in (broken, tmp_path):
        with pytest.raises(UsageError, match=r"a-broken\.jsonl:3"):
            calls_in(path)
    write_log(tmp_path / "p/fork.jsonl", *OPENING)  # its copy of the call is now the only one
    for command, more in (("profile", {}), ("replay", {"miners": ["identity"]})):
        code, report = lab(command, tmp_path, **more)
        assert code == 0 and "a-broken.jsonl:3" in report["notes"][0]
    assert [each["id"] for each in report["miners"][0]["conversations"]] == ["p/fork"]


def test_a_log_that_was_stripped_of_most_ids_is_read(read):
    call, answer = {"type": "tool_use", "name": "Bash"}, {"type": "tool_result", "content": "out"}
    turns = ("user", "Task."), ("assistant", [call]), ("user", [answer]), ("assistant", "Done.")
    _, last = read(
        *(
            {"type": role, "uuid": str(n), "message": {"content": content}}
            for n, (role, content) in enumerate(turns)
        )
    )
    assert [each["content"] for each in last.messages] == ["Task.", [call], [answer]]


def test_a_log_among_the_plugins_of_a_home_is_no_session(tmp_path):
    write_log(tmp_path / ".claude/projects/p/mine.jsonl", *OPENING)
    stray = user("v", None, "Task."), reply("b", "v", "Two.")
    write_log(tmp_path / ".claude/plugins/p/example.jsonl", *stray)
    assert list(calls_in(tmp_path / ".claude")) == ["projects/p/mine"]


def test_sessions_whose_gateway_gives_the_same_ids_are_both_read(tmp_path):
    for name in "ab":
        rows = user(f"u{name}", None, "Task."), reply(name, f"u{name}", "One.", of="msg_1")
        write_log(tmp_path / f"{name}.jsonl", *rows)
    assert len(requests_in(tmp_path)) == 2


def test_a_log_that_begins_in_the_middle_has_a_stand_in_for_the_task(read, tmp_path):
    *_, last = read(reply("a", "gone", call="x"), result("r", "a", "x"), reply("b", "r", "Done."))
    assert story(last) == ["task", "x", "x!"]
    assert "begin in the middle" in str(conversations_in(tmp_path)[0].notes)


def test_output_that_was_counted_at_a_replys_start_is_pointed_out(read, tmp_path):
    read(user("u", None, "Task."), reply("a", "u", "word " * 200, output=1))
    assert "too few" in str(conversations_in(tmp_path)[0].notes)


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ({"role": "assistant"}, "it lacks 'content'"),
        ({"content": 7}, "neither text nor"),
        ({"content": "Hi.", "usage": {"input_tokens": "many"}}, "input_tokens is not a number"),
    ],
)
def test_a_row_in_another_form_is_named(read, message, cause):
    with pytest.raises(UsageError, match=rf"session.jsonl:3: not a row as Claude Code .*{cause}"):
        read(*OPENING, line("assistant", "b", "a", message=message))
