"""However a run ends, the same command finishes it, and nothing is lost or paid for twice."""

import json
import random
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import psutil
import pytest

from soma_bench import Arm, Registry, load_run
from soma_bench._run.attempt_sandboxes import AttemptSandboxes
from soma_bench._run.machine import Machine
from soma_bench.testing import Fault, Say, ScriptedModel, Shell, Stall, by_prompt, steps
from soma_bench.testing._running import context_for
from support import eventually, rows
from support.core import FIX, SOLVE, counts, make_tasks, run_args, start

IDENTITY = "def compress_messages(messages):\n    return messages\n"


def verdicts(folder):
    found = rows(folder)
    by_key = {
        (row["instance_id"], row["arm"], row["repetition"]): row["metadata"][
            "patch_evaluation"
        ].get("resolved")
        for row in found
    }
    assert len(by_key) == len(found), "an attempt was recorded twice"
    return by_key


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.full
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_attempt_runs_again_and_its_tokens_still_show(cli, tmp_path, how):
    make_tasks(tmp_path, 2)
    pid = tmp_path / "pid"
    hang = steps(Shell(f"echo $$ > {pid}.new; mv {pid}.new {pid}; exec sleep 600"))
    with ScriptedModel(by_prompt({"t00": SOLVE, "t01": hang})) as model:
        with start(run_args(), tmp_path, model.env) as process:
            eventually(pid.exists)
            process.send_signal(how)
            _, stderr = process.communicate()
        assert process.returncode == (-how if how == signal.SIGKILL else 130)
        assert "Traceback" not in stderr
        eventually(lambda: is_gone(int(pid.read_text())))
        (first,) = rows(tmp_path / "out")
        wasted = model.billed("t01")
        model.script = SOLVE
        ran = cli(*run_args("--json"), env=model.env)
    kept, second = rows(tmp_path / "out")
    assert (ran.returncode, kept, model.billed("t00").calls) == (0, first, 3)
    assert second["metadata"]["patch_evaluation"]["resolved"] is True
    assert counts(second["metadata"]["earlier_token_usage"]) == counts(wasted)
    assert counts(ran.json()["total_spent"]) == counts(model.billed())


def test_a_call_in_flight_at_a_kill_counts_as_unknown(cli, tmp_path):
    make_tasks(tmp_path)
    with ScriptedModel(lambda talk: Stall()) as model:
        with start(run_args(), tmp_path, model.env) as process:
            eventually(lambda: model.exchanges)
            process.kill()
        model.script = SOLVE
        spent = cli(*run_args("--json"), env=model.env).json()["total_spent"]
    assert (spent["model_calls_count"], spent["unknown_calls_count"]) == (4, 1)
    assert spent["cost_usd"] is None


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_attempt_whose_agent_finished_is_graded_without_paying_again(cli, tmp_path, how):
    grading = tmp_path / "grading"
    hang_once = f"mkdir {grading} && sleep 600; grep -q fixed answer.txt"
    make_tasks(tmp_path, check=["sh", "-c", hang_once])
    with ScriptedModel(SOLVE) as model:
        with start(run_args(), tmp_path, model.env) as process:
            eventually(grading.exists)
            process.send_signal(how)
            process.communicate()
        assert rows(tmp_path / "out") == []
        assert cli(*run_args(), env=model.env).returncode == 0
    (row,) = rows(tmp_path / "out")
    assert (row["metadata"]["patch_evaluation"]["resolved"], len(model.exchanges)) == (True, 3)
    assert counts(row["metadata"]["token_usage"]) == counts(model.billed())
    assert row["metadata"]["earlier_token_usage"]["model_calls_count"] == 0


def test_an_interrupt_waits_for_no_sandbox_to_be_removed(tmp_path):
    """Twelve graders are running, and no removal ends until the interrupt has reached all."""
    reached_all = threading.Event()
    released = []
    context = context_for(Registry.discover(), {}, tmp_path)
    machine, runners = Machine(context, None), []
    for _ in range(12):
        sandbox = SimpleNamespace(close=lambda: released.append(reached_all.wait(20)))
        runners.append(AttemptSandboxes(machine, Arm("baseline", "noop")))
        runners[-1].remove_on_interrupt(sandbox)
    with context.stop.calling(reached_all.set):
        context.stop.set()
    machine.finish_removals()
    assert released == [True] * 12


@pytest.mark.full
def test_only_infrastructure_failures_run_again(cli, tmp_path):
    make_tasks(tmp_path, 4)
    scripts = {"t00": SOLVE, "t01": steps(Fault(503)), "t02": steps(Say())}
    with ScriptedModel(by_prompt(scripts | {"t03": steps(Shell("kill $PPID"))})) as model:
        assert (
            cli(*run_args("--retries", 0, "--provider-retries", 0), env=model.env).returncode == 1
        )
        model.script, before = SOLVE, len(model.exchanges)
        assert cli(*run_args(), env=model.env).returncode == 0
    assert ["t01" in exchange.text for exchange in model.exchanges[before:]] == [True] * 3
    resolved = {key[0]: value for key, value in verdicts(tmp_path / "out").items()}
    assert resolved == {"t00": True, "t01": True, "t02": False, "t03": False}
    assert json.loads((tmp_path / "out/superseded.jsonl").read_text())["instance_id"] == "t01"


@pytest.mark.full
def test_a_baseline_is_paid_for_once_when_miners_and_repetitions_are_added(cli, tmp_path):
    make_tasks(tmp_path, 2)
    (tmp_path / "mine.py").write_text(IDENTITY)
    with ScriptedModel(SOLVE) as model:
        cli(*run_args(), env=model.env)
        cli(*run_args("--baseline", "--miner", "mine.py", "--repetitions", 2), env=model.env)
    order = [(row["instance_id"], row["arm"], row["repetition"]) for row in rows(tmp_path / "out")]
    assert order[2:5] == [("t00", "mine", 1), ("t00", "mine", 2), ("t00", "baseline", 2)]
    assert (len(set(order)), len(model.exchanges)) == (8, 8 * 3)
    assert len(list((tmp_path / "out").glob("predictions*.jsonl"))) == 4


@pytest.mark.full
def test_a_task_is_redone_on_request_and_what_was_paid_stays_on_the_books(cli, tmp_path):
    make_tasks(tmp_path, 2)
    arms = ["--baseline", "--miner", "identity", "--json"]
    with ScriptedModel(SOLVE, cost_per_call=1) as model:
        cli(*run_args(*arms), env=model.env)
        assert cli(*run_args(*arms, "--redo", "t9"), env=model.env).returncode == 2
        spent = cli(*run_args(*arms, "--redo", "t01", "--max-cost", 12), env=model.env)
        assert (spent.returncode, len(rows(tmp_path / "out"))) == (2, 4)
        card = cli(*run_args(*arms, "--redo", "t01"), env=model.env).json()["scorecard"]
    assert (model.billed("t00").calls, model.billed("t01").calls) == (6, 12)
    assert list(verdicts(tmp_path / "out").values()) == [True] * 4
    assert [(arm["cost"], arm["total_spend"]) for arm in card["arms"].values()] == [(6, 9)] * 2


@pytest.mark.full
def test_a_redo_that_was_cut_short_does_not_repeat_what_it_finished(cli, tmp_path):
    make_tasks(tmp_path, 2)
    redo = run_args("--redo", "t00", "--redo", "t01")
    with ScriptedModel(SOLVE) as model:
        cli(*run_args(), env=model.env)
        model.script = by_prompt({"t00": SOLVE, "t01": steps(Fault(402))})
        assert cli(*redo, env=model.env).returncode == 1
        model.script = SOLVE
        assert cli(*redo, env=model.env).returncode == 0
    assert (model.billed("t00").calls, model.billed("t01").calls) == (6, 6)


def test_an_ungraded_run_is_graded_later_for_nothing(cli, tmp_path):
    make_tasks(tmp_path)
    with ScriptedModel(SOLVE) as model:
        cli(*run_args("--no-grade"), env=model.env)
        assert list(verdicts(tmp_path / "out").values()) == [None]
        cli(*run_args(), env=model.env)
    assert (list(verdicts(tmp_path / "out").values()), len(model.exchanges)) == ([True], 3)


def test_changes_under_existing_results_are_refused_by_name(cli, tmp_path):
    make_tasks(tmp_path)
    (tmp_path / "mine.py").write_text(IDENTITY)
    with ScriptedModel(SOLVE) as model:
        cli(*run_args("--miner", "mine.py"), env=model.env)
        before = {path: path.read_bytes() for path in (tmp_path / "out").glob("*.json*")}
        (tmp_path / "mine.py").write_text(IDENTITY + "# better\n")
        (tmp_path / "tasks/t00/repo/answer.txt").write_text("easier\n")
        changed = ["--miner", "mine.py", "--model", "other", "--max-calls", 9, "--repetitions", 2]
        ran = cli(*run_args(*changed), env=model.env)
    assert (ran.returncode, len(model.exchanges)) == (2, 3)
    for change in ("model was 'scripted'", "--max-calls was 500", "task t00"):
        assert change in ran.stderr
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.full
def test_a_mistake_that_bought_no_result_can_be_corrected_in_place(cli, tmp_path):
    make_tasks(tmp_path)
    with ScriptedModel(lambda talk: Fault(404, "No such model.")) as model:
        assert cli(*run_args("--model", "typo"), env=model.env).returncode == 1
        model.script = SOLVE
        assert cli(*run_args(), env=model.env).returncode == 0
    assert [row["metadata"]["model"] for row in rows(tmp_path / "out")] == ["scripted"]


def test_two_runs_cannot_share_a_folder_and_clean_spares_the_live_one(cli, tmp_path):
    make_tasks(tmp_path)
    begun, go = tmp_path / "begun", tmp_path / "go"
    wait = f"touch {begun}; until [ -e {go} ]; do sleep 0.1; done; echo fixed > answer.txt"
    args = run_args(agent=["sh", "-c", wait])
    with start(args, tmp_path) as process:
        try:
            eventually(begun.exists)
            second = cli(*args)
            assert cli("clean", "--sandbox", "local").returncode == 0
        finally:
            go.touch()
        process.communicate()
    assert (second.returncode, "Another run is using" in second.stderr) == (2, True)
    assert list(verdicts(tmp_path / "out").values()) == [True]


def test_clean_removes_the_local_folder_of_a_dead_run(cli, tmp_path):
    owner = "from soma_bench import owners; print(owners.me(), end='')"
    left = tmp_path / "soma-local-dead"
    left.mkdir()
    (left / "owner").write_bytes(subprocess.check_output([sys.executable, "-c", owner]))
    ran = cli("clean", "--sandbox", "local", env={"TMPDIR": tmp_path})
    assert (left.exists(), "removed 1" in ran.stdout) == (False, True)


@pytest.mark.full
def test_a_full_disk_stops_the_run_and_loses_nothing(cli, tmp_path):
    """A limit on the size of files makes writes fail part-way, as a full disk does."""
    make_tasks(tmp_path, 8)

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (14_000, 14_000))

    with ScriptedModel(steps(FIX)) as model:
        with start(run_args(), tmp_path, model.env, preexec_fn=small_disk) as process:
            _, stderr = process.communicate()
        assert (process.returncode, "The disk is full" in stderr) == (1, True), stderr
        assert 0 < len(rows(tmp_path / "out")) < 8
        assert cli(*run_args(), env=model.env).returncode == 0
    assert (list(verdicts(tmp_path / "out").values()), len(model.exchanges)) == ([True] * 8, 16)


@pytest.mark.full
def test_a_moved_folder_with_half_a_row_opens_and_resumes(cli, tmp_path):
    make_tasks(tmp_path / "old", 2)
    with ScriptedModel(SOLVE) as model:
        cli(*run_args(), env=model.env, cwd=tmp_path / "old")
        new = shutil.move(tmp_path / "old", tmp_path / "déjà vu")
        (new / "out/output.jsonl").write_bytes((new / "out/output.jsonl").read_bytes()[:-100])
        (result,) = load_run(new / "out").results
        assert result.capture.patch_path.startswith(str(new))
        assert cli(*run_args(), env=model.env, cwd=new).returncode == 0
    assert (list(verdicts(new / "out").values()), len(model.exchanges)) == ([True, True], 6)


@pytest.mark.docker
def test_forty_attempts_survive_twenty_kills(cli, tmp_path):
    make_tasks(tmp_path, 10)
    (tmp_path / "mine.py").write_text(IDENTITY)
    arms = ["--baseline", "--miner", "mine.py", "--repetitions", 2]
    args = run_args(*arms, "--concurrency", 2, sandbox="docker")
    out, chance = tmp_path / "out", random.Random(8)
    work = by_prompt({f"t{n:02}": SOLVE if n % 3 else steps(Say()) for n in range(10)})
    killing = True

    def script(talk):
        # The run needs 88 calls. A fast machine must not get through them before the last kill.
        return Shell("sleep 0.1") if killing and len(model.exchanges) > 80 else work(talk)

    with ScriptedModel(script) as model:
        for _ in range(20):
            # Counted in model calls, so that the kills land in the work on a machine of any speed.
            calls = len(model.exchanges) + chance.randint(0, 4)
            with start(args, tmp_path, model.env) as process:
                eventually(lambda n=calls, p=process: len(model.exchanges) >= n or p.poll() == 0)
                time.sleep(chance.uniform(0, 0.5))
                assert process.poll() is None, "the run ended before it could be killed"
                process.send_signal(chance.choice([signal.SIGKILL] * 3 + [signal.SIGTERM]))
                process.communicate()
        killing = False
        ran = cli(*args, "--json", env=model.env)
    assert ran.returncode == 0
    assert verdicts(out) == {
        (f"t{n:02}", arm, repetition): bool(n % 3)
        for n in range(10)
        for arm in ("baseline", "mine")
        for repetition in (1, 2)
    }
    spent = ran.json()["total_spent"]
    assert 0 <= spent["model_calls_count"] - len(model.exchanges) <= spent["unknown_calls_count"]
    for begun in load_run(out).record["starts"]:
        listing = ["docker", "ps", "-aq", "--filter", f"label=soma-bench.run={begun['run_id']}"]
        assert subprocess.check_output(listing) == b""
