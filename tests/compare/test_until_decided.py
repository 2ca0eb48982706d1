"""`--until-decided` through the installed command, with a real agent and a scripted model."""

import shutil

import pytest

from soma_bench import load_run
from soma_bench.testing import Say, ScriptedModel, Shell
from support import eventually
from support.core import FIX, SHORTENING_MINER, make_tasks, run_args, start

pytestmark = pytest.mark.full

ARGS = run_args("--baseline", "--miner", "ruin.py", "--until-decided", "--concurrency", "3")


def needs_to_read(talk):
    """The task is solved only if the miner leaves the file's text alone."""
    if talk.turn == 0:
        return Shell("cat answer.txt")
    return FIX if talk.turn == 1 and "broken" in talk.tool_results[0] else Say()


def test_a_ruinous_miner_is_stopped_once_and_a_kill_changes_nothing(cli, tmp_path):
    make_tasks(tmp_path, 150)
    (tmp_path / "ruin.py").write_text(SHORTENING_MINER)
    out = tmp_path / "out"
    with ScriptedModel(needs_to_read) as model:
        done = cli(*ARGS, "--json", env=model.env)
        card, run = done.json()["scorecard"], load_run(out)
        comparison = card["comparisons"]["ruin"]
        assert done.returncode == 0 and len(run.results) <= 80
        assert comparison["verdict"] == "worse" and comparison["resolve_difference"]["high"] < 0
        assert card["comparison_ready"] and not card["comparison_blockers"]
        assert comparison["tasks"] == run.decisions["ruin"].tasks

        calls = len(model.exchanges)
        again = cli(*ARGS, env=model.env)
        assert again.returncode == 0 and len(model.exchanges) == calls
        said = f"Decided after {comparison['tasks']} of 150 tasks"
        assert said in again.stdout
        assert all(said in (out / name).read_text() for name in ("scorecard.md", "report.html"))
        reported = cli("report", "out", "--json", "--require", "no_worse")
        assert reported.returncode == 3 and reported.json()["comparisons"] == card["comparisons"]

        shutil.rmtree(out)
        output = out / "output.jsonl"
        with start(ARGS, tmp_path, model.env) as process:
            eventually(lambda: output.exists() and output.read_bytes().count(b"\n") >= 4)
            process.kill()
        assert not load_run(out).decisions
        resumed = cli(*ARGS, "--json", env=model.env)
    assert resumed.returncode == 0 and load_run(out).decisions == run.decisions
    after = resumed.json()["scorecard"]["comparisons"]["ruin"]
    assert after["resolve_difference"] == comparison["resolve_difference"]
    assert after["tasks_lost"] == comparison["tasks_lost"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--miner", "identity"], "Give --baseline and a --miner"),
        (["--baseline", "--miner", "identity", "--no-grade"], "--no-grade gives none"),
    ],
)
def test_a_run_that_could_not_be_decided_is_refused_before_it_spends(cli, tmp_path, flags, cause):
    make_tasks(tmp_path)
    with ScriptedModel(needs_to_read) as model:
        done = cli(*run_args("--until-decided", *flags), env=model.env)
    assert done.returncode == 2 and cause in done.stderr and not model.exchanges
