import json
import shlex
from pathlib import Path

import pytest

from soma_bench.testing import TINY_AGENT, Edit, Read, ScriptedModel, steps
from support import rows
from support.backends import (
    INSTRUCTION,
    MARKING_MINER,
    SANDBOXES,
    assert_billed,
    assert_miner_was_in_the_loop,
    lamp_task,
)

FIX = steps(Read("lamp.py"), Edit("lamp.py", "- 2", "- 1"))
TELL = """
import json, os, sys
prompt = open(os.environ["SOMA_PROMPT_FILE"], newline="").read()
print(json.dumps({"args": sys.argv[1:], "prompt": prompt, "env": dict(os.environ)}))
"""


@pytest.fixture
def run(cli, tmp_path):
    def run(command, *args, sandbox="local", instruction=INSTRUCTION, env=None):
        task = lamp_task(tmp_path, instruction)
        where = ["--tasks", task, "--sandbox", sandbox, "--output-dir", "out"]
        return cli("run", "--backend", "command", "--command", command, *where, *args, env=env)

    return run


def told(tmp_path):
    return json.loads((tmp_path / "out/instances/lamp/command/stdout.log").read_text())


@pytest.mark.docker
def test_the_model_gets_the_miners_tool_results(run, tmp_path):
    (tmp_path / "mark.py").write_text(MARKING_MINER)
    with ScriptedModel(FIX) as model:
        arms = ["--miner", "mark.py", "--baseline"]
        done = run(shlex.join(TINY_AGENT), *arms, sandbox="docker", env=model.env)
    assert done.returncode == 0
    baseline, mined = sorted(rows(tmp_path / "out"), key=lambda row: row["arm"])
    plain, changed = assert_miner_was_in_the_loop(model, baseline, mined)
    assert changed[:2] == plain[:2]
    assert mined["metadata"]["patch_evaluation"]["resolved"] is True


def test_tokens_are_those_billed(run, tmp_path):
    with ScriptedModel(FIX) as model:
        run(shlex.join(TINY_AGENT), env=model.env)
    assert_billed(rows(tmp_path / "out")[0], model.billed())


@pytest.mark.parametrize("sandbox", SANDBOXES)
def test_an_agent_gets_its_files_its_variables_and_the_prompt_as_text(run, tmp_path, sandbox):
    (tmp_path / "my agent").mkdir()
    (tmp_path / "my agent/tell.py").write_text(TELL)
    prompt = "--fix $(touch x) `y` 'é' \"*\"\nsecond line"
    variables = ["--command-env", "LIB=/agent/lib", "--command-env", "MINE"]
    with ScriptedModel(FIX) as model:
        done = run(
            "python3 /agent/tell.py '$HOME'",
            *["--command-mount", "my agent:/agent", *variables],
            sandbox=sandbox,
            instruction=prompt,
            env=model.env | {"MINE": "kept private"},
        )
    seen = told(tmp_path)
    assert done.returncode == 0
    assert seen["args"] == ["$HOME", seen["prompt"]]
    assert prompt in seen["prompt"]
    assert seen["env"]["MINE"] == "kept private"
    assert seen["env"]["LIB"].endswith("agent/lib")
    assert seen["env"]["OPENAI_BASE_URL"] == seen["env"]["ANTHROPIC_BASE_URL"] + "/v1"
    assert model.api_key not in json.dumps(seen)
    assert "kept private" not in (tmp_path / "out/run.json").read_text()


@pytest.mark.docker
def test_a_mount_keeps_its_own_path_and_is_read_only(run, tmp_path):
    script = tmp_path / "agent.sh"
    script.write_text(text := 'echo changed >> "$0" || echo refused\n')
    run(f"sh {script}", "--command-mount", "agent.sh", sandbox="docker")
    assert Path(tmp_path, "out/instances/lamp/command/stdout.log").read_text() == "refused\n"
    assert script.read_text() == text


def test_a_prompt_too_long_for_an_argument_arrives_whole_in_the_file(run, tmp_path):
    prompt = "é" * 70_000
    run(shlex.join(["python3", "-c", TELL]), instruction=prompt)
    seen, (row,) = told(tmp_path), rows(tmp_path / "out")
    assert prompt in seen["prompt"]
    assert seen["env"]["SOMA_PROMPT_FILE"] in seen["args"][0]
    assert row["failure"] is None
    assert "too much for an argument" in json.dumps(row)


@pytest.mark.parametrize("sandbox", SANDBOXES)
def test_a_missing_program_is_a_fault_of_the_set_up(run, tmp_path, sandbox):
    done = run("./my-agent --go", sandbox=sandbox)
    (row,) = rows(tmp_path / "out")
    assert done.returncode == 1
    assert row["failure"]["kind"] == "infrastructure"
    assert "--command-mount" in row["failure"]["message"]
    assert "resolved" not in row["metadata"]["patch_evaluation"]


def test_a_failing_agent_is_graded_all_the_same(run, tmp_path):
    run("sh -c 'echo \"dim = lambda level: level - 1\" > lamp.py; echo gave up >&2; exit 3'")
    (row,) = rows(tmp_path / "out")
    assert (row["failure"]["kind"], row["metadata"]["exit_code"]) == ("agent", 3)
    assert "gave up" in row["failure"]["message"]
    assert row["metadata"]["patch_evaluation"]["resolved"] is True


def test_an_edited_agent_does_not_resume_the_run(cli, run, tmp_path):
    (script := tmp_path / "agent.sh").write_text("true")
    first = run(f"sh {script}", "--command-mount", script)
    script.write_text("false")
    again = cli(*first.args[1:])
    assert (first.returncode, again.returncode) == (0, 2)


@pytest.mark.parametrize(
    ("command", "args", "message"),
    [
        (" ", [], "needs --command"),
        ("echo 'open", [], "No closing quotation"),
        ("true", ["--command-mount", "absent"], "no file or folder 'absent'"),
        ("true", ["--command-mount", "lamp:relative"], "absolute path"),
        ("true", ["--command-mount", "."], "your settings and keys"),
        ("true", ["--command-env", "UNSET_NAME"], "no such variable"),
        ("true", ["--command-env", "LLM_API_KEY"], "your real key"),
        ("true", ["--command-env", "AUTH=Bearer sk-test-0123456789"], "your real key"),
        ("true", ["--command-env", "OPENROUTER_API_KEY"], "your real key"),
        ("true --key=sk-test-0123456789", [], "your real key"),
        ("true", ["--command-env", "OPENAI_BASE_URL=x"], "point at the proxy"),
        ("true", ["--command-env", "a b=c"], "not a name"),
    ],
)
def test_bad_settings_are_refused_before_anything_runs(run, tmp_path, command, args, message):
    keys = "LLM_API_KEY=sk-test-0123456789\nOPENROUTER_API_KEY=sk-or-0123456789\n"
    (tmp_path / ".env").write_text(keys)
    done = run(command, *args)
    assert "0123456789" not in done.stderr
    assert done.returncode == 2
    assert message in done.stderr
    assert not (tmp_path / "out/output.jsonl").exists()
