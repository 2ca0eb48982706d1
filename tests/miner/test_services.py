"""What a miner gets as `services` and `metadata`, and what its calls do to a run."""

import json
import os
import signal
from pathlib import Path

import pytest
from attrs import evolve

from soma_bench import MinerError, ServiceAnswer, jev
from soma_bench.miner_services import Rounds
from support import eventually, rows
from support.core import assert_tokens_equal_bill, make_tasks, metadata, run_args
from support.jev import ASKING_MINER, billed, with_jev
from support.miner import SYSTEM, chat, request, session_of

COMMANDS = ["echo one", "echo two", "echo fixed > answer.txt"]

USES_EVERYTHING = """
import sys, threading

def compress_messages(messages, services=None):
    seen = {"offers": [services.offers("jev"), services.offers("x")], "x": services.offer("x")}
    if services.offers("jev"):
        services.offer("jev")["models"].clear()
    seen["offer"] = services.offer("jev")
    try:
        seen["none"] = services.jev.decide_many([])
    except services.ServiceUnavailable as error:
        seen["none"] = [error.code, isinstance(error, services.ServiceError)]
        return [{"role": "assistant", "content": "", "seen": seen}]

    requests = [{"state": s, "questions": {"q": "?"}} for s in ("a", None, {1j}, "b")]
    seen["many"] = [
        each.code if isinstance(each, services.ServiceError) else each["answers"]
        for each in services.jev.decide_many([*requests, "no request"])
    ]
    try:
        services.jev.decide("a", {}, model="jev-1.13")
    except services.ServiceError as error:
        seen["raised"] = str(error) == f"{error.code}: {error.message}"

    def ask(number):
        seen[f"thread {number}"] = services.jev.decide(number, {"q": "?"})["answers"]

    threads = [threading.Thread(target=ask, args=(number,)) for number in range(8)]
    [each.start() for each in threads]
    [each.join() for each in threads]
    print("said"); print("x" * 30000, file=sys.stderr)
    return [{"role": "assistant", "content": "", "seen": seen}]
"""


def echoing(bodies, seconds):
    usage = {"input_tokens": 1}
    return [ServiceAnswer(response={"answers": each["state"], "usage": usage}) for each in bodies]


def with_services(messages):
    return evolve(request(messages), services=Rounds({"jev": echoing}, lambda asked: None))


def log_lines(folder):
    lines = (folder / "compression-service.log").read_text().splitlines()
    tag = "[compression-service][compressor.exec] "
    return [json.loads(line.removeprefix(tag)) for line in lines if line.startswith(tag)]


def test_the_services_object_in_both_runtimes(tmp_path, runtime):
    with session_of(USES_EVERYTHING, tmp_path, **runtime) as session:
        offered = session.compress(with_services(chat()))[-1]["seen"]
        withheld = session.compress(request(chat()))[-1]["seen"]
    assert offered == {
        "offers": [True, False],
        "x": None,
        "offer": jev.OFFER,
        "none": [],
        "many": ["a", "invalid_request", "invalid_request", "b", "invalid_request"],
        "raised": True,
        **{f"thread {number}": number for number in range(8)},
    }
    nothing = {"offers": [False, False], "x": None, "offer": None, "none": ["not_offered", True]}
    assert withheld == nothing
    first, second = log_lines(tmp_path)
    assert (first["stdout"], first["stderr"], second["stdout"]) == ("said\n", "x" * 20_000, "")
    networks = {"request_id": "1", "ok": True, "compressor_loaded": True}
    assert first.items() >= (networks | {"input_messages": 0, "output_messages": 1}).items()


def test_a_miner_that_never_stops_asking_fails_and_the_next_call_starts_afresh(tmp_path):
    source = """
def compress_messages(items, services):
    print("before")
    while items:
        services.jev.decide_many([{"state": "a", "questions": {"q": "?"}}])
    return 1 / len(items)
"""
    with session_of(source, tmp_path) as session:
        with pytest.raises(MinerError, match="The miner still asked for services after 100 rounds"):
            session.compress(with_services(chat("a")))
        with pytest.raises(MinerError, match="ZeroDivisionError"):
            session.compress(with_services(chat()))
    line = log_lines(tmp_path)[1]
    assert (line["ok"], line["stdout"]) == (False, "before\n")
    assert "ZeroDivisionError" in line["error"]
    assert line["traceback"].startswith("Traceback")


def test_a_miner_that_breaks_off_its_wait_never_gets_the_late_answer(tmp_path):
    source = """
import os, signal

def give_up(*_):
    raise TimeoutError

def compress_messages(messages, services):
    signal.signal(signal.SIGALRM, give_up)
    seen = []
    for state in (os.getpid(), "in time", os.getpid()):
        try:
            seen.append(services.jev.decide(state, {"q": "?"})["answers"])
        except TimeoutError:
            open("gave up", "a").write("x")
    return [{"role": "assistant", "content": "", "seen": seen}]
"""
    alarms = []

    def alarming(bodies, seconds):
        if isinstance(pid := bodies[0]["state"], int):
            alarms.append(pid)
            os.kill(pid, signal.SIGALRM)
            marks = Path(f"/proc/{pid}/cwd/gave up")
            eventually(lambda: marks.exists() and marks.stat().st_size == len(alarms))
        return echoing(bodies, seconds)

    with session_of(source, tmp_path) as session:
        for _ in range(2):
            asked = evolve(request(chat()), services=Rounds({"jev": alarming}, lambda asked: None))
            assert session.compress(asked)[-1]["seen"] == ["in time"]


@pytest.mark.parametrize("protect", ["first-user", "none"])
def test_the_task_is_the_text_of_the_first_user_message(tmp_path, protect):
    source = """
def compress_messages(metadata):
    return [{"role": "assistant", "content": metadata.get("task", "absent")}]
"""
    texts = [{"type": "text", "text": "One."}, {"type": "image"}, {"type": "text", "text": "Two."}]
    later = {"role": "user", "content": "Later."}
    with session_of(source, tmp_path, protect=protect) as session:
        for content, task in ((texts, "One.\nTwo."), ("Plain.", "Plain."), ("", "absent")):
            messages = [SYSTEM, {"role": "user", "content": content}, later]
            assert session.compress(request(messages))[-1]["content"] == task


@pytest.fixture
def run(cli, tmp_path):
    make_tasks(tmp_path)

    def run(provider, *flags, source=ASKING_MINER):
        (tmp_path / "mine.py").write_text(source)
        return cli(*run_args("--miner=mine.py", *flags), env=provider.env)

    return run


@pytest.mark.full
def test_a_run_and_its_replays_agree_with_the_providers_bill(run, cli, tmp_path, runtime):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in runtime.items()]
    with with_jev(COMMANDS, at={2: "503", 4: "stale"}) as provider:
        done = run(provider, "--baseline", *flags)
        baseline, mined = (row["metadata"] for row in rows(tmp_path / "out"))
        paid = billed(provider.jev_bill)
        assert (done.returncode, mined["patch_evaluation"]["resolved"]) == (0, True)
        assert (baseline["service_usage"], mined["service_usage"]) == ({}, paid)
        assert paid["jev"]["calls"] == mined["compression"]["calls"] == 4
        assert_tokens_equal_bill(rows(tmp_path / "out"), provider.bill)
        assert "includes 4 calls to jev" in done.stdout
        headers, body = provider.asked[0]
        assert headers["authorization"] == f"Bearer {provider.env['LLM_API_KEY']}"
        assert (body["model"], body["state"]["task"]) == ("jev-latest", "Mend t00.")

        summary = json.loads((tmp_path / "out/evaluation-summary.json").read_text())
        whole_bill = sum(line["cost"] for line in provider.bill + provider.jev_bill)
        assert summary["total_spent"]["cost_usd"] == pytest.approx(whole_bill)
        assert summary["total_spent"]["model_calls_count"] == 8
        assert summary["arms"]["mine"]["service_usage"] == paid

    # With the provider gone and no key, the baseline's questions are answered from the other arm.
    replay = ("miner", "replay", "mine.py", "--from=out", "--tokenizer=none", "--json", *flags)
    result = cli(*replay).json()
    assert [each["service_usage"] for each in result["miners"][0]["conversations"]] == [paid]
    assert result["service_answers"] == {"reused": 4, "bought": 0, "spent": 0}


@pytest.mark.full
def test_an_endpoint_without_jev_stops_the_run_and_the_flag_lets_it_go_on(run, tmp_path):
    guarded = """
def compress_messages(messages, services=None):
    try:
        services.jev.decide("a", {"q": "?"})
    except services.ServiceError:
        pass
    return messages
"""
    with with_jev(COMMANDS, reply=lambda body, usual: (404, {})) as provider:
        done = run(provider, source=guarded)
        assert (done.returncode, provider.bill, len(provider.asked)) == (1, [], 1)
        assert "--no-services" in done.stderr
        assert run(provider, "--no-services", source=guarded).returncode == 0
    assert len(provider.asked) == 1
    assert metadata(tmp_path)["services_withheld"] is True
    assert "was offered none" in metadata(tmp_path)["warnings"][0]


@pytest.mark.full
@pytest.mark.parametrize("limit", ["max_cost", "max_attempt_cost", "max_tokens"])
def test_budgets_count_jev_and_a_miner_that_they_stop_is_not_at_fault(run, tmp_path, limit):
    greedy = """
def compress_messages(messages, services):
    while True:
        services.jev.decide("a", {"q": "?"})
"""
    dear = {"input_tokens": 1000, "cost": 1000}
    with with_jev(COMMANDS, reply=lambda body, usual: (200, usual | {"usage": dear})) as provider:
        run(provider, f"--{limit.replace('_', '-')}=2500", source=greedy)
    (row,) = rows(tmp_path / "out")
    assert (row["failure"]["kind"], row["failure"]["limit"]) == ("budget", limit)
    assert row["metadata"]["service_usage"] == billed([dear] * 3)
    assert row["metadata"]["service_errors"] == {"budget_exhausted": 1}


@pytest.mark.full
@pytest.mark.parametrize(("status", "kind"), [(503, "infrastructure"), (400, "miner")])
def test_a_miner_that_fails_on_an_outage_of_jev_gets_no_verdict(run, tmp_path, status, kind):
    with with_jev(COMMANDS, reply=lambda body, usual: (status, {})) as provider:
        run(provider, "--retries=0")
    (row,) = rows(tmp_path / "out")
    assert (row["failure"]["kind"], row["metadata"]["service_usage"]) == (kind, {})
    assert f"1 of 1 calls to Jev. First: upstream_error: HTTP {status}" in str(row["metadata"])


@pytest.mark.full
def test_a_cost_that_jev_does_not_report_is_unknown(run, tmp_path):
    usage = {"input_tokens": 5}
    with with_jev(COMMANDS, reply=lambda body, usual: (200, usual | {"usage": usage})) as provider:
        done = run(provider)
    unknown = {"jev": {"calls": 4, "input_tokens": 20, "cost": None}}
    assert metadata(tmp_path)["service_usage"] == unknown
    assert "cost at least $" in done.stderr


@pytest.mark.full
def test_an_arm_of_the_first_release_goes_on_without_services(run, tmp_path):
    source = "def compress_messages(messages, services=None):\n    return messages"
    record = tmp_path / "out/run.json"
    with with_jev(COMMANDS) as provider:
        run(provider, source=source)
        stored = json.loads(record.read_text())
        del stored["arms"]["mine"]["settings"]["services"]
        record.write_text(json.dumps(stored))
        for repetitions in (2, 3):
            assert run(provider, f"--repetitions={repetitions}", source=source).returncode == 0
    withheld = [row["metadata"].get("services_withheld") for row in rows(tmp_path / "out")]
    assert withheld == [None, True, True]
