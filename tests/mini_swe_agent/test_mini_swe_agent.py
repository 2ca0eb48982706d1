"""The example backend, installed beside the built wheels as a stranger would install it."""

import json
import select
import socket
import subprocess

import pytest

from soma_bench.testing import Edit, Read, ScriptedModel, Shell, steps
from support import ROOT, clean_env, rows
from support.backends import MARKING_MINER, assert_billed, lamp_task
from support.wheels import install, wheel

pytestmark = pytest.mark.full

EXAMPLE = ROOT / "examples/mini-swe-agent"


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    members = (wheel(f"soma-bench-{n}") for n in ("core", "miner", "task-dirs", "script", "docker"))
    return install(tmp_path_factory.mktemp("fresh") / "env", *members, EXAMPLE, "pytest").parent


@pytest.fixture
def fresh(programs, tmp_path):
    """Runs a program of the fresh environment, which must make no HTTPS request."""

    def run(program, *args, env=None):
        with socket.create_server(("127.0.0.1", 0)) as trap:
            proxy = f"http://127.0.0.1:{trap.getsockname()[1]}"
            own = {"HTTPS_PROXY": proxy, "https_proxy": proxy, "MSWEA_GLOBAL_CONFIG_DIR": tmp_path}
            done = subprocess.run(
                [programs / program, *map(str, args)],
                cwd=tmp_path,
                env=clean_env(own | (env or {})),
                stdout=subprocess.PIPE,
                text=True,
            )
            assert not select.select([trap], [], [], 0)[0]
        assert done.returncode == 0, done.stdout
        return done.stdout

    return run


def test_it_is_listed_with_its_option(fresh):
    assert "mini-swe-agent's loop" in fresh("soma-bench", "plugins")
    assert "--mini-command-timeout" in fresh(
        "soma-bench", "run", "--help-all", env={"COLUMNS": 200}
    )


@pytest.mark.docker
def test_it_resolves_a_task_with_a_miner_in_the_loop(fresh, tmp_path):
    (tmp_path / "marking.py").write_text(MARKING_MINER)
    submit = Shell("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")
    with ScriptedModel(steps(Read("lamp.py"), Edit("lamp.py", "- 2", "- 1"), submit)) as model:
        flags = ["--backend=mini-swe-agent", "--miner=marking.py", "--output-dir=out", "--json"]
        printed = fresh("soma-bench", "run", "--tasks", lamp_task(tmp_path), *flags, env=model.env)

    (row,) = rows(tmp_path / "out")
    assert json.loads(printed)
    assert row["status"] == "completed" and row["metadata"]["patch_evaluation"]["resolved"]
    assert row["metadata"]["compression"]["changed"] == 2
    last = model.exchanges[-1].body["messages"]
    assert [message["content"] for message in last if message["role"] == "tool"] == ["[[CMP]]"] * 2
    assert_billed(row, model.billed())


def test_it_passes_the_backend_suite(fresh, tmp_path):
    (tmp_path / "test_contract.py").write_bytes((EXAMPLE / "test_contract.py").read_bytes())
    assert " passed" in fresh("pytest", "--basetemp", tmp_path / "runs")
