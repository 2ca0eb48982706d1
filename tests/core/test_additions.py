"""`--agent-mount` and `--agent-env`, which the runner applies for every backend."""

import json
import os
from pathlib import Path

import pytest

import soma_bench
from soma_bench import FolderConflict, UsageError
from support import clean_env
from support.backends import SANDBOXES

KEY = "sk-test-0123456789"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a shell line on a task whose check fails if it has the agent's program or variable."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("os.environ", clean_env({"LLM_API_KEY": KEY, "MINE": "my own"}))
    monkeypatch.setitem(os.environ, "SOMA_BENCH_DATA_DIR", str(tmp_path / "home/data"))
    (tmp_path / "task/repo").mkdir(parents=True)
    (tmp_path / "task/repo/README").write_text("A task.")
    (tmp_path / "task/tests").mkdir()
    (tmp_path / "task/tests/answer").write_text("42")
    check = ["sh", "-c", '[ -z "$WORDS" ] && ! command -v greet']
    (tmp_path / "task/task.yaml").write_text(json.dumps({"instruction": "Go.", "checks": [check]}))
    (tmp_path / "my words").mkdir()
    (tmp_path / "my words/hello").write_text("hello\n")
    (tmp_path / "my greeter").write_text('#!/bin/sh\ncat $WORDS/hello; echo "$MINE"\n')
    (tmp_path / "my greeter").chmod(0o755)

    def run(**flags):
        usual = {"backend": "command", "command": "true", "sandbox": "local"}
        return soma_bench.run(tasks="task", output_dir="out", **usual | flags)

    return run


GREETER = {
    "agent_mount": ["my greeter:/opt/mine/bin/greet", "my words:/words"],
    "agent_env": ["WORDS=/words", "MINE"],
}


@pytest.mark.parametrize("sandbox", SANDBOXES)
def test_the_agent_gets_programs_files_and_variables_and_the_tests_do_not(run, sandbox):
    (result,) = run(command="sh -c greet", sandbox=sandbox, **GREETER).results
    assert Path("out", result.attempt_dir, "stdout.log").read_text() == "hello\nmy own\n"
    assert result.solved
    assert "my own" not in Path("out/run.json").read_text()


def test_a_change_in_what_is_added_refuses_a_resume(run):
    run(**GREETER)
    assert len(run(**GREETER).results) == 1
    with pytest.raises(FolderConflict, match="--agent-env MINE"):
        run(**GREETER | {"agent_env": ["WORDS=/words", "MINE=other"]})
    with pytest.raises(FolderConflict, match="--agent-mount /words"):
        run()
    Path("my words/hello").write_text("goodbye\n")
    with pytest.raises(FolderConflict, match="--agent-mount /words"):
        run(**GREETER)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"agent_mount": ["."]}, "the tasks with their tests"),
        ({"agent_mount": ["task/tests/answer:/answer"]}, "hidden tests"),
        ({"command_mount": ["task"]}, "the tasks with their tests"),
        ({"agent_mount": ["out:/earlier"]}, "the run's own results"),
        ({"agent_mount": ["home"]}, "the data folder"),
        ({"agent_mount": ["keys"]}, "holds your real key"),
        ({"agent_mount": ["my words:/a", "my greeter:/a"]}, "two mounts at /a"),
        ({"agent_mount": ["odd:/bin/odd"]}, "odd needs no-such-shell"),
        ({"agent_env": ["LLM_API_KEY"]}, "your real key"),
        ({"agent_env": ["PATH=/opt"]}, "folder called bin"),
        ({"agent_settings": '{"hooks": {}}'}, "would have no effect"),
        ({"mcp_servers": '{"notes": {"comand": "x"}}'}, "'notes' needs `command`"),
        ({"mcp_servers": '{"notes": {"command": "x", "args": [80]}}'}, "not in quotes"),
        ({"mcp_servers": '{"notes": {"command": "x", "env": {"A": 1}}}'}, "not in quotes"),
    ],
)
def test_what_would_leak_or_do_nothing_is_refused_before_any_attempt(run, flags, message):
    Path("out").mkdir()
    Path("home/data").mkdir(parents=True)
    Path("keys").mkdir()
    Path("keys/settings.toml").write_text(f'key = "{KEY}"')
    Path("odd").write_text("#!/usr/bin/env no-such-shell\n")
    Path("odd").chmod(0o755)
    with pytest.raises(UsageError, match=message):
        run(**flags)
    assert not Path("out/attempts").exists()
