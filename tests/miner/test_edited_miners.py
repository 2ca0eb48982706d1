"""An edited miner is a new arm beside its earlier version, on the baseline that was paid for."""

import shlex
from collections import Counter

import pytest

from soma_bench import Arm, FolderConflict, Plan, Settings, execute, layout, load_run
from soma_bench.testing import TINY_AGENT, ScriptedModel, Shell, steps
from support import clean_env
from support.core import SOLVE, make_tasks, run_args
from support.miner import miner_source, registry


def writing(text):
    return miner_source("for m in messages[1:]: m['content'] = TEXT", f"TEXT = {text!r}")


@pytest.mark.full
def test_each_version_is_paid_for_once_and_the_baseline_too(cli, tmp_path):
    make_tasks(tmp_path, 2)
    args = run_args("--baseline", "--miner", "mine.py", "--json")
    with ScriptedModel(SOLVE) as model:

        def run_version(text):
            (tmp_path / "mine.py").write_text(writing(text))
            before = len(model.exchanges)
            done = cli(*args, env=model.env)
            assert done.returncode == 0
            return done, model.exchanges[before:]

        _, of_both_arms = run_version("one")
        done, calls = run_version("two")
        assert len(calls) * 2 == len(of_both_arms)
        assert calls[-1].body["messages"][-1]["content"] == "two"
        assert run_version("one")[1] == run_version("two")[1] == []

    run = load_run(tmp_path / "out")
    *_, edited = run.setup.arms
    assert f"runs as the arm {edited}." in done.stderr
    assert Counter(each.arm for each in run.results) == {"baseline": 2, "mine": 2, edited: 2}
    card = done.json()["scorecard"]
    assert card["comparison_ready"] and edited in card["comparisons"]
    copies = [(run.folder / layout.miner_copy(arm)).read_text() for arm in ("mine", edited)]
    assert copies == [writing("one"), writing("two")]


@pytest.fixture
def plan(tmp_path, monkeypatch):
    """Plans for one folder, which holds a run of mine.py."""
    monkeypatch.chdir(tmp_path)
    flags = {"backend": "command", "command": shlex.join(TINY_AGENT), "sandbox": "local"}
    flags |= {"tasks": make_tasks(tmp_path), "miner": ["mine.py"], "output_dir": "out"}
    (tmp_path / "mine.py").write_text(writing("one"))
    with ScriptedModel(steps(Shell("echo hello"))) as model:

        def plan(arms=None, **more):
            return Plan.of(registry(), Settings(flags | more, clean_env(model.env)), arms=arms)

        execute(registry(), plan(), notify=print)
        (tmp_path / "mine.py").write_text(writing("two"))
        yield plan


def test_a_version_is_known_by_its_content_wherever_its_file_lies(plan, tmp_path):
    (edited,) = plan().arms
    (tmp_path / "elsewhere.py").write_text(writing("two"))
    assert plan(miner=["mine=elsewhere.py"]).arms[0].name == edited.name != "mine"
    assert plan(miner=["mine=out/miners/mine.py"]).arms[0].name == "mine"
    assert plan(output_dir="other").arms[0].name == "mine"

    with pytest.raises(FolderConflict, match="source has changed"):
        execute(registry(), plan(arms=[Arm("mine", "command", edited.miner)]))


def test_a_name_is_free_again_only_if_nothing_was_paid_for(plan, tmp_path):
    (tmp_path / "out" / layout.OUTPUT).write_text("")
    assert plan().arms[0].name != "mine"  # its agent has run, and only grading is left
    for attempt in (tmp_path / "out" / layout.ATTEMPTS).glob("*/*"):
        layout.AttemptFolder(attempt).checkpoint.unlink()
    assert plan().arms[0].name == "mine"
