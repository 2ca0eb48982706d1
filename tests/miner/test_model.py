"""A miner that calls `services.model`: what it gets, what that costs, and who is blamed."""

import json
import shlex
import signal
import threading

import pytest
from attrs import evolve

import soma_bench
from soma_bench import MinerError, Settings, Usage, UsageError, jev, miner_model
from soma_bench._providers import hosts as known_hosts
from soma_bench.miner_services import Rounds
from soma_bench.recording import read_calls
from soma_bench.testing import TINY_AGENT
from support import clean_env, eventually, report_no_cost, rows
from support.core import (
    POST,
    PRICES,
    assert_tokens_equal_bill,
    make_tasks,
    python_agent,
    run_args,
    start,
)
from support.miner import chat, registry, request, session_of
from support.miner_model import (
    CALLING_MINER,
    SMALL,
    SUMMARISER,
    WITH_MODEL,
    bill_of,
    cost_of,
    with_small_model,
)

COMMANDS = ["echo one", "echo fixed > answer.txt"]
KINDS = {"input": "input_tokens", "cache_read": "cache_read_tokens", "output": "output_tokens"}

FORGIVING_MINER = """
def compress_messages(messages, services):
    try:
        services.model.complete("Summarise.")
    except services.ServiceError as error:
        print("got", error.code)
    return messages
"""
OPTIONAL_MINER = """
def compress_messages(messages, services):
    if services.offers("model"):
        services.model.complete("Summarise.")
    return messages
"""
JEVS_MINER = """
def compress_messages(messages, services):
    return messages if services.jev.decide("a", {"q": "?"})["model"] else []
"""


def echoing(bodies, seconds):
    texts = (json.dumps(miner_model.plain_messages(each["messages"])) for each in bodies)
    return [
        miner_model.answer_with(text, model="m", was_cut=False, usage=Usage()) for text in texts
    ]


def with_model(messages):
    return evolve(request(messages), services=Rounds({"model": echoing}, lambda asked: None))


def test_the_model_object_in_both_runtimes(tmp_path, runtime):
    source = """
import json

def compress_messages(messages, services):
    seen = {"offers": [services.offers("model"), services.offers("jev")]}
    seen["history"] = json.loads(services.model.complete(messages, temperature=0)["text"])
    requests = ["a", {"messages": "b", "max_tokens": 5}, [], {"messages": "c", "model": "big"},
                {"messages": "d", "max_tokens": 0}, [{"role": "robot"}], {"messages": {1j}}]
    seen["many"] = [
        each.code if isinstance(each, services.ServiceError) else sorted(each)
        for each in services.model.complete_many(requests)
    ]
    try:
        services.jev.decide("a", {"q": "?"})
    except services.ServiceUnavailable as error:
        seen["jev"] = error.code
    return [{"role": "assistant", "content": "", "seen": seen}]
"""
    with session_of(source, tmp_path, **runtime) as session:
        seen = session.compress(with_model(chat("out")))[-1]["seen"]
    reply = ["finish_reason", "model", "text", "usage"]
    assert seen == {
        "offers": [True, False],
        "history": [
            {"role": "assistant", "content": '[tool call] bash {"command": "ls"}'},
            {"role": "user", "content": "[tool result]\nout"},
        ],
        "many": [reply, reply, *["invalid_request"] * 5],
        "jev": "not_offered",
    }


def test_a_miner_cannot_ask_for_ever(tmp_path):
    source = """
def compress_messages(messages, services):
    while True:
        services.model.complete_many(["Again."] * 7)
"""
    asked = []
    services = Rounds({"model": echoing}, asked.append)
    with session_of(source, tmp_path) as session, pytest.raises(MinerError, match="100 rounds"):
        session.compress(evolve(request(chat()), services=services))
    assert sum(each.answer.code is None for each in asked) == miner_model.OFFER["max_calls"]


def test_a_slow_model_does_not_use_up_the_deadline_for_jev():
    now = [0.0]

    def slow(bodies, seconds):
        now[0] += 600
        return echoing(bodies, seconds)

    def decide(bodies, seconds):
        return [soma_bench.ServiceAnswer(response={"seconds": seconds})]

    rounds = Rounds({"model": slow, "jev": decide}, lambda asked: None, lambda: now[0])
    rounds.ask([soma_bench.ServiceCall("model", "complete", {"messages": "a"})])
    question = soma_bench.ServiceCall("jev", "decide", {"state": "a", "questions": {"q": "?"}})
    assert rounds.ask([question])[0].response == {"seconds": jev.OFFER["deadline_ms"] / 1000}


@pytest.fixture
def describe(tmp_path):
    """The record of a miner's arm, as a dry run gives it."""
    make_tasks(tmp_path)

    def describe(source, **flags):
        (tmp_path / "mine.py").write_text(source)
        usual = {"backend": "command", "command": "true", "sandbox": "local", "prices": PRICES}
        paths = {"tasks": tmp_path / "tasks", "miner": str(tmp_path / "mine.py")}
        env = clean_env({"OPENAI_API_KEY": "sk-never-sent", "LLM_MODEL": "gpt-x"})
        plan = soma_bench.Plan.of(registry(), Settings(usual | paths | flags, env))
        return plan.describe(registry()).arms["mine"]

    return describe


def test_what_cannot_work_is_refused_before_any_spending(describe):
    for source in (CALLING_MINER, FORGIVING_MINER):
        with pytest.raises(UsageError, match=r"needs `services\.model`.*--miner-model"):
            describe(source)
    with pytest.raises(UsageError, match="OpenAI does not serve Jev"):
        describe(JEVS_MINER, miner_model=SMALL)
    with pytest.raises(UsageError, match=r"--max-cost cannot be enforced.*--miner-prices"):
        describe(CALLING_MINER, miner_model=SMALL, max_cost=1)
    with pytest.raises(UsageError, match="--miner-prices is 'free'"):
        describe(CALLING_MINER, miner_model=SMALL, miner_prices="free")
    with pytest.raises(UsageError, match="--miner-base-url must be a URL"):
        describe(CALLING_MINER, miner_model=SMALL, miner_base_url="nowhere")


def test_the_model_is_in_the_identity_only_of_an_arm_that_may_call_it(describe):
    def model_of(source, **flags):
        return describe(source, **flags).settings.get("miner_model", "absent")

    hidden = "import json\ndef compress_messages(messages, services): return json.use(services)"
    plain = "def compress_messages(messages): return messages"
    asks_jev = 'def compress_messages(messages, services): services.offers("jev")'
    helped = f"{asks_jev}; ask(services)\ndef ask(services): services.jev.decide"
    by_name = f"{asks_jev}; getattr(services, 'mo' + 'del')"
    handed_on = f"import json\n{asks_jev}; json.use(services)"
    replaced = f"{plain}\ncompress_messages = lambda messages, services: vars(services)"
    for source in (CALLING_MINER, OPTIONAL_MINER, hidden, by_name, handed_on, replaced):
        assert model_of(source, miner_model=SMALL) == SMALL
    assert model_of(OPTIONAL_MINER) is None
    for source in (plain, asks_jev, helped):
        assert model_of(source, miner_model=SMALL) == "absent"
    assert model_of(CALLING_MINER, miner_model=SMALL, services=False) == "absent"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs one miner's arm in this process, and gives its only result."""
    make_tasks(tmp_path)
    monkeypatch.chdir(tmp_path)

    def run(provider, source=CALLING_MINER, agent=TINY_AGENT, env=None, **flags):
        (tmp_path / "mine.py").write_text(source)
        usual = {"backend": "command", "command": shlex.join(agent), "sandbox": "local"}
        usual |= {"tasks": "tasks", "output_dir": "out", "miner": "mine.py", "prices": PRICES}
        usual |= {"miner_model": SMALL, "retry_delay": 0, "retries": 0, "grade": False}
        settings = Settings(usual | flags, clean_env(provider.env | (env or {})))
        (result,) = soma_bench.execute(registry(), soma_bench.Plan.of(registry(), settings)).results
        return result

    return run


@pytest.mark.full
def test_the_example_in_a_comparison_and_its_replay_agree_with_the_bill(cli, tmp_path):
    make_tasks(tmp_path, 2)
    commands = [*(f"seq {number} 200" for number in range(10)), "echo fixed > answer.txt"]
    faults = dict.fromkeys(("503", "stale", "error_in_stream", "passing_400"), 0.04)
    flags = ["--baseline", f"--miner={SUMMARISER}", WITH_MODEL, "--concurrency=4", "--max-calls=12"]
    flags += ["--provider=Dear", "--effort=high", '--extra-body={"seed": 7}']

    def busy_at_first(body):
        return (503, {}) if len(provider.heard) == 1 else None

    hosts = {"Main": 1, "Dear": 2}
    with with_small_model(commands, before=busy_at_first, faults=faults, hosts=hosts) as provider:
        done = cli(*run_args(*flags), env=provider.env)
    small, folder = bill_of(provider, small=True), tmp_path / "out"
    assert done.returncode == 0 and all(row["failure"] is None for row in rows(folder))

    # Each stretch was summarised once, and broke the cache once.
    mined = [row["metadata"] for row in rows(folder) if row["arm"] == "summariser"]
    assert [each["service_usage"]["model"]["calls"] for each in mined] == [2, 2]
    assert [each["compression"]["prefix_breaks"] for each in mined] == [2, 2]
    assert all(each["patch_evaluation"]["resolved"] for each in mined)
    sent = [body for body in provider.seen if body["model"] == SMALL]
    assert {frozenset(body) for body in sent} == {frozenset({"model", "messages", "max_tokens"})}

    assert_tokens_equal_bill(rows(folder), bill_of(provider, small=False))
    summary = json.loads((folder / "evaluation-summary.json").read_text())
    card = json.loads((folder / "scorecard.json").read_text())
    used = summary["arms"]["summariser"]["service_usage"]["model"]
    assert [used[name] for name in KINDS.values()] == [sum(x[k] for x in small) for k in KINDS]
    assert [used["cost"], card["arms"]["summariser"]["service_cost"]] == pytest.approx(
        [cost_of(small)] * 2
    )
    spend = [json.loads(line) for line in (folder / "spend.jsonl").read_text().splitlines()]
    totals = [
        sum(row["metadata"]["attempt_cost_usd"] for row in rows(folder)),
        sum(arm["cost_usd"] for arm in summary["arms"].values()),
        sum(arm["cost"] for arm in card["arms"].values()),
        summary["total_spent"]["cost_usd"],
        sum(line["usage"]["cost"] for line in spend if "usage" in line),
    ]
    assert totals == pytest.approx([cost_of(provider.bill)] * 5)
    tokens = sum(line[kind] for line in provider.bill for kind in KINDS)
    assert sum(arm["tokens"]["total"] for arm in card["arms"].values()) == tokens
    assert "include 4 calls to the miner's model" in done.stdout
    assert "Of that, calls to the miner's model" in done.stdout
    assert "With interrupted" not in done.stdout

    attempt = folder / mined[0]["attempt_dir"]
    assert {call.sent["model"] for call in read_calls(attempt / "miner-calls.jsonl")} == {SMALL}
    assert SMALL not in (attempt / "calls.jsonl").read_text()
    assert "Now write the summary" not in (attempt / "trajectory.json").read_text()

    # With the provider gone and no key, the baseline's stretches are answered from the other arm.
    replay = ("miner", "replay", SUMMARISER, "--from=out", "--tokenizer=none", "--json")
    result = cli(*replay, WITH_MODEL).json()
    assert result["service_answers"] == {"reused": 4, "bought": 0, "spent": 0}
    assert result["miners"][0]["service_usage"]["model"]["cost"] == pytest.approx(used["cost"])


@pytest.mark.full
def test_calls_at_once_on_every_api_cannot_deadlock_and_read_alike(run, runtime):
    agent = """
from concurrent.futures import ThreadPoolExecutor
routes = ["/v1/chat/completions", "/v1/messages", "/v1/responses"] * 2
bodies = [HELLO, HELLO, {"model": "x", "input": HELLO["messages"]}] * 2
with ThreadPoolExecutor(6) as pool:
    assert {each.status for each in pool.map(call, routes, bodies)} == {200}
"""
    source = """
def compress_messages(messages, services):
    asked = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello."}]
    *whole, cut = services.model.complete_many([*[asked] * 10, {"messages": "x", "max_tokens": 1}])
    assert {(r["text"][:12], r["finish_reason"]) for r in whole} == {("## Decisions", "stop")}
    assert (cut["finish_reason"], cut["usage"]["output_tokens"]) == ("length", 40)
    return messages
"""
    with with_small_model([]) as provider:
        result = run(provider, source, python_agent(POST + agent), max_calls=7, **runtime)
    assert (result.failure, result.usage.calls, result.miner_usage.calls) == (None, 6, 66)
    routes = dict(provider.heard)
    assert routes.keys() == {"/v1/chat/completions", "/v1/messages", "/v1/responses"}
    assert routes["/v1/messages"]["anthropic-version"]
    for field in ("system", "instructions"):
        assert sum(body.get(field) == "Be brief." for body in provider.seen) == 20


@pytest.mark.full
def test_waiting_for_the_model_is_not_on_the_miners_time(run):
    def slow_at_first(body):
        threading.Event().wait(3 if len(provider.heard) == 1 else 0)

    with with_small_model([], before=slow_at_first) as provider:
        assert run(provider, miner_timeout=2).failure is None


@pytest.mark.full
def test_the_model_has_its_own_price_or_none(run, monkeypatch):
    report_no_cost(monkeypatch)
    with with_small_model(COMMANDS) as provider:
        unpriced = run(provider)
        prices = "input=0,output=1000,cache_read=0"
        priced = run(provider, miner_prices=prices, output_dir="priced")
    assert unpriced.usage.cost and unpriced.total_usage.cost is unpriced.service_cost is None
    assert "--miner-prices" in unpriced.warnings[0]
    assert priced.service_cost == pytest.approx(3 * 40 * 1000 / 1e6)


@pytest.mark.full
@pytest.mark.parametrize("fault", ["no_usage", "cut"])
def test_a_call_without_usage_is_unknown_and_not_free(run, fault):
    with with_small_model(COMMANDS, at={3: fault}) as provider:
        result = run(provider)
    known = [line for line in bill_of(provider, small=True) if not line["fault"]]
    used = result.miner_usage
    assert (result.failure, used.unknown_calls, used.cost, used.input_tokens) == (
        None,
        1,
        None,
        None,
    )
    assert used.known_cost == pytest.approx(cost_of(known)) and used.estimated_tokens
    assert result.usage.cost and result.total_usage.cost is None


@pytest.mark.full
def test_an_endpoint_of_its_own_gets_only_its_own_key(run, tmp_path):
    key = "sk-small-0123456789"

    def quote_the_key_once(body):
        return (503, {"error": f"Busy, {key}"}) if len(own.heard) == 1 else None

    source = CALLING_MINER + "import os\nassert 'sk-' not in str(list(os.environ.values()))"
    with with_small_model([]) as provider, with_small_model([], before=quote_the_key_once) as own:
        url, env = own.env["LLM_BASE_URL"], {"SOMA_MINER_API_KEY": key}
        result = run(provider, source, env=env, miner_base_url=url, header="X-Team: private-1")
    assert (result.failure, result.provider_retries, provider.heard) == (None, 1, [])
    assert {(h["authorization"], h["x-team"]) for _, h in own.heard} == {(f"Bearer {key}", None)}
    stored = [path.read_text() for path in (tmp_path / "out").rglob("*.json*")]
    assert "Busy, " in str(stored) and key not in str(stored)


@pytest.mark.full
@pytest.mark.parametrize(
    ("status", "error", "source", "kind", "fatal"),
    [
        (404, "No such thing.", FORGIVING_MINER, "infrastructure", True),
        (400, "We lack that one.", FORGIVING_MINER, "infrastructure", False),
        (503, "Down.", FORGIVING_MINER, "infrastructure", True),
        (400, "The prompt is too long.", CALLING_MINER, "miner", False),
    ],
    ids=["no model", "refusal", "outage", "too long"],
)
def test_only_what_the_miner_sent_is_its_fault(run, status, error, source, kind, fatal):
    with with_small_model(COMMANDS, before=lambda body: (status, {"error": error})) as provider:
        result = run(provider, source, provider_retries=2)
    assert (result.failure.kind, result.failure.fatal, provider.bill) == (kind, fatal, [])
    assert error in result.failure.message
    assert (f"--miner-model {SMALL}" in result.failure.message) == (kind != "miner")


@pytest.mark.full
def test_a_fault_that_is_not_tried_again_goes_to_the_miner(run):
    with with_small_model(COMMANDS, before=lambda body: (503, {})) as provider:
        failed = run(provider, provider_retries=0)
        went_on = run(provider, FORGIVING_MINER, provider_retries=0, output_dir="other")
    assert (failed.failure.kind, failed.failure.retryable) == ("infrastructure", True)
    assert (went_on.failure, went_on.services_unanswered) == (None, ["model"])
    assert went_on.service_errors == {"upstream_error": 3}


@pytest.mark.full
@pytest.mark.parametrize(
    ("limit", "amount"), [("max_cost", 4e-4), ("max_attempt_cost", 4e-4), ("max_tokens", 120)]
)
def test_budgets_stop_a_greedy_miner(run, limit, amount):
    source = FORGIVING_MINER.replace("try:", "try:\n      while True:")
    with with_small_model(COMMANDS) as provider:
        result = run(provider, source, miner_prices=PRICES, **{limit: amount})
    assert (result.failure.kind, result.failure.limit) == ("budget", limit)
    assert result.miner_usage.calls == len(provider.bill) == 3
    assert result.service_errors == {"budget_exhausted": 1}


@pytest.mark.full
def test_without_the_flag_no_miner_passes_for_one_that_had_a_model(run):
    hidden = FORGIVING_MINER.replace("services.model", "getattr(services, 'mod' + 'el')")
    with with_small_model([]) as provider:
        stopped = run(provider, hidden, miner_model=None)
        assert stopped.failure.fatal and "--miner-model" in stopped.failure.message
        assert provider.bill == []
        optional = run(provider, OPTIONAL_MINER, miner_model=None, output_dir="other")
    assert (optional.failure, optional.services_not_offered) == (None, ["model"])
    assert "--miner-model" in optional.warnings[0]


@pytest.mark.full
def test_an_endpoint_without_jev_serves_a_miner_that_wants_only_the_model(run, monkeypatch):
    here = known_hosts.Provider(name="Here", domains=("127.0.0.1",), lacks_jev=True)
    monkeypatch.setattr(known_hosts, "KNOWN", (here,))
    lacks_jev = "assert not services.offers('jev')"
    with with_small_model([]) as provider:
        result = run(provider, CALLING_MINER.replace("text =", f"{lacks_jev}\n    text ="))
    assert (result.failure, list(result.service_usage)) == (None, ["model"])


@pytest.mark.full
def test_a_call_that_never_ends_holds_up_neither_ctrl_c_nor_the_books(tmp_path):
    make_tasks(tmp_path)
    (tmp_path / "mine.py").write_text(CALLING_MINER)
    over = threading.Event()
    with with_small_model([], before=lambda body: over.wait(300) and (503, {})) as provider:
        process = start(run_args("--miner=mine.py", WITH_MODEL), tmp_path, provider.env)
        eventually(lambda: provider.heard)
        process.send_signal(signal.SIGINT)
        _, printed = process.communicate(timeout=120)
        over.set()
    spent = json.loads((tmp_path / "out/run.json").read_text())["total_spent"]
    assert (process.returncode, spent["unknown_calls_count"], spent["cost_usd"]) == (130, 1, None)
    assert "Traceback" not in printed
