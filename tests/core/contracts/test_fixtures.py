"""The fixtures, used as a plugin's author would."""

import subprocess
import sys

import pytest

from support import clean_env

pytestmark = pytest.mark.full

TESTS = """
import shlex
import pytest
from soma_bench import Environment, SandboxSpec, UsageError
from soma_bench.testing import TINY_AGENT, Shell, steps

pytest_plugins = ["soma_bench.testing.fixtures"]


def test_runs_are_graded_and_apart(scripted_model, soma_task, soma_run):
    task = soma_task("Light it.", {"lamp": "dark"}, "grep -q lit lamp")
    model = scripted_model(steps(Shell("echo lit > lamp")))
    (lit,) = soma_run([task], model, backend="command", command=shlex.join(TINY_AGENT)).results
    (dark,) = soma_run([task], backend="noop").results
    assert (lit.solved, dark.solved, lit.usage.calls) == (True, False, 2)


def test_the_testers_own_model_is_never_used(soma_task, soma_run):
    with pytest.raises(UsageError, match="needs a model"):
        soma_run([soma_task("Light it.", {}, "true")], backend="copilot")


def test_a_component_is_opened(soma_registry, soma_context):
    with soma_registry.sandboxes["local"].open(soma_context()) as sandboxes:
        sandbox = sandboxes.start(SandboxSpec(environment=Environment()))
        assert sandbox.run(["echo", "hello"]).stdout == b"hello\\n"
"""


def test_the_fixtures_work_in_a_project_of_their_own(tmp_path):
    (tmp_path / "test_mine.py").write_text(TESTS)
    own = {"LLM_MODEL": "m", "LLM_BASE_URL": "http://127.0.0.1:0/v1", "LLM_API_KEY": "key"}
    argv = [sys.executable, "-m", "pytest", "--basetemp=runs"]
    done = subprocess.run(argv, cwd=tmp_path, env=clean_env(own), capture_output=True, text=True)
    assert " 3 passed" in done.stdout, done.stdout
