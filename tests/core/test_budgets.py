"""An agent that loops is stopped, and what it did is still captured and graded."""

import time

import psutil
import pytest

from soma_bench.testing import Provider, ScriptedModel, Shell, Unbilled, steps
from support import rough_provider, rows
from support.core import FIX, SOLVE, counts, make_tasks, run_args, start


def assert_stopped_and_graded(row, limit):
    assert (row["failure"]["kind"], row["failure"]["limit"]) == ("budget", limit)
    assert "--" + limit.replace("_", "-") in row["failure"]["message"]
    assert row["metadata"]["patch_capture"]["has_changes"] is True
    assert row["metadata"]["patch_evaluation"]["resolved"] is True


@pytest.mark.parametrize(
    ("limit", "value", "calls"),
    [("max_calls", 3, 3), ("max_tokens", 1, 1), ("max_attempt_cost", 0.6, 3)],
)
def test_a_limit_stops_a_looping_agent_and_is_named(cli, tmp_path, limit, value, calls):
    make_tasks(tmp_path)
    with ScriptedModel(lambda talk: FIX, cost_per_call=0.25) as model:
        ran = cli(*run_args("--" + limit.replace("_", "-"), value), env=model.env)
    (row,) = rows(tmp_path / "out")
    assert_stopped_and_graded(row, limit)
    assert (ran.returncode, len(model.exchanges)) == (0, calls)
    assert counts(row["metadata"]["token_usage"]) == counts(model.billed())


@pytest.mark.full
def test_with_no_flag_a_looping_agent_is_still_stopped(cli, tmp_path):
    make_tasks(tmp_path)
    with ScriptedModel(lambda talk: FIX) as model:
        cli(*run_args(), env=model.env)
    assert_stopped_and_graded(rows(tmp_path / "out")[0], "max_calls")
    recording = tmp_path / "out/instances/t00/command/calls.jsonl"
    assert len(model.exchanges) == 500
    assert recording.stat().st_size < 500 * 2000, "it grows with the conversation, not its square"


@pytest.mark.full
def test_at_the_time_limit_every_process_is_gone_before_the_patch_is_taken(cli, tmp_path):
    make_tasks(tmp_path)
    pid = tmp_path / "pid"
    loop = f"echo $$ > {pid}; while :; do echo more >> log.txt; sleep 0.01; done"
    agent = ["sh", "-c", f"echo fixed > answer.txt; setsid sh -c '{loop}' & sleep 600"]
    cli(*run_args("--timeout", 2, agent=agent))
    (row,) = rows(tmp_path / "out")
    assert_stopped_and_graded(row, "timeout")
    assert (row["status"], row["metadata"]["agent_timed_out"]) == ("timeout", True)
    assert "Stopped after 2." in row["failure"]["message"]
    left = int(pid.read_text())
    assert not psutil.pid_exists(left) or psutil.Process(left).status() == psutil.STATUS_ZOMBIE


@pytest.mark.full
def test_the_runs_budget_holds_over_restarts_and_can_be_raised(cli, tmp_path):
    make_tasks(tmp_path, 3)
    with ScriptedModel(SOLVE, cost_per_call=1) as model:
        for _ in range(2):
            ran = cli(*run_args("--max-cost", 4), env=model.env)
            assert (ran.returncode, len(rows(tmp_path / "out")), model.billed().cost) == (1, 2, 4)
            assert "1 attempt(s) were not started" in ran.stderr
        assert cli(*run_args("--max-cost", 10), env=model.env).returncode == 0
    found = rows(tmp_path / "out")
    assert [row["failure"] for row in found] == [None] * 3
    assert [row["metadata"]["earlier_token_usage"]["cost_usd"] for row in found] == [0, 1, 0]


def test_a_cost_limit_is_refused_for_a_model_without_a_price(cli, tmp_path):
    make_tasks(tmp_path)
    with ScriptedModel(SOLVE) as model:
        ran = cli(*run_args()[:-2], "--max-cost", 5, env=model.env)
    assert (ran.returncode, model.exchanges) == (2, [])
    assert "--prices" in ran.stderr


def test_a_run_whose_last_attempt_the_budget_cut_is_unfinished_and_has_no_verdict(cli, tmp_path):
    make_tasks(tmp_path)
    with ScriptedModel(steps(FIX, FIX, FIX), cost_per_call=1) as model:
        for _ in range(2):
            ran = cli(*run_args("--max-cost", 1.5, "--json"), env=model.env)
            verdicts = ran.json()["patch_evaluation"]
            assert (ran.returncode, len(model.exchanges)) == (1, 2)
            assert "1 attempt(s) were cut short" in ran.json()["halted"]
            assert (verdicts["resolved_count"], verdicts["unresolved_count"]) == (0, 0)
    assert_stopped_and_graded(rows(tmp_path / "out")[0], "max_cost")
    assert not (tmp_path / "out/predictions.jsonl").exists()


def test_a_reply_without_usage_stops_nothing_and_is_not_paid_for_again(cli, tmp_path):
    make_tasks(tmp_path)
    with ScriptedModel(steps(Shell("ls"), Unbilled(FIX))) as model:
        for _ in range(2):
            assert cli(*run_args("--max-cost", 1000), env=model.env).returncode == 0
    assert (len(model.exchanges), rows(tmp_path / "out")[0]["failure"]) == (3, None)


@pytest.mark.full
def test_an_attempts_first_reply_without_usage_is_charged_at_least_its_bill(cli, tmp_path):
    make_tasks(tmp_path, 6)
    with rough_provider(["ls", FIX.command], at={13: "no_usage"}) as provider:
        ran = cli(*run_args("--max-cost", 20), env=provider.env)
    found = rows(tmp_path / "out")
    assert (ran.returncode, [row["failure"] for row in found]) == (0, [None] * 6)
    usage, billed = found[4]["metadata"]["token_usage"], provider.bill[12]["cost"]
    assert usage["cost_usd"] is None
    assert billed <= usage["estimated_cost_usd"] <= 4 * billed


@pytest.mark.full
@pytest.mark.parametrize("fault", [{"cut": 1 / 3}, {"no_usage": 1}])
def test_replies_without_usage_cannot_take_a_run_past_its_budget(cli, tmp_path, fault):
    make_tasks(tmp_path, 10)
    limit, prices = 0.01, ["--prices", "input=1,output=4,cache_read=0.1"]
    with rough_provider(["seq 300"] * 5 + [FIX.command], faults=fault) as provider:
        ran = cli(*run_args()[:-2], *prices, "--max-cost", limit, env=provider.env)
    costs = [line["cost"] for line in provider.bill]
    assert ran.returncode == 1
    assert sum(costs) <= limit + max(costs)
    assert sum(costs) > limit / (2 if "cut" in fault else 40), "it stopped far too early"


def test_a_call_that_the_proxy_had_to_repeat_counts_once_toward_the_limit(cli, tmp_path):
    make_tasks(tmp_path)
    with ScriptedModel(SOLVE, provider=Provider(at={1: "cut", 3: "cut", 4: "503"})) as model:
        cli(*run_args("--max-calls", 3), env=model.env)
    assert rows(tmp_path / "out")[0]["failure"] is None


@pytest.mark.full
def test_an_agent_that_prints_gigabytes_fills_neither_memory_nor_disk(tmp_path):
    make_tasks(tmp_path)
    agent = ["sh", "-c", "head -c 2000000000 /dev/zero; echo the end"]
    with start(run_args(agent=agent), tmp_path) as process:
        watched, memory = psutil.Process(process.pid), []
        while process.poll() is None:
            memory.append(watched.memory_info().rss)
            time.sleep(0.02)
    log = (tmp_path / "out/instances/t00/command/stdout.log").read_bytes()
    assert (process.returncode, log[-8:]) == (0, b"the end\n")
    assert b"[soma-bench left out" in log
    assert len(log) < 65 << 20
    assert max(memory) < 300 << 20
