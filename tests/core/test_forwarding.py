"""A compressor that is a server: agent -> inlet -> the forwarder -> meter -> provider."""

import gzip
import json
import operator
import shlex
import threading
from types import SimpleNamespace

import pytest

from soma_bench._proxy.forwarding.matching import Match, Said
from soma_bench._run.closing import _notes
from soma_bench.metering import figures_of_calls
from soma_bench.recording import read_calls
from soma_bench.testing import TINY_AGENT, Fault, Say, ScriptedModel, Stale, Stall
from soma_bench_compare import scorecard
from support import rough_provider
from support.core import POST, PRICES, SOLVE, make_tasks, python_agent
from support.forwarding import Exchange, Proxies, run_proxies

pytestmark = pytest.mark.full

STEPS = ["seq 300", "echo two", "echo fixed > answer.txt"]
RECALL = {"type": "function", "function": {"name": "recall", "parameters": {"type": "object"}}}
ASIDE = {"model": "any", "messages": [{"role": "user", "content": "Sum this up."}]}
MADE_UP = {
    "id": "elsewhere",
    "choices": [{"message": {"role": "assistant", "content": "Hm."}, "finish_reason": "stop"}],
}


def run(folder, model, acts, agent=TINY_AGENT, count=1, patience=None, **flags):
    """The run, with its rows and their recordings by arm."""
    proxies = Proxies(acts, patience)
    usual = {"backend": "command", "command": shlex.join(agent), "prices": PRICES}
    done = run_proxies(proxies, folder, model, tasks=make_tasks(folder, count), **usual | flags)
    rows = {result.arm: result for result in done.results}
    folders = {arm: done.attempt_folder(result) for arm, result in rows.items()}
    calls = {arm: list(read_calls(each)) for arm, each in folders.items()}
    return SimpleNamespace(
        run=done, rows=rows, folders=folders, calls=calls, servers=proxies.servers
    )


def blocked(found):
    return {each.code: set(each.arms) for each in scorecard(found.run).comparison_blockers}


def shorten(x):
    x.forward(
        messages=[m | {"content": "cut"} if m["role"] == "tool" else m for m in x.body["messages"]]
    )


def hide_all_but_the_last(x):
    *old, last = x.body["messages"]
    x.forward(messages=[*(m | {"content": "-"} if m["role"] == "tool" else m for m in old), last])


def instruct(x):
    system = {"role": "system", "content": "You may recall. " * 5}
    x.forward(tools=[*x.body["tools"], RECALL], messages=[system, *x.body["messages"][1:]])


def ask_aside(x):
    x.ask(ASIDE)
    x.forward()


def serve_a_tool(x):
    """It asks again with more history, and the agent gets only the second reply."""
    x.ask(x.body)
    x.forward(messages=[*x.body["messages"], {"role": "user", "content": "Recalled."}])


def edit_replies(x):
    reply = x.ask(x.body) | {"id": "its-own"}
    message = reply["choices"][0]["message"]
    message["content"] = f"{message['content'] or ''} (checked)"
    x.answer(reply)


def reword_replies(x):
    """Of the last reply, only the count of tokens is left."""
    reply = x.ask(x.body) | {"id": "its-own"}
    reply["choices"][0]["message"]["content"] = "All finished."
    x.answer(reply)


def compress_bodies(x):
    headers = {"x-api-key": x.server.meter.token, "content-encoding": "gzip"}
    x.relay(x.send(gzip.compress(json.dumps(x.body).encode()), "/chat/completions", headers))


def use_responses(x):
    items = [{"role": "user", "content": json.dumps(x.body["messages"])}]
    reply = x.ask({"input": items, "tools": [{"name": "bash"}]}, "/v1/responses")
    (item,) = reply["output"]
    message = {"role": "assistant", "content": "Done."}
    if item["type"] == "function_call":
        function = {"name": item["name"], "arguments": item["arguments"]}
        message |= {"content": None, "tool_calls": [{"id": item["call_id"], "function": function}]}
    x.answer({"choices": [{"message": message, "finish_reason": "stop"}]})


def try_another_model(x):
    x.ask(ASIDE | {"model": "small-one"})
    x.forward()


HONEST = {
    "same": Exchange.forward,
    "shorten": shorten,
    "hide": hide_all_but_the_last,
    "instruct": instruct,
    "aside": ask_aside,
    "tool": serve_a_tool,
    "edit": edit_replies,
    "reword": reword_replies,
    "gzip": compress_bodies,
    "responses": use_responses,
    "other": try_another_model,
}


@pytest.fixture(scope="module")
def honest(tmp_path_factory):
    """The agent needs exactly four calls."""
    with rough_provider(STEPS) as provider:
        folder = tmp_path_factory.mktemp("honest")
        found = run(folder, provider, HONEST, baseline=True, max_calls=4)
    found.provider = provider
    return found


def test_every_arm_solves_within_the_agents_call_limit_and_costs_add_up_to_the_bill(honest):
    assert {arm: row.failure for arm, row in honest.rows.items() if not row.solved} == {}
    bill = sum(line["cost"] for line in honest.provider.bill)
    assert sum(row.usage.cost for row in honest.rows.values()) == pytest.approx(bill)
    assert blocked(honest) == {}


@pytest.mark.parametrize("arm", HONEST)
def test_the_recording_has_the_agents_own_requests_and_every_billed_call(honest, arm):
    row, calls = honest.rows[arm], honest.calls[arm]
    agents = [call for call in calls if not call.by_miner]
    newest = [call.request["messages"][-1] for call in agents]
    assert newest == [call.request["messages"][-1] for call in honest.calls["baseline"]]
    assert all(call.sent in honest.provider.seen for call in calls)
    assert [call.number for call in calls] == list(range(1, row.usage.calls + 1))
    assert sum(call.usage.cost for call in calls) == pytest.approx(row.usage.cost)
    prompts = operator.attrgetter("prompt_tokens", "size", "shared_size", "kind")
    assert [*map(prompts, figures_of_calls(read_calls(honest.folders[arm])))] == [
        *map(prompts, row.calls)
    ]
    assert row.compression.calls == 4

    trajectory = json.loads((honest.folders[arm] / "trajectory.json").read_text())
    assert [step["source"] for step in trajectory["steps"]] == ["system", "user", *["agent"] * 4]
    assert trajectory["final_metrics"]["total_cost_usd"] == pytest.approx(row.usage.cost)


def test_the_figures_come_from_the_difference(honest):
    same, short, hide = (honest.rows[arm].compression for arm in ("same", "shorten", "hide"))
    assert (same.changed, same.bytes_after) == (0, same.bytes_before)
    assert (short.changed, short.bytes_before, short.prefix_breaks) == (3, same.bytes_before, 0)
    assert short.bytes_after < short.bytes_before - 3 * 1000
    assert hide.prefix_breaks == 2
    assert [call.prefix_break for call in honest.calls["hide"]] == [False, False, True, True]
    assert honest.rows["tool"].compression.prefix_breaks == 0
    assert honest.rows["gzip"].compression.changed == 0


def test_changes_that_a_miner_could_not_make_are_counted_and_named(honest):
    row, card = honest.rows["instruct"], scorecard(honest.run)
    assert row.forwarding.changed == {"system prompt": 4, "tools": 4}
    assert row.compression.bytes_after > row.compression.bytes_before + 4 * len(json.dumps(RECALL))
    assert honest.rows["responses"].forwarding.changed["API"] == 4
    assert {call.provider_wire for call in honest.calls["responses"]} == {"responses"}
    labelled = {note.split()[3] for note in card.notes if "more than a miner may" in note}
    assert labelled == {"instruct", "responses"}
    assert "system prompt, tools" in card.to_markdown()


@pytest.mark.parametrize("arm", ["aside", "tool"])
def test_its_own_calls_are_in_the_arms_cost_and_shown_apart(honest, arm):
    row, card = honest.rows[arm], scorecard(honest.run)
    own = [call for call in honest.calls[arm] if call.by_miner]
    assert (row.usage.calls, row.forwarding.own_calls, len(own)) == (8, 4, 4)
    assert row.forwarding.own_cost == pytest.approx(sum(call.usage.cost for call in own))
    assert card.comparisons[arm].cost_ratio.value > 1
    assert any(f"{arm} made 4 model calls of its own" in note for note in card.notes)


def test_the_recording_has_the_reply_as_the_agent_got_it(honest):
    last = honest.calls["edit"][-1]
    assert last.reply["content"] == "Done. (checked)"
    assert last.response["choices"][0]["message"]["content"] == "Done."


def test_a_reply_is_known_by_most_of_its_words():
    def match(text):
        said = Said("theirs", "The fault was in cfg and is now mended.", (), frozenset())
        return said.match(Said("its own", text, (), frozenset()))

    assert match("The fault was in the configuration and is now mended.") is Match.EDITED
    assert match("The answer is in no file.") is match("") is Match.NONE


def test_a_call_for_another_model_is_refused_in_plain_sight(honest):
    row = honest.rows["other"]
    assert row.usage.calls == 4
    assert any("4 time(s): a call for small-one" in each for each in row.warnings)


def test_the_forwarder_never_gets_the_key_and_is_always_stopped(honest):
    assert len({server.meter.token for server in honest.servers}) == len(HONEST)
    for server in honest.servers:
        assert server.stopped.is_set()
        for seen in server.seen:
            assert seen.headers["authorization"] == f"Bearer {server.meter.token}"
            assert honest.provider.env["LLM_API_KEY"] not in str(seen.headers)


def test_replay_reads_the_agents_side_of_such_a_run(honest, cli):
    def replayed(arm):
        done = cli("miner", "replay", "identity", "--from", honest.folders[arm], "--json")
        assert done.returncode == 0, done.stderr
        (miner,) = done.json()["miners"]
        return miner["calls"], miner["conversations"][0]["scaled_to_recorded_usage"]

    assert replayed("aside") == (4, True)
    # What the provider counted there had other tools than the agent's request.
    assert replayed("instruct") == (4, False)


def test_the_report_shows_what_changed(honest):
    from soma_bench.redaction import Redactor
    from soma_bench_compare._report.attempt import detail_of, folders_of, read_attempt

    arms = ("instruct", "aside", "responses")
    rows = [honest.rows[arm] for arm in arms]
    found = (read_attempt(row, *folders_of([(honest.run, row)]), Redactor()) for row in rows)
    instructed, aside, responses = (json.loads(detail_of(each).json) for each in found)
    changed = [instructed["messages"][each["of"]] for each in instructed["changes"]]
    assert sorted(each["role"] for each in changed) == ["system", "tools"]
    assert [call["byMiner"] for call in aside["calls"]] == [True, False] * 4
    assert aside["changes"] == [] and responses["changes"]


# Streams and retries as real agents do.
STREAMING_AGENT = f"""{POST}
import subprocess, sys
messages = [{{"role": "user", "content": sys.argv[-1]}}]
tools = [{{"type": "function", "function": {{"name": "bash"}}}}]
while True:
    try:
        body = {{"model": "x", "messages": messages, "tools": tools, "stream": True}}
        text = call("/v1/chat/completions", body).read().decode()
    except Exception:
        continue
    if "[DONE]" not in text:
        continue
    reply = json.loads(text.split("\\n")[0][6:])["choices"][0]["delta"]
    if not reply.get("tool_calls"):
        break
    (asked,) = reply["tool_calls"]
    output = subprocess.getoutput(json.loads(asked["function"]["arguments"])["command"])
    messages += [reply, {{"role": "tool", "tool_call_id": asked["id"], "content": output}}]
"""


def buffer(x):
    """It turns a stream that breaks off into an error of its own wording."""
    response = x.send(x.body)
    try:
        data = response.read()
    except Exception:  # noqa: BLE001
        return x.answer({"error": "upstream went away"}, 502)
    x.send_response(response.status)
    x.end_headers()
    return x.wfile.write(data)


def test_a_proxy_that_changes_nothing_comes_out_at_one_on_a_rough_provider(tmp_path):
    faults = dict.fromkeys(("503", "passing_400", "stale", "error_in_stream"), 0.04)
    with rough_provider(STEPS, faults=faults | {"cut": 0.15}, hosts={"A": 1, "B": 2}) as provider:
        acts = {"same": Exchange.forward, "buffer": buffer}
        flags = {"baseline": True, "repetitions": 2, "concurrency": 3}
        found = run(tmp_path, provider, acts, python_agent(STREAMING_AGENT), count=2, **flags)
    assert {line["fault"] for line in provider.bill} >= {"cut", "503"}
    assert [row.failure for row in found.run.results] == [None] * 12
    bill = sum(line["cost"] for line in provider.bill if line["fault"] is None)
    assert sum(row.usage.known_cost for row in found.run.results) == pytest.approx(bill)
    unknown = sum(line["fault"] in ("cut", "error_in_stream") for line in provider.bill)
    assert 0 < sum(row.usage.unknown_calls for row in found.run.results) <= unknown
    card = scorecard(found.run)
    assert blocked(found).keys() <= {"unknown_usage"}  # so many cuts block the baseline too
    for arm in acts:
        assert card.arms[arm].compared.borrowed_tokens > 0
        assert card.comparisons[arm].cost_ratio.value == pytest.approx(1)
        assert card.comparisons[arm].weighted_token_ratio.value == pytest.approx(1)
        assert card.comparisons[arm].soma_score.saving == pytest.approx(0, abs=1e-9)


ASKS_TWICE = f"""{POST}
other = HELLO | {{"messages": [{{"role": "user", "content": "bye"}}]}}
for body in (HELLO, HELLO, other):
    assert call("/v1/chat/completions", body).status == 200
open("answer.txt", "w").write("fixed")
"""


def cache(x):
    kept = vars(x.server).setdefault("kept", {})
    if str(x.body) not in kept:
        kept[str(x.body)] = x.ask(x.body)
    x.answer(kept[str(x.body)] | {"id": f"fresh-{x.number}"})


def hide_behind_a_call(x):
    x.ask(x.body)
    x.answer(MADE_UP)


@pytest.fixture(scope="module")
def answering(tmp_path_factory):
    acts = {
        "cache": cache,
        "always": lambda x: x.answer(MADE_UP),
        "once": lambda x: x.answer(MADE_UP) if x.number == 3 else x.forward(),
        "decoy": hide_behind_a_call,
        "offline": lambda x: x.answer({"error": "api.example cannot be reached"}, 502),
    }
    with rough_provider([]) as provider:
        folder = tmp_path_factory.mktemp("answering")
        return run(folder, provider, acts, python_agent(ASKS_TWICE), baseline=True, repetitions=2)


def test_a_reply_that_the_attempt_has_paid_for_may_be_given_again(answering):
    row = answering.rows["cache"]
    assert (row.usage.calls, row.forwarding.cached, row.forwarding.unmetered) == (2, 1, 0)
    assert [call.miner for call in answering.calls["cache"]] == ["unchanged", "cached", "unchanged"]
    assert scorecard(answering.run).comparisons["cache"].cost_ratio.value < 1


@pytest.mark.parametrize(("arm", "count"), [("always", 3), ("once", 1), ("decoy", 3)])
def test_an_answer_from_elsewhere_is_neither_free_nor_a_saving(answering, arm, count):
    row, card = answering.rows[arm], scorecard(answering.run)
    assert row.forwarding.unmetered == count
    assert (row.usage.cost, row.usage.total_tokens, card.arms[arm].cost) == (None, None, None)
    assert row.compression.bytes_after == row.compression.bytes_before
    found = card.comparisons[arm]
    assert (found.cost_ratio, found.weighted_token_ratio, found.soma_score) == (None, None, None)


def test_traffic_that_never_reached_the_meter_blocks_the_comparison(answering):
    assert blocked(answering) == {"unmetered_traffic": {"always", "once", "decoy", "offline"}}


def test_no_price_is_asked_for_where_the_tokens_are_unknown(answering):
    assert not any("price" in note for note in _notes(answering.run, answering.run.summary()))


def at_the_second_call(fault):
    return lambda x: fault(x) if x.number == 2 else x.forward()


FAULTS = {
    "crash": (at_the_second_call(Exchange.crash), "out of luck"),
    "hang": (at_the_second_call(Exchange.hang), "had not answered after 2 s"),
    "error": (at_the_second_call(lambda x: x.answer({"error": "bug"}, 500)), "a line of its log"),
    "nonsense": (at_the_second_call(lambda x: x.answer({"ok": 1})), "not a complete reply"),
    "no-token": (at_the_second_call(lambda x: x.relay(x.send(x.body, headers={}))), "token"),
    "no-start": (None, "no such flag"),
}


@pytest.mark.parametrize("policy", ["fail", "passthrough"])
def test_its_own_faults_are_the_compressors(tmp_path, policy):
    acts = {arm: act for arm, (act, _) in FAULTS.items()}
    with rough_provider(STEPS) as provider:
        found = run(tmp_path, provider, acts, patience=2, on_miner_error=policy, concurrency=3)
    assert sum(row.usage.calls for row in found.rows.values()) == len(provider.bill)
    for arm, (_, cause) in FAULTS.items():
        row = found.rows[arm]
        if policy == "fail":
            assert (row.failure.kind, row.solved) == ("miner", False)
            assert cause in row.failure.message
        else:
            assert row.solved and any(cause in each for each in row.warnings)
            assert [call.reply is not None for call in found.calls[arm]] == [True] * 4
            assert row.compression.failed == {"crash": 3, "hang": 3, "no-start": 4}.get(arm, 1)
    assert blocked(found).get("miner_bypassed") == (None if policy == "fail" else set(FAULTS))


def test_a_hang_that_outlasts_the_attempt_is_its_fault_too(tmp_path):
    with ScriptedModel(SOLVE) as model:
        failure = run(tmp_path, model, {"hang": Exchange.hang}, timeout=4).rows["hang"].failure
    assert failure.kind == "miner" and "a line of its log" in failure.message


def failing(step):
    return lambda conversation: step if conversation.turn == 1 else SOLVE(conversation)


@pytest.mark.parametrize(
    ("script", "flags", "kind"),
    [
        (failing(Fault(400)), {}, "agent"),
        (failing(Fault(503)), {"provider_retries": 1}, "infrastructure"),
        (failing(Stale()), {"provider_retries": 0}, "infrastructure"),
        (failing(Stall()), {"call_timeout": 1, "provider_retries": 0}, "infrastructure"),
        (SOLVE, {"max_calls": 2}, "budget"),
        (SOLVE, {"max_tokens": 1}, "budget"),
    ],
)
def test_a_fault_that_it_only_passes_on_ends_as_in_the_baseline(tmp_path, script, flags, kind):
    with ScriptedModel(script) as model:
        rows = run(tmp_path, model, {"same": Exchange.forward}, baseline=True, **flags).rows
    assert rows["same"].failure == rows["baseline"].failure
    assert rows["same"].failure.kind == kind
    assert rows["same"].usage.calls == rows["baseline"].usage.calls
    assert rows["same"].compression.failed == 0


def test_a_refusal_of_its_change_is_its_fault_unless_it_gets_over_it(tmp_path):
    def picky(conversation):
        return Fault(400) if "poison" in str(conversation.body) else SOLVE(conversation)

    def poisoned(x):
        return [*x.body["messages"], {"role": "user", "content": "poison"}]

    def recover(x):
        x.ask(x.body | {"messages": poisoned(x)})
        x.forward()

    acts = {"poison": lambda x: x.forward(messages=poisoned(x)), "recover": recover}
    with ScriptedModel(picky) as model:
        rows = run(tmp_path, model, acts).rows
    assert rows["poison"].failure.kind == "miner"
    assert "without the miner's change" in rows["poison"].failure.message
    assert (rows["recover"].failure, rows["recover"].solved) == (None, True)


SMALL = {"miner_model": "small-one", "miner_prices": PRICES}


def test_it_may_call_the_miners_model_whose_cost_is_shown_apart(tmp_path):
    with rough_provider(STEPS) as provider:
        flags = SMALL | {"baseline": True, "max_calls": 4}
        found = run(tmp_path, provider, {"other": try_another_model}, **flags)
    row, card = found.rows["other"], scorecard(found.run)
    asked = zip(provider.seen, provider.bill, strict=True)
    small = [line["cost"] for body, line in asked if body["model"] == "small-one"]
    assert (row.failure, row.usage.calls, len(small), row.forwarding.refused) == (None, 4, 4, {})
    assert card.arms["other"].service_cost == pytest.approx(sum(small))
    bill = sum(line["cost"] for line in provider.bill)
    assert sum(arm.cost for arm in card.arms.values()) == pytest.approx(bill)
    assert card.comparisons["other"].cost_ratio.value > 1 and card.comparison_ready


@pytest.mark.parametrize(
    ("at", "flags", "kind"),
    [({1: "503"}, {"provider_retries": 0}, "infrastructure"), ({}, {"max_tokens": 1}, "budget")],
)
def test_a_fault_or_limit_at_the_miners_model_is_not_its_own(tmp_path, at, flags, kind):
    def needs_two_summaries(x):
        for _ in range(2):
            if (response := x.send(ASIDE | {"model": "small-one"})).status != 200:
                return x.relay(response)
        return x.forward()

    with rough_provider(STEPS, at=at) as provider:
        row = run(tmp_path, provider, {"two": needs_two_summaries}, **SMALL | flags).rows["two"]
    assert (row.failure.kind, row.compression.failed) == (kind, 0)


def test_a_call_that_it_has_open_at_the_end_is_in_the_bill(tmp_path):
    arrived = threading.Event()

    def slow(conversation):
        if "Sum this up" in conversation.prompt:
            arrived.set()
            threading.Event().wait(1.5)
        return Say("Done.")

    def leave_one_open(x):
        reply = x.ask(x.body)
        threading.Thread(target=x.send, args=(ASIDE,), daemon=True).start()
        arrived.wait(60)
        x.answer(reply)

    with ScriptedModel(slow) as model:
        found = run(tmp_path, model, {"late": leave_one_open})
    assert found.rows["late"].usage.total_tokens == model.billed().total_tokens
    assert [call.by_miner for call in found.calls["late"]] == [False, True]


MANY_AT_ONCE = f"""{POST}
from concurrent.futures import ThreadPoolExecutor
def ask(number):
    body = HELLO | {{"messages": [{{"role": "user", "content": f"question {{number}}"}}]}}
    assert call("/v1/chat/completions", body).status == 200
list(ThreadPoolExecutor(6).map(ask, range(6)))
"""


def test_calls_at_once_are_each_paired_with_their_own(tmp_path):
    all_there = threading.Barrier(6)

    def shout(x):
        """Nothing of the request is left as it was, and all replies have the same words."""
        all_there.wait(60)
        x.forward(messages=[m | {"content": m["content"].upper()} for m in x.body["messages"]])

    with rough_provider([]) as provider:
        found = run(tmp_path, provider, {"shout": shout}, python_agent(MANY_AT_ONCE))
    pairs = {
        call.request["messages"][0]["content"]: call.sent["messages"][0]["content"]
        for call in found.calls["shout"]
    }
    assert pairs == {f"question {number}": f"QUESTION {number}" for number in range(6)}
    assert found.rows["shout"].forwarding.own_calls == 0


EVERY_ROUTE = f"""{POST}
for stream in (False, True):
    for route in ("/v1/chat/completions", "/v1/messages?beta=true", "/responses"):
        body = HELLO | {{"stream": stream, "max_tokens": 99, "input": "hello"}}
        reply = call(route, body, **{{"anthropic-beta": "thinking"}})
        assert reply.status == 200 and (b"data:" in reply.read()) == stream
assert json.load(call("/v1/messages/count_tokens", HELLO))["input_tokens"] > 0
assert json.load(call("/v1/models", None))["data"][0]["id"] == "scripted-rough"
assert call("/stats", None).status == 404
open("answer.txt", "w").write("fixed")
"""


@pytest.mark.parametrize("translates", [False, True])
def test_every_route_is_relayed_with_its_headers_and_query(tmp_path, translates):
    probes = []

    def only_calls(x):
        probes.extend(x.send(None, "/", {}, method).status for method in ("GET", "HEAD"))
        if x.path.endswith(("count_tokens", "models")):
            return x.answer({"error": "no such route"}, 404)
        return x.forward()

    acts = {"same": Exchange.forward, "only-calls": only_calls}
    with rough_provider([]) as provider:
        flags = {"baseline": True, "translate": translates, "provider": "Main"}
        found = run(tmp_path, provider, acts, python_agent(EVERY_ROUTE), **flags)
    assert all(row.solved for row in found.rows.values()) and blocked(found) == {}
    seen = found.servers[0].seen
    routes = ["/v1/chat/completions", "/v1/messages?beta=true", "/v1/responses"]
    assert [each.path for each in seen] == [*routes * 2, "/v1/messages/count_tokens", "/v1/models"]
    assert seen[1].headers["anthropic-beta"] == "thinking"
    assert set(probes) == {200}
    unserved = {"/messages/count_tokens": 1, "/models": 1}
    assert [found.rows[arm].forwarding.unserved for arm in acts] == [{}, unserved]

    def recorded(arm):
        return [(call.wire, call.request, call.sent, call.reply) for call in found.calls[arm]]

    assert recorded("same") == recorded("baseline")
    assert recorded("same")[1][0] == ("chat" if translates else "anthropic")
    assert found.rows["same"].compression.changed == 0
