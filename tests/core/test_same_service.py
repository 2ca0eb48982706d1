"""Every arm gets the same host, effort, cache marks and window, in a request that fits."""

import itertools
import json

import pytest

from soma_bench import Settings
from soma_bench._proxy.shaping import OutgoingRequest
from soma_bench._proxy.upstream import Upstream
from soma_bench._proxy.window_lookup import look_up_window
from soma_bench._wires import APIS
from soma_bench.prices import Pricing
from soma_bench.testing import Fault, Provider, Say, ScriptedModel, Shell, steps
from support import rough_provider, rows
from support.core import (
    FIX,
    POST,
    SOLVE,
    as_openrouter,
    make_tasks,
    metadata,
    python_agent,
    run_args,
    serving,
)

HOSTS = {"Dear": 3.0, "Cheap": 1.0}
TALK = [
    {"role": "system", "content": "rules"},
    {"role": "user", "content": "task"},
    {"role": "assistant", "content": "thought"},
    {"role": "tool", "content": "output"},
    {"role": "user", "content": "a note that the next request lacks"},
]


def wandering(**behaviour):
    """A router that takes the next host for each call which names none."""
    turns = itertools.cycle(HOSTS)
    return rough_provider([FIX.command], hosts=HOSTS, route=lambda body: next(turns), **behaviour)


def shaped(body, wire="chat", variables=None, **flags):
    is_router = variables and "OPENROUTER_API_KEY" in variables
    flags = {"model": "m", "base_url": None if is_router else "http://127.0.0.1:1/v1"} | flags
    upstream = Upstream.of(Settings(flags, variables or {"LLM_API_KEY": "k"}))
    draft = OutgoingRequest(
        api=APIS[wire], upstream=upstream, body=body, agents_body=body, host=None
    )
    return draft.shaped(frozenset())


@pytest.mark.full
def test_the_first_host_is_pinned_for_the_whole_folder(cli, tmp_path):
    make_tasks(tmp_path, 4)
    with wandering() as provider:
        cli(*run_args("--concurrency", 2), env=provider.env)
        card = cli(*run_args("--miner", "identity", "--json"), env=provider.env).json()["scorecard"]
    assert {line["host"] for line in provider.bill} == {"Dear"}
    assert provider.seen[-1]["provider"] == {"order": ["Dear"], "allow_fallbacks": False}
    assert (card["comparison_blockers"], card["arms"]["identity"]["hosts"]) == ([], {"Dear": 1})


@pytest.mark.full
def test_a_chosen_host_holds_until_it_is_freed(cli, tmp_path):
    make_tasks(tmp_path, 3)
    with wandering() as provider:
        cli(*run_args("--provider", "cheap", "--limit", 1), env=provider.env)
        cli(*run_args("--limit", 2), env=provider.env)
        assert [line["host"] for line in provider.bill] == ["Cheap"] * 4
        other = cli(*run_args("--provider", "Dear"), env=provider.env)
        assert (other.returncode, "its host was 'cheap'" in other.stderr) == (2, True)
        cli(*run_args("--provider", "any"), env=provider.env)
    assert ["provider" in body for body in provider.seen[4:]] == [False, False]


@pytest.mark.full
def test_arms_on_different_hosts_are_blocked(cli, tmp_path):
    make_tasks(tmp_path, 3)
    with rough_provider([FIX.command], hosts=HOSTS) as provider:
        cli(*run_args("--provider", "any"), env=provider.env)
        provider.route = lambda body: "Cheap"
        ran = cli(*run_args("--miner", "identity"), env=provider.env)
    assert "different_providers: Different hosts served the arms" in ran.stdout
    assert "baseline: Dear 100%; identity: Cheap 100%" in ran.stdout
    trial = cli("report", "out", "--product-trial", "--json", "--no-html").json()
    assert trial["comparison_ready"]
    assert trial["comparisons"]["identity"]["cost_ratio"]["value"] == pytest.approx(1 / 3, rel=1e-3)


def test_each_attempt_has_a_session_id_of_its_own(cli, tmp_path):
    make_tasks(tmp_path)
    with ScriptedModel(SOLVE) as model:
        cli(*run_args("--baseline", "--miner", "identity"), env=model.env)
    ids = [exchange.headers["x-session-id"] for exchange in model.exchanges]
    assert [len(list(same)) for _, same in itertools.groupby(ids)] == [3, 3]


def test_effort_and_extra_fields_reach_every_call_and_cannot_change_under_results(cli, tmp_path):
    make_tasks(tmp_path)
    extra = ["--extra-body", '{"temperature": 0, "provider": {"quantizations": ["fp8"]}}']
    with wandering() as provider:
        cli(*run_args("--effort", "low", *extra), env=provider.env)
        changed = cli(*run_args("--effort", "high", *extra), env=provider.env)
    assert {(body["reasoning_effort"], body["temperature"]) for body in provider.seen} == {
        ("low", 0)
    }
    assert provider.seen[-1]["provider"].keys() == {"order", "allow_fallbacks", "quantizations"}
    assert (changed.returncode, "--effort was 'low'" in changed.stderr) == (2, True)


def test_effort_takes_each_apis_form():
    router, own = {"OPENROUTER_API_KEY": "k"}, {"reasoning_effort": "low"}
    assert shaped(own, variables=router, effort="high") == {
        "model": "m",
        "reasoning": {"effort": "high"},
    }
    summarised = shaped({"reasoning": {"summary": "auto"}}, "responses", effort="high")
    assert summarised["reasoning"] == {"summary": "auto", "effort": "high"}
    assert shaped({}, "anthropic", effort="high")["output_config"] == {"effort": "high"}


@pytest.mark.parametrize(
    ("model", "mark"),
    [
        ("claude-sonnet-4-6", "cache_control"),
        ("qwen/qwen3-coder-plus", "cache_control"),
        ("openai/gpt-5.6", "cache_control"),
        ("gpt-5.6-mini", "prompt_cache_breakpoint"),
    ],
)
def test_cache_marks_go_where_the_next_request_can_find_them(model, mark):
    messages = shaped({"messages": TALK}, model=model)["messages"]
    assert [mark in json.dumps(message) for message in messages] == [True, False, False, True, True]


def test_marks_are_added_only_where_they_are_needed_and_missing():
    body = {"messages": TALK}
    router = shaped(body, variables={"OPENROUTER_API_KEY": "k"}, model="anthropic/claude-haiku-5.5")
    assert (router["cache_control"], router["messages"]) == ({"type": "ephemeral"}, TALK)
    assert shaped(body, model="qwen/qwen3-coder")["messages"] == TALK
    assert shaped(body, model="claude-opus-5", cache_marks=False)["messages"] == TALK
    own = {"messages": TALK, "tools": [{"cache_control": {"type": "ephemeral"}}]}
    assert shaped(own, model="claude-opus-5")["messages"] == TALK


@pytest.mark.parametrize(
    ("refused", "error", "model"),
    [
        ("stream_options", "body.stream_options: Extra inputs are not permitted", "m"),
        ("stream_options", "Unprocessable", "m"),
        ("cache_control", "Unprocessable", "claude-opus-5"),
        ("allow_fallbacks", "Unrecognized request argument supplied: provider", "m"),
        ("max_completion_tokens", "Unknown parameter: 'max_completion_tokens'", "m"),
    ],
)
def test_a_field_that_the_endpoint_refuses_is_left_out_from_then_on(
    cli, tmp_path, refused, error, model
):
    make_tasks(tmp_path)
    body = "HELLO | {'stream': True, 'max_completion_tokens': 99}"
    agent = f"{POST}\nfor _ in range(5): assert call('/v1/chat/completions', {body}).status == 200"

    def script(talk):
        return Fault(422, error) if refused in json.dumps(talk.body) else Say()

    with ScriptedModel(script, provider=Provider(hosts={"Only": 1})) as provider:
        cli(*run_args("--model", model, agent=python_agent(agent)), env=provider.env)
    assert rows(tmp_path / "out")[0]["failure"] is None
    assert len(metadata(tmp_path)["request_repairs"]) == 1
    assert [each.usage.calls for each in provider.exchanges[-3:]] == [1, 1, 1]


def test_a_passing_refusal_takes_nothing_out_of_later_requests(cli, tmp_path):
    make_tasks(tmp_path)
    body = "HELLO | {'stream': True}"
    agent = f"{POST}\nfor _ in range(2): call('/v1/chat/completions', {body}).read()"
    faults = iter([Say(), *[Fault(400, "Bad request: stream_options, provider")] * 2])
    with ScriptedModel(lambda talk: next(faults, Say())) as model:
        cli(*run_args(agent=python_agent(agent)), env=model.env)
    assert all("stream_options" in exchange.body for exchange in model.exchanges)


def test_a_guess_that_helped_only_once_is_not_kept(cli, tmp_path):
    make_tasks(tmp_path)
    faults = iter([Fault(400, "Not now.")] * 3)
    with ScriptedModel(lambda talk: next(faults, None) or SOLVE(talk)) as model:
        cli(*run_args("--model", "claude-opus-5"), env=model.env)
    marked = ["cache_control" in json.dumps(each.body) for each in model.exchanges]
    assert marked == [True, True, True, False, True, True]


def test_a_repair_that_changed_no_request_is_not_in_the_row(cli, tmp_path):
    make_tasks(tmp_path)
    with ScriptedModel(SOLVE) as model:
        cli(*run_args("--model", "devstral-small"), env=model.env)
    assert metadata(tmp_path)["request_repairs"] == []


def test_a_model_that_takes_tools_only_without_reasoning_gets_that_and_the_row_says_so(
    cli, tmp_path
):
    make_tasks(tmp_path)
    refusal = Fault(400, "Function tools with reasoning_effort are not supported for gpt-5.6")

    def script(talk):
        return SOLVE(talk) if talk.body.get("reasoning_effort") == "none" else refusal

    with ScriptedModel(script) as model:
        cli(*run_args("--model", "gpt-5.6"), env=model.env)
        assert metadata(tmp_path)["patch_evaluation"]["resolved"] is True
        assert "reasoning turned off" in metadata(tmp_path)["warnings"][0]
        flags = ["--model", "gpt-5.6", "--effort", "high", "--output-dir", "asked"]
        asked = cli(*run_args(*flags), env=model.env)
    assert (asked.returncode, "are not supported" in asked.stderr) == (1, True)


@pytest.mark.parametrize(
    "entry",
    [
        {"context_length": 1, "top_provider": {"context_length": 65_536}},
        {"context_window": 65_536},
        {"max_model_len": 65_536},
        {"meta": {"n_ctx": 65_536, "n_ctx_train": 1}},
    ],
)
def test_the_window_is_the_endpoints_before_the_price_lists(entry):
    listing = {"data": [{"id": "other", "context_length": 1}, {"id": "gpt-4o"} | entry]}
    with serving(lambda path, body: (200, listing)) as provider:
        upstream = Upstream.of(Settings({"model": "gpt-4o"}, provider.env))
        assert look_up_window(upstream, Pricing("gpt-4o")) == 65_536


def test_a_chosen_hosts_window_and_a_window_that_no_endpoint_gives():
    hosts = [{"tag": "big", "context_length": 9}, {"tag": "small/fp8", "context_length": 5}]

    def answer(path, body):
        return (200, {"data": {"endpoints": hosts}}) if "endpoints" in path else (404, "No.")

    with serving(answer) as provider:
        variables = as_openrouter(provider.env)
        small = Upstream.of(Settings({"provider": "small"}, variables))
        assert look_up_window(small, Pricing(None)) == 5
        plain = Upstream.of(Settings({}, provider.env))
        assert look_up_window(plain, Pricing("gpt-4o")) == 128_000
        assert look_up_window(plain, Pricing("unheard-of")) is None


def counting(count):
    """A server whose model prints four long outputs, and that reports `count(true tokens)`."""

    def answer(path, body):
        turn = sum(message["role"] == "tool" for message in body["messages"])
        command = json.dumps({"command": "seq 3000" if turn < 4 else FIX.command})
        call = {"id": f"c{turn}", "function": {"name": "bash", "arguments": command}}
        message = {"role": "assistant", "content": "", "tool_calls": [call] if turn < 5 else []}
        usage = {"prompt_tokens": count(len(json.dumps(body)) // 4), "completion_tokens": 9}
        return 200, {"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}

    return serving(answer)


@pytest.mark.parametrize(
    "count", [lambda tokens: min(tokens, 4096), lambda tokens: tokens if tokens < 8192 else 4098]
)
def test_a_server_that_truncates_prompts_stops_the_run(cli, tmp_path, count):
    make_tasks(tmp_path, 3)
    with counting(count) as provider:
        ran = cli(*run_args(), env=provider.env)
    (row,) = rows(tmp_path / "out")
    assert (ran.returncode, row["failure"]["kind"]) == (1, "infrastructure")
    assert "truncates long prompts" in ran.stderr.partition("The run stopped early")[2]


def test_a_miner_that_keeps_the_prompt_level_is_no_truncation(cli, tmp_path):
    make_tasks(tmp_path)
    outputs = [Shell(f"seq {3000 + 900 * (n % 3)}") for n in range(16)]
    with ScriptedModel(steps(*outputs, FIX)) as model:
        assert cli(*run_args("--miner", "mask"), env=model.env).returncode == 0
    assert metadata(tmp_path)["compression"]["changed"] > 0


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--baseline", "--miner", "identity", "--margin", 100], "--margin is 100"),
        (["--extra-body", "{temperature: 0}"], "--extra-body is not JSON"),
        (["--extra-body", "[1]"], "must be a JSON object"),
        (["--extra-body", '{"model": "dearer"}'], "cannot set 'model'"),
        (["--extra-body", '{"provider": {"only": ["a"]}}', "--provider", "b"], "Keep one"),
        (["--proxy-listen", "nowhere", "--dry-run"], "HOST:PORT"),
    ],
)
def test_usage_errors_are_found_before_the_first_call(cli, tmp_path, flags, said):
    make_tasks(tmp_path)
    with ScriptedModel(SOLVE) as model:
        ran = cli(*run_args(*flags), env=model.env)
    assert (ran.returncode, model.exchanges, said in ran.stderr) == (2, [], True)
