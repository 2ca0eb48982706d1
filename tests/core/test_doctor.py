"""`doctor --call`, against providers that work and providers that do not."""

import json
import re

import pytest

from soma_bench import Registry, Settings, UsageError
from soma_bench._builtin.doctor.endpoint import check_endpoint
from soma_bench.testing import (
    Billed,
    Cut,
    Fault,
    Provider,
    Say,
    ScriptedModel,
    Shell,
    Stall,
    Thinking,
    ToolCall,
    Unbilled,
    steps,
)
from support import rough_provider
from support.core import PRICES, serving

ECHO = Shell("echo ready")
WORKS = steps(ECHO)
CHECKS = ("endpoint", "tools", "streams", "usage", "caching", "prices")
AGENTS = [
    ("openclaw", {}, "chat"),
    ("copilot", {}, "chat"),
    ("codex", {}, "responses"),
    ("claude-code", {}, "chat"),
    ("claude-code", {"model": "claude-made-up"}, "anthropic"),
]


@pytest.fixture(scope="module")
def check():
    """Gives the findings by their check."""
    registry = Registry.discover()

    def check(model, backend="openclaw", /, **flags):
        settings = Settings({"retry_delay": 0, "prices": PRICES} | flags, model.env)
        found = check_endpoint(registry, settings, registry.backends[backend], has_model=True)
        return {each.check: each for each in found}

    return check


def faults(found):
    statuses = {name: found[name].status.name for name in CHECKS}
    return {name: status for name, status in statuses.items() if status != "OK"}


def only(check, status, *passed):
    """That check has failed, and none but those that passed was tried."""
    return {name: "NOT_TRIED" for name in CHECKS if name not in passed} | {check: status}


@pytest.mark.parametrize(("backend", "flags", "wire"), AGENTS)
def test_the_calls_take_the_agents_way_and_send_the_tools_result_back(check, backend, flags, wire):
    with ScriptedModel(steps(Thinking(ECHO))) as model:
        found = check(model, backend, **flags)
    assert faults(found) == {}
    assert [each.wire for each in model.exchanges] == [wire, wire]
    assert model.exchanges[1].text.endswith("\nready")
    assert model.exchanges[0].usage.prompt_tokens > 4096
    assert found["spent"].usage.total_tokens == sum(e.usage.total_tokens for e in model.exchanges)


@pytest.mark.parametrize(("backend", "flags", "wire"), AGENTS)
def test_passing_faults_are_tried_again_and_the_cost_is_the_bill(check, backend, flags, wire):
    with rough_provider(["ls"], at={1: "503", 2: "stale", 4: "passing_400"}) as model:
        found = check(model, backend, **flags)
    assert faults(found) == {}
    assert found["spent"].usage.cost == pytest.approx(sum(line["cost"] for line in model.bill))


@pytest.mark.parametrize("backend", ["codex", "claude-code"])
def test_replies_that_keep_breaking_cost_no_more_than_was_said(check, capsys, backend):
    with rough_provider(["ls"], at=dict.fromkeys([1, 2, *range(4, 20)], "cut")) as model:
        prices = "input=1,output=4,cache_read=0.1,cache_write=1.25"
        found = check(model, backend, provider_retries=10, prices=prices)
    said = re.search(r"up to \$([\d.]+) .* at most (\d+) paid calls", capsys.readouterr().err)
    assert len(model.bill) == int(said[2])
    assert sum(line["cost"] for line in model.bill) < float(said[1])
    assert (found["streams"].status.name, found["spent"].usage.cost) == ("FIX", None)


def test_the_bound_follows_a_limit_on_output_that_the_user_sets(check, capsys):
    with ScriptedModel(WORKS) as model:
        check(model, extra_body='{"max_completion_tokens": 30000, "n": 2}')
        assert "(300,000 of them output)" in capsys.readouterr().err
        with pytest.raises(UsageError, match="no limit"):
            check(model, extra_body='{"max_tokens": null}')
    assert len(model.exchanges) == 2


def after_the_tool(step):
    return lambda talk: step if talk.turn else ECHO


CASES = {
    "text": (lambda talk: Say("Sure."), {"tools": "FIX"}, "called no tool: 'Sure.'"),
    "text once": (steps(Say(), ECHO), {"tools": "WARN"}, "asked twice"),
    "other tool": (lambda talk: ToolCall("rm", {}), {"tools": "FIX"}, "No agent could run"),
    "no tools": (
        lambda talk: Fault(400, "m does not support tools"),
        only("tools", "FIX", "endpoint"),
        "--jinja",
    ),
    "result refused": (
        after_the_tool(Fault(400, "Bad role.")),
        {"tools": "FIX", "caching": "NOT_TRIED"},
        "result was refused",
    ),
    "cut": (lambda talk: Cut(cleanly=True), only("streams", "FIX", "endpoint"), "broke off"),
    "no usage": (
        steps(Unbilled(ECHO), Unbilled(Say()), Unbilled(Say())),
        only("usage", "FIX", "endpoint", "tools", "streams"),
        "No reply reported",
    ),
    "some usage": (steps(Unbilled(ECHO)), {"usage": "WARN"}, "1 of 2 replies"),
    "key": (lambda talk: Fault(401, "No."), only("endpoint", "FIX"), "Check the API key"),
    "model": (lambda talk: Fault(404, "No."), only("endpoint", "FIX"), "Check --model"),
    "forbidden": (lambda talk: Fault(403, "No."), only("endpoint", "FIX"), "Check the API key"),
    "truncated": (
        steps(Billed(ECHO, 4096, 9), Billed(Say(), 4096, 9)),
        {"usage": "WARN"},
        "truncates",
    ),
    "down": (lambda talk: Fault(503), only("endpoint", "FIX"), "Try again later"),
    "ignored cap": (
        lambda talk: Billed(ECHO, 5000, 100_000),
        {"endpoint": "FIX", "tools": "NOT_TRIED", "caching": "NOT_TRIED"},
        "far longer",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_fault_is_given_to_its_check_with_a_remedy(check, name):
    script, expected, words = CASES[name]
    with ScriptedModel(script) as model:
        found = check(model)
    assert faults(found) == expected
    (failed,) = (each for each in found.values() if each.status.name in ("FIX", "WARN"))
    assert failed.remedy
    assert words in failed.detail + failed.remedy


def test_an_endpoint_that_hangs_is_asked_once_and_its_cost_is_unknown(check):
    with ScriptedModel(lambda talk: Stall()) as model:
        found = check(model, call_timeout=1, retry_delay=5)
    assert faults(found) == only("endpoint", "FIX")
    assert "--call-timeout" in found["endpoint"].remedy
    assert (found["spent"].usage.calls, found["spent"].usage.cost) == (1, None)


def chat_reply(message, finish="stop", *, streamed=True, **usage):
    choice = {"delta" if streamed else "message": message, "finish_reason": finish}
    reply = {"choices": [choice], "usage": {"prompt_tokens": 5000, "completion_tokens": 9} | usage}
    return 200, (reply, "[DONE]") if streamed else reply


FUNCTION = {"name": "bash", "arguments": '{"command": "ls"}'}
CALL = {"tool_calls": [{"index": 0, "id": "a", "type": "function", "function": FUNCTION}]}


def test_a_whole_reply_in_place_of_a_stream_fails_only_where_the_agent_would_get_it(check):
    with serving(lambda path, body: chat_reply(CALL, streamed=False)) as model:
        assert faults(check(model)) == {"streams": "FIX", "caching": "WARN"}
        assert faults(check(model, "claude-code")) == {"caching": "WARN"}
    assert b'"index"' not in model.seen[1]


@pytest.mark.parametrize(
    "answer",
    [(404, {"error": "No model groq-tool-use."}), (200, {"error": "Unexpected endpoint."})],
)
def test_a_wrong_model_or_path_is_not_blamed_on_tools_or_streams(check, answer):
    with serving(lambda path, body: answer) as model:
        assert faults(check(model, model="groq-tool-use")) == only("endpoint", "FIX")


def test_a_model_that_spends_its_output_on_reasoning_is_not_said_to_lack_tools(check):
    with serving(lambda path, body: chat_reply({"reasoning": "Hm."}, "length")) as model:
        tools = check(model)["tools"]
    assert (tools.status.name, tools.fails) == ("UNKNOWN", True)
    assert "--effort low" in tools.remedy


def test_a_cache_that_needs_marks_gets_those_of_a_run(check):
    def answer(path, body):
        is_cached = "cache_control" in json.dumps(body) and len(body["messages"]) > 2
        return chat_reply(CALL, prompt_tokens_details={"cached_tokens": 4500 * is_cached})

    with serving(answer) as model:
        assert faults(check(model, model="anthropic/made-up")) == {}
        unmarked = check(model, model="anthropic/made-up", cache_marks=False)
    assert faults(unmarked) == {"caching": "WARN"}
    assert "drop --no-cache-marks" in unmarked["caching"].remedy


def test_a_missing_price_is_named_by_its_kind(check):
    with ScriptedModel(WORKS) as model:
        found = check(model, prices="input=1,output=4,cache_write=1")
    assert faults(found) == {"prices": "WARN"}
    assert "no price for cache_read in --prices" in found["prices"].detail
    assert found["spent"].usage.cost is None


def test_weaker_figures_are_no_failure_and_a_preset_and_dotenv_apply(cli, tmp_path):
    with ScriptedModel(WORKS, provider=Provider(reports_cache=False)) as model:
        (tmp_path / ".env").write_text("".join(f"{k}={v}\n" for k, v in model.env.items()))
        ran = cli("doctor", "--call", "--preset=network", "--sandbox=local", "--json")
    statuses = {each["check"]: each["status"] for each in ran.json()}
    assert (ran.returncode, statuses["tools"], statuses["caching"]) == (0, "ok", "warn")
    assert ran.json()[-1]["usage"]["calls"] == len(model.exchanges) == 3
    assert "at most 5 paid calls" in ran.stderr
    first = model.exchanges[0]
    assert (first.wire, first.body["provider"]["order"]) == ("anthropic", ["azure/global"])


def test_the_calls_need_no_docker_and_a_refused_key_is_not_printed(cli):
    key = "sk-mistyped-0123456789"
    with serving(lambda path, body: (401, {"error": f"Incorrect key {key}"})) as model:
        env = model.env | {"LLM_API_KEY": key, "DOCKER_HOST": "unix:///nowhere.sock"}
        ran = cli("doctor", "--call", "--prices", PRICES, env=env)
    assert (ran.returncode, len(model.seen), key in ran.stdout + ran.stderr) == (1, 1, False)
    assert re.search(r"FIX +endpoint +The provider answered HTTP 401", ran.stdout)
    assert ran.stdout.count("not tried") == 5
