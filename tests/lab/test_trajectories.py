"""The trajectories of SWE-agent, mini-swe-agent and Harbor are read as the calls that were made."""

import json

import pytest

from soma_bench import Settings, UsageError
from soma_bench_lab._sources.reading import Sources
from support import clean_env

SYSTEM = {"role": "system", "content": "Rules."}
TASK = {"role": "user", "content": "Fix it."}
MARK = {"cache_control": {"type": "ephemeral"}}


def user(text, **more):
    return {"role": "user", "content": text, **more}


def says(text, **more):
    return {"role": "assistant", "content": text, **more}


def bash(call_id, command="ls"):
    function = {"name": "bash", "arguments": json.dumps({"command": command})}
    return [{"id": call_id, "type": "function", "function": function}]


def save(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, indent=2))
    return path


def conversations(path):
    sources = Sources(Settings({"from": path}, clean_env()))
    return {each.id: (each, list(each.requests)) for each in sources}


@pytest.fixture
def read(tmp_path):
    """The one conversation of a file with this content, and its requests."""

    def only(value):
        (found,) = conversations(save(tmp_path / "in.json", value)).values()
        return found

    return only


def counted(requests):
    recorded = (request.recorded for request in requests)
    return [
        each and (each.prompt, each.cache_read, each.cache_write or 0, each.output)
        for each in recorded
    ]


def texts(request):
    return [message["content"] for message in request.messages]


@pytest.mark.parametrize(
    ("name", "calls", "recorded"),
    [
        ("mini-swe-agent.traj.json", 17, (61068, 33662, 2317, pytest.approx(0.0893484))),
        ("swe-agent-text.traj", 12, (122612, None, 1369, 1.26719)),
        ("swe-agent-tools.traj", 11, None),  # a demonstration, whose counts are zeros
    ],
)
def test_real_files_replay_with_their_calls_and_usage(lab, shared, name, calls, recorded):
    code, report = lab("replay", shared / "data/formats" / name, miners=["identity"])
    (conversation,) = report["miners"][0]["conversations"]
    usage = conversation["recorded"]
    fields = ("raw_tokens", "cache_read_tokens", "output_tokens", "cost")
    assert (code, conversation["calls"]) == (0, calls)
    assert (usage and tuple(usage[field] for field in fields)) == recorded


def test_each_call_of_the_long_conversations_has_its_usage(shared):
    path = shared / "data/trajectories-long.jsonl"
    found = conversations(path)
    rows = [row for row in map(json.loads, path.read_bytes().splitlines()) if row.get("usage")]
    assert len(rows) == 10
    for row in rows:
        assert [each[0] for each in counted(found[row["id"]][1])] == [
            each["input_tokens"] + each["cache_read_tokens"] for each in row["usage"]
        ]


@pytest.mark.parametrize(
    "usage",
    [
        {"input_tokens": 5, "cache_read_tokens": 80, "cache_creation_tokens": 15},
        {"input_tokens": 5, "cache_read_input_tokens": 80, "cache_creation_input_tokens": 15},
        {"input_tokens": 100, "input_tokens_details": {"cached_tokens": 80}},
        {"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 80}},
        {"prompt_tokens": 100, "prompt_cache_hit_tokens": 80},
        {
            "prompt_tokens": 85,
            "prompt_tokens_details": {"cached_tokens": 80},
            "cache_read_input_tokens": 80,
            "cache_creation_input_tokens": 15,
        },
    ],
    ids=["ours", "Anthropic", "Responses", "Chat", "DeepSeek", "older LiteLLM"],
)
def test_usage_has_each_providers_meaning(read, usage):
    _, (request,) = read({"messages": [TASK, says("a")], "usage": [usage]})
    assert (request.recorded.prompt, request.recorded.cache_read) == (100, 80)


def test_a_rows_usage_tells_whether_its_end_was_sent(read):
    messages = [TASK, says("a"), user("b"), says("c"), user("d")]
    usage = {"input_tokens": 9, "output_tokens": 1}
    _, requests = read({"messages": messages, "usage": [None, usage]})
    assert counted(requests) == [None, (9, None, 0, 1)]
    assert len(read({"messages": messages, "usage": [usage] * 3})[1]) == 3
    assert len(read({"messages": messages})[1]) == 3


@pytest.mark.parametrize(
    "reply",
    [
        says("```bash\necho COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT && git diff\n```"),
        says("Done.\n```\nsubmit\n```"),
        says("<function=submit>\n</function>"),
        says("", tool_calls=[{"id": "1", "function": {"name": "submit", "arguments": "{}"}}]),
    ],
)
def test_the_patch_after_a_submission_is_no_call(read, reply):
    assert len(read([SYSTEM, TASK, reply, user("diff --git")])[1]) == 1


def mini(messages, calls, **model):
    config = {"model": {"model_name": "openai/m", **model}}
    info = {"model_stats": {"api_calls": calls}, "config": config}
    return {"info": info, "messages": messages, "trajectory_format": "mini-swe-agent-1.1"}


def response(prompt, **more):
    usage = {"prompt_tokens": prompt, "completion_tokens": 2, "total_tokens": prompt + 7}
    return {"response": {"model": "m-1", "usage": usage}, **more}


@pytest.mark.parametrize("is_bare", [False, True])
def test_mini_never_sent_its_last_message_or_its_notes(read, is_bare):
    messages = [SYSTEM, TASK, says("a", extra=response(10)), user("b")]
    messages += [says("c", extra=response(20)), user("")]
    conversation, requests = read(messages if is_bare else mini(messages, 2))
    assert requests[-1].messages == [SYSTEM, TASK, says("a"), user("b")]
    assert counted(requests) == [(10, None, 0, 7), (20, None, 0, 7)]  # reasoning is output
    assert (requests[0].model, conversation.notes) == ("m-1", ())


def test_mini_2_was_billed_for_the_replies_that_it_threw_away(read):
    result = {"role": "tool", "tool_call_id": "1", "content": "out"}
    messages = [
        *(SYSTEM, TASK),
        says(None, tool_calls=bash("1"), function_call=None, extra=response(10, cost=0.5)),
        result | {"extra": {"raw_output": "out"}},
        user("No call.", extra=response(20, interrupt_type="FormatError")),
        user("Still none.", extra={"interrupt_type": "FormatError"}),
        {"role": "exit", "content": "Too long.", "extra": {"exit_status": "Error"}},
    ]
    _, requests = read(mini(messages, 4, set_cache_control="default_end"))
    assert requests[1].messages == [SYSTEM, TASK, says(None, tool_calls=bash("1")), result]
    assert [each and each[0] for each in counted(requests)] == [10, 20, None, None]
    assert [each.billed for each in requests] == [True, True, True, False]
    assert requests[0].recorded.cost == 0.5 and requests[0].marks_last_message
    assert len(read(mini(messages, 3))[1]) == 3
    assert "count more calls" in str(read(mini(messages, 9))[0].notes)


def test_mini_saves_whole_replies_of_the_responses_api(read):
    task = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Go."}]}
    thought = {"type": "reasoning", "summary": [], "encrypted_content": "x"}
    call = {"type": "function_call", "call_id": "1", "name": "bash", "arguments": "{}"}
    result = {"type": "function_call_output", "call_id": "1", "output": "out"}
    usage = {"input_tokens": 30, "output_tokens": 4, "input_tokens_details": {"cached_tokens": 20}}
    reply = {"object": "response", "output": [thought, call], "usage": usage, "extra": {}}
    _, (_, last) = read(mini([task, reply, result | {"extra": {}}, reply], 2))
    assert (last.wire, last.messages) == ("responses", [task, thought, call, result])
    assert counted([last]) == [(30, 20, 0, 4)]
    assert last.reply["tool_calls"][0]["id"] == "1"


def entries(*messages):
    return [{"agent": "main", "message_type": "any", **each} for each in messages]


def step(text, action, **more):
    return {"response": text, "action": action, "observation": "", **more}


def traj(history, steps, calls, **more):
    stats = {"api_calls": calls, "tokens_sent": 900, "tokens_received": 30}
    return {"history": history, "trajectory": steps, "info": {"model_stats": stats}, **more}


def test_swe_agent_sent_its_demonstration_and_none_of_its_own_fields(read):
    marked = [{"type": "text", "text": "out", **MARK}]
    history = entries(
        *(SYSTEM, user("Shown.", is_demo=True), says("So.", is_demo=True), TASK),
        says("a", thought="a", action="ls", tool_calls=bash("1")),
        says("A helper's.", agent="helper"),
        {"role": "tool", "content": marked, "tool_call_ids": ["1"]},
        says("b", thought="b", action="submit", tool_calls=None),
        user("diff --git"),
    )
    config = {"model": {"name": "m"}, "history_processors": [{"type": "cache_control"}]}
    steps = [step("a", "ls"), step("b", "submit")]
    conversation, (_, last) = read(
        traj(history, steps, 2, replay_config=json.dumps({"agent": config}))
    )
    assert last.messages == [
        *(SYSTEM, user("Shown."), says("So."), TASK, says("a", tool_calls=bash("1"))),
        {"role": "tool", "content": [{"type": "text", "text": "out"}], "tool_call_id": "1"},
    ]
    assert (last.model, last.reply, last.marks_last_message) == ("m", says("b"), True)
    totals = conversation.totals
    assert (totals.prompt_tokens, totals.cache_read_tokens, totals.output_tokens) == (900, None, 30)
    assert "whole history" not in str(conversation.notes)


HISTORY = entries(SYSTEM, TASK, says("a", action="ls"), user("long"), says("b", action="submit"))
SHORTENED = [*HISTORY[:3], user("short")]


def test_swe_agents_queries_are_replayed_with_those_after_a_rejected_reply(read):
    steps = [
        step("a", "ls", query=HISTORY[:2]),
        step("bad", "vim", query=SHORTENED),
        step("b", "submit", query=[*SHORTENED, says("bad"), user("Blocked.")]),
    ]
    for row in (traj(HISTORY, steps, 3), {"trajectory": steps}):
        _, requests = read(row)
        assert [each.reply["content"] for each in requests] == ["a", "bad", "b"]
        assert texts(requests[-1])[2:] == ["a", "short", "bad", "Blocked."]


def test_swe_agent_1_0_saved_each_prompt_with_the_step_before(read):
    steps = [step("a", "ls", messages=SHORTENED), step("b", "submit", messages=HISTORY)]
    conversation, requests = read(traj(HISTORY, steps, 2))
    assert [texts(each)[2:] for each in requests] == [[], ["a", "short"]]
    assert "whole history" not in str(conversation.notes)
    assert "whole history" in str(read(traj(HISTORY, [], 2))[0].notes)


@pytest.mark.parametrize(("action", "made"), [("", 1), ("", 2), ("exit_cost", 2), ("exit_cost", 5)])
def test_swe_agents_reason_to_stop_is_no_reply(read, action, made):
    history = [*HISTORY[:4], *entries(says("Exit due to cost limit", action=action))]
    steps = [step("a", "ls"), step("Exit due to cost limit", action, query=[{}])]
    conversation, requests = read(traj(history, steps, made))
    assert [each.reply for each in requests] == [says("a"), None][:made]
    assert ("count more calls" in str(conversation.notes)) == (made == 5)


@pytest.mark.parametrize(
    "row",
    [
        {"messages": json.dumps([*HISTORY, user("diff")])},
        [*HISTORY, user("diff")],
        {"trajectory": [SYSTEM, TASK, says("a"), user("long"), says("b")], "model_patch": ""},
        {
            "trajectory": [
                {"role": "system", "text": None, "system_prompt": "Rules."},
                *({"role": "user", "text": "Fix it."}, {"role": "ai", "text": "a"}),
                *({"role": "user", "text": "long"}, {"role": "ai", "text": "b"}),
            ]
        },
    ],
    ids=["as text", "bare", "as its trajectory", "roles and texts"],
)
def test_data_sets_of_swe_agents_histories(read, row):
    _, (_, last) = read(row)
    assert last.messages == [SYSTEM, TASK, says("a"), user("long")]


ASKED = {"source": "user", "message": "Fix it."}


def acts(*call_ids, prompt=None, out="out", **more):
    calls = [{"tool_call_id": each, "function_name": "bash", "arguments": {}} for each in call_ids]
    results = [{"source_call_id": each, "content": out} for each in call_ids]
    metrics = prompt and {"prompt_tokens": prompt, "completion_tokens": 1}
    own = {"tool_calls": calls, "observation": {"results": results}, "metrics": metrics}
    return {"source": "agent", "message": "", **own, **more}


def atif(agent, *steps, **more):
    return {"schema_version": "ATIF-v1.5", "agent": {"name": agent}, "steps": steps, **more}


def test_atif_counts_with_each_writers_meaning(read):
    def with_metrics(prompt, cached, **extra):
        return acts("1", metrics={"prompt_tokens": prompt, "cached_tokens": cached, "extra": extra})

    _, requests = read(
        atif(
            *("a", ASKED, with_metrics(50, None), acts("2", model_name="other")),
            with_metrics(100, 50, cache_creation_input_tokens=45),
            with_metrics(105, 100, cache_write_tokens=45),
            with_metrics(5, 150),
        )
    )
    assert [each and each[:3] for each in counted(requests)] == [
        *((50, 0, 0), None, (145, 50, 45), (150, 100, 45), (155, 150, 0))
    ]
    assert [each.model for each in requests[:2]] == [None, "other"]
    # Here no step shows that the writer leaves the writes out.
    _, requests = read(atif("a", ASKED, with_metrics(100, 50, cache_creation_input_tokens=45)))
    assert requests[0].recorded.prompt == 100


def test_an_output_count_is_used_without_a_count_of_the_prompt(lab, tmp_path):
    path = save(tmp_path / "in.json", atif("a", ASKED, acts(metrics={"completion_tokens": 700})))
    _, report = lab("replay", path, miners=["identity"])
    (conversation,) = report["miners"][0]["conversations"]
    assert (conversation["before"]["output_tokens"], conversation["recorded"]) == (700, None)


def test_counts_that_were_saved_as_text_or_fractions_are_read(read):
    usage = {"prompt_tokens": "100", "completion_tokens": 7.0}
    in_a_row = usage | {"prompt_tokens_details": {"cached_tokens": "80"}}
    _, of_row = read({"messages": [TASK, says("a")], "usage": [in_a_row]})
    _, of_step = read(atif("a", ASKED, acts(metrics=usage | {"cached_tokens": "80"})))
    assert counted(of_row) == counted(of_step) == [(100, 80, 0, 7)]


@pytest.mark.parametrize(
    ("more", "is_exact"),
    [({"total_cost": 1}, True), ({"total_cost": 1, "api_calls": 3}, False), ({}, False)],
    ids=["before 1.0", "with a call that it lacks", "since 1.0"],
)
def test_swe_agents_totals_scale_only_if_the_provider_counted_these_calls(read, more, is_exact):
    saved = traj(HISTORY, [], 2)
    saved["info"]["model_stats"] |= more
    conversation, _ = read(saved)
    assert (conversation.totals.prompt_tokens, conversation.totals_are_exact) == (900, is_exact)


def test_claude_codes_steps_are_joined_into_replies_and_its_sub_agents_kept_apart(tmp_path):
    aside = {"extra": {"is_sidechain": True, "agent_id": "x"}}
    steps = [
        *(ASKED, acts(prompt=100, message="Look.")),
        acts("1", prompt=100, out="out\n\n[stdout]\nout", message="Executed bash 1"),
        *({"source": "user", "message": "Search."} | aside, acts("9", prompt=40, **aside)),
        *(acts("2"), acts(prompt=200, message="Done.")),
        acts(message="API Error", model_name="<synthetic>"),
    ]
    found = conversations(save(tmp_path / "t.json", atif("claude-code", *steps)))
    (_, main), (_, (helper,)) = found["t"], found["t/sub-agent-1"]
    assert [each[0] for each in counted(main)] == [100, 200]
    _, reply, results = texts(main[-1])
    assert [each.get("text") or each["id"] for each in reply] == ["Look.", "1", "2"]
    assert [each["content"] for each in results] == ["out", "out"]
    assert texts(helper) == ["Search."]


def test_a_text_and_its_tool_call_are_one_call_and_totals_stand_in_for_counts(read):
    final = {"total_prompt_tokens": 90, "total_cached_tokens": 60, "total_completion_tokens": 5}
    steps = [acts(message="Look."), acts("1"), acts("2"), acts(message="Done.")]
    conversation, requests = read(atif("codex", *steps, final_metrics=final))
    assert [texts(each) for each in requests[:2]] == [["task"], ["task", "Look.", "out"]]
    assert len(requests) == 3 and "stand-in" in str(conversation.notes)
    assert (conversation.totals.input_tokens, conversation.totals.cache_read_tokens) == (30, 60)


@pytest.mark.parametrize(("agent", "kind"), [("a", "image_url"), ("claude-code", "image")])
def test_an_image_stays_one(read, agent, kind):
    parts = [{"type": "text", "text": "See."}, {"type": "image", "source": {"path": "a.png"}}]
    _, (request,) = read(atif(agent, {"source": "user", "message": parts}, acts()))
    assert [each["type"] for each in request.messages[0]["content"]] == ["text", kind]


def test_terminus_goes_on_from_its_prompt_and_its_questions(tmp_path):
    name = "trajectory.summarization-1-questions.json"
    summary = {"results": [{"subagent_trajectory_ref": [{"trajectory_path": name}]}]}
    steps = [
        {"source": "system", "message": "Fix it."},
        acts("1", "2", prompt=10, observation={"results": [{"content": "screen"}]}),
        acts(prompt=20, message="bad", observation={"results": [{"content": "Not JSON."}]}),
        {"source": "system", "message": "Summarised.", "observation": summary},
        *({"source": "user", "message": "Answers."}, acts("3", prompt=30)),
    ]
    save(tmp_path / "trial/agent/trajectory.json", atif("terminus-2", *steps))
    asks = [{"source": "user", "message": "Summary."}, acts(prompt=5, message="Questions?")]
    save(tmp_path / "trial/agent" / name, atif("terminus-2-summarization-questions", *asks))
    copied = [ASKED, acts(message="Copied."), ASKED, acts(prompt=40)]
    save(tmp_path / "trial/agent/trajectory.cont-1.json", atif("terminus-2", *copied))
    found = conversations(tmp_path)
    assert [len(requests) for _, requests in found.values()] == [3, 1, 1]
    _, (first, second, third) = found["trial"]
    assert first.messages == [TASK]
    assert texts(second)[2:] == ["screen", ""]
    assert texts(third) == ["Fix it.", "Summary.", "Questions?", "Answers."]


def test_embedded_sub_agents_are_conversations_but_a_proxys_calls_are_not(tmp_path):
    helpers = [atif(name, ASKED, acts()) for name in ("helper", "compressor")]
    path = save(tmp_path / "t.json", atif("a", ASKED, acts(), subagent_trajectories=helpers))
    assert list(conversations(path)) == ["t", "t/sub-agent-1"]


def test_a_folder_gives_each_call_once_and_says_what_it_left_out(tmp_path, capsys):
    of_mini, attempt = mini([TASK, says("a")], 1), traj(HISTORY, [], 2)
    layout = {
        "preds.json": {"a-1": {"model_patch": ""}},
        "config.json": {"anything": 1},
        "mini/a-1/a-1.traj.json": of_mini | {"instance_id": "a-1"},
        "mini/a-2/a-2.traj.json": mini([], 0),
        "swe/a-1/a-1.traj": {"attempts": [attempt, attempt], **attempt},
        "swe/a-1/attempt_0/a-1.traj": attempt,
        "renamed/a-1.json": attempt,
        "job/t1/result.json": {"trial_name": "t1"},
        "job/t1/agent/trajectory.json": atif("a", ASKED, acts()),
        "job/t1/agent/episode-0/debug.json": {"messages": [TASK]},
        "job/t2/agent/trajectory.json": atif("mini-swe-agent", ASKED, acts()),
        "job/t2/agent/mini-swe-agent.trajectory.json": of_mini,
    }
    for name, value in layout.items():
        save(tmp_path / name, value)
    found = conversations(tmp_path)
    assert sorted(found) == [
        *("job/t1", "job/t2", "mini/a-1", "renamed/a-1", "swe/a-1/attempt_0", "swe/a-1/attempt_1")
    ]
    assert found["job/t2"][1][0].model == "openai/m"
    said = capsys.readouterr().err
    for name in ("preds.json", "result.json", "attempt_0/a-1.traj", "debug.json", "mini/a-2"):
        assert name in said
    (tmp_path / "swe/cut.traj").write_text('{\n"history": [')
    save(tmp_path / "swe/odd.traj", traj([{"role": "robot"}], [], 1))
    assert conversations(tmp_path).keys() == found.keys()
    said = capsys.readouterr().err
    assert "cut.traj:2: not valid JSON" in said and "odd.traj:1: message 0" in said


def test_the_keys_in_an_agents_home_are_not_opened(tmp_path):
    save(tmp_path / "auth.json", {"messages": [TASK]})
    save(tmp_path / "a.traj", traj(HISTORY, [], 2))
    (tmp_path / "sessions").mkdir()
    meta = {"timestamp": "2026-01-01T00:00:00Z", "type": "session_meta", "payload": {"id": "1"}}
    (tmp_path / "sessions/rollout.jsonl").write_text(json.dumps(meta) + "\n")
    assert list(conversations(tmp_path)) == ["a"]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ([{"instance_id": "a", "model_patch": ""}], "seems to be predictions"),
        ([{"instance_id": "a", "problem_statement": ""}], "seems to be a list of tasks"),
        ([{"id": 0, "source": "agent", "action": "system"}], "event log of OpenHands"),
        ({"history": [{"source": "user"}]}, "event log of OpenHands"),
        ({"trial_name": "a"}, "Harbor's result"),
        ([{"type": "meta", "meta": {"schema_version": "ATIF-v2.0"}}], "draft of ATIF 2"),
        (atif("a", ASKED, acts(prompt="many")), "prompt_tokens is 'many', which is not a number"),
        ({"turns": []}, "the keys are 'turns'"),
        ({"trajectory": [step("a", "ls")]}, 'SWE-agent has no "history"'),
        ({"trajectory_format": "mini-swe-agent-1"}, 'expected "messages"'),
        ({"schema_version": "ATIF-v1.0", "steps": []}, "'agent' is missing"),
        (atif("a", ASKED, acts(tool_calls=[{}])), "'tool_call_id' is missing in a tool call of"),
        (atif("a", ASKED, {"source": "robot"}), "'robot' in step 2"),
        ({"messages": [TASK, says("a")], "usage": [{}, {}]}, "2 entries for 1 calls"),
        ({"messages": [TASK, says("a")], "usage": [{"in": 1}]}, 'entry 0 of "usage"'),
    ],
)
def test_what_cannot_be_read_gets_its_cause(read, value, cause):
    with pytest.raises(UsageError, match=rf"in\.json:\d: .*{cause}"):
        read(value)


def test_a_file_that_is_no_json_is_named_by_its_ending(tmp_path):
    (tmp_path / "rows.parquet").write_bytes(b"PAR1\xff\xfe\x15")
    with pytest.raises(UsageError, match="seems to be a Parquet file"):
        conversations(tmp_path / "rows.parquet")
