"""The sidecar behind the real proxy."""

import shlex
from pathlib import Path

import pytest

from soma_bench.testing import TINY_AGENT, ScriptedModel, Shell, steps
from support import rows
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
