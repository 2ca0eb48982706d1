"""The sidecar behind the real proxy."""

import hashlib
import shlex
from pathlib import Path

import pytest

from soma_bench import FolderConflict, NamedMiner, Plan, Registry, Settings, execute, hookimpl
from soma_bench.testing import TINY_AGENT, ScriptedModel, Shell, steps
from support import clean_env, rows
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
def test_a_run_goes_on_with_the_version_of_a_named_miner_that_it_began_with(run, tmp_path):
    old, new = (miner_source(f"messages[1:] and messages[1].update(content='{v}')") for v in "ab")
    run(old)
    (tmp_path / "mine.py").write_text(new)

    def resume(earlier_versions, folder="out"):
        named = NamedMiner("mine", tmp_path / "mine.py", "", earlier_versions=earlier_versions)

        class Plugin:
            @hookimpl
            def soma_bench_miners(self):
                return [named]

        registry = Registry.discover()
        registry.register(Plugin(), "mine")
        agent = {"backend": "command", "command": shlex.join(TINY_AGENT), "sandbox": "local"}
        work = {"tasks": tmp_path / "task", "miner": ["mine"], "grade": False, "repetitions": 2}
        notes = []
        with ScriptedModel(steps(Shell("echo one"))) as model:
            flags = agent | work | {"output_dir": tmp_path / folder}
            plan = Plan.of(registry, Settings(flags, clean_env(model.env)))
            execute(registry, plan, notify=notes.append)
        return model.exchanges[-1].body["messages"][-1]["content"], "earlier version" in str(notes)

    with pytest.raises(FolderConflict, match="source has changed"):
        resume([])
    digest = hashlib.sha256(old.encode()).hexdigest()
    assert resume([digest]) == ("a", True)
    assert len(rows(tmp_path / "out")) == 2
    assert resume([digest], "other") == ("b", False)
