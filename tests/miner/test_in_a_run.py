"""The sidecar behind the real proxy."""

import hashlib
import shlex
from pathlib import Path

import pytest

from soma_bench import NamedMiner, Plan, Registry, Settings, execute, hookimpl
from soma_bench.testing import TINY_AGENT, ScriptedModel, Shell, steps
from support import clean_env, rows
from support.core import make_tasks
from support.miner import miner_source

DIES_ONCE = miner_source(
    """
    if len(messages) == 2: os._exit(9)
    for m in messages[1::2]: m["content"] = "cut"
    """,
    "import os",
)


@pytest.fixture
def run(cli, tmp_path):
    (tmp_path / "task/repo").mkdir(parents=True)
    (tmp_path / "task/repo/file").touch()
    (tmp_path / "task/task.yaml").write_text("instruction: Look.\nchecks: [['true']]\n")

    def run(source, *flags):
        (tmp_path / "mine.py").write_text(source)
        agent = ("--backend=command", "--command", shlex.join(TINY_AGENT), "--sandbox=local")
        work = ("--tasks=task", "--miner=mine.py", "--output-dir=out", "--no-grade")
        with ScriptedModel(steps(Shell("echo one"), Shell("echo two"))) as model:
            return cli("run", *agent, *work, *flags, env=model.env), model.exchanges

    return run


def test_after_a_death_passthrough_goes_on_with_a_fresh_child(run, tmp_path, runtime):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in runtime.items()]
    _, exchanges = run(DIES_ONCE, "--on-miner-error=passthrough", *flags)
    assert [each.body["messages"][-1]["content"] for each in exchanges[1:]] == ["one\n", "cut"]
    (row,) = rows(tmp_path / "out")
    counts = row["metadata"]["compression"]
    assert (row["failure"], counts["calls"], counts["failed"], counts["changed"]) == (None, 3, 1, 1)
    log = Path(row["metadata"]["compression-service_log"]).read_text()
    assert log.count("[compression-service][compressor.exec]") == 3


def test_a_miner_that_does_not_load_stops_the_run_before_any_model_call(run):
    done, exchanges = run("x = 1\nimport nowhere")
    assert (done.returncode, exchanges) == (2, [])
    assert 'mine.py", line 2' in done.stderr


@pytest.mark.full
def test_a_run_goes_on_with_the_version_of_a_named_miner_that_it_began_with(tmp_path):
    make_tasks(tmp_path)
    old, new = (miner_source(f"for m in messages[1:]: m['content'] = '{v}'") for v in "ab")

    def run_with(source, earlier, folder, repetitions):
        """What the miner wrote, and whether the run spoke of an earlier version."""
        (tmp_path / "mine.py").write_text(source)

        class Plugin:
            @hookimpl
            def soma_bench_miners(self):
                return [NamedMiner("mine", tmp_path / "mine.py", "Mine.", earlier_versions=earlier)]

        registry = Registry.discover()
        registry.register(Plugin(), "mine")
        flags = {"backend": "command", "command": shlex.join(TINY_AGENT), "sandbox": "local"}
        flags |= {"tasks": tmp_path / "tasks", "miner": ["mine"], "grade": False}
        flags |= {"output_dir": tmp_path / folder, "repetitions": repetitions}
        notes = []
        plan = Plan.of(registry, Settings(flags, clean_env(model.env)))
        execute(registry, plan, notify=notes.append)
        return model.exchanges[-1].body["messages"][-1]["content"], "earlier version" in str(notes)

    earlier = [hashlib.sha256(old.encode()).hexdigest()]
    with ScriptedModel(steps(Shell("echo one"))) as model:
        assert run_with(old, [], "out", 1) == ("a", False)
        assert run_with(new, [], "out", 1) == ("b", False)  # an edit, and so a new arm
        assert run_with(new, earlier, "other", 1) == ("b", False)
        assert run_with(new, earlier, "out", 2) == ("a", True)
