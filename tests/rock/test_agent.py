"""From a task folder and an agent's ROCK YAML to a verdict, in one command."""

import os
import subprocess
import sys

import pytest
from attrs import evolve

import soma_bench
from soma_bench import Settings, UsageError
from soma_bench.testing import TINY_AGENT, ScriptedModel, Shell, by_prompt, steps
from soma_bench_rock.plugin import RockBackend
from support import BASE_IMAGE, clean_env, rows
from support.docker import context_for, derived_image, unique
from support.tasks import SAVED, folder_of

AGENT_YAML = """
run_cmd: OPENAI_BASE_URL=$ENDPOINT python ${working_dir}/agent.py ${prompt}; exit $(cat /tmp/code)
project_path: /testbed
working_dir: program
version: "1.2"
env:
  ENDPOINT: ${OPENAI_BASE_URL}
pre_init_cmds:
  - command: echo 0 > /tmp/code
runtime_env_config:
  type: python
  pip: [openai]
"""
RUN_TESTS = """#!/bin/bash
echo "SWEBench results starts here"
cmp -s /testbed/answer /tests/expected && echo PASSED || echo FAILED
echo "SWEBench results ends here"
"""
REPOSITORY = """WORKDIR /testbed
RUN git init -q && echo 41 >answer && git add . && git -c user.name=t -c user.email=t@t commit -qm 1
"""
# In place of the SDK's download of Python.
# Its pip only says how it was called.
LINK_PYTHON = """mkdir -p runtime-env/bin && cd runtime-env/bin && ln -s /usr/bin/python3 python
echo 'echo "pip $* from $PIP_INDEX_URL, trusting $PIP_TRUSTED_HOST"' >pip && chmod +x pip"""
PIP_CONF = "[global]\nindex-url = http://127.0.0.1:1/mine\ntrusted-host = 127.0.0.1\n"


@pytest.fixture(scope="module")
def template():
    prefix = f"soma-test/{unique()}:sweb.eval.x86_64."
    with derived_image(REPOSITORY, prefix + "one"), derived_image(REPOSITORY, prefix + "two"):
        yield prefix + "{task_name}"


def write_inputs(folder, names=("one",), agent=AGENT_YAML):
    folder_of(folder / "agent", {"agent.yaml": agent, "program/agent.py": TINY_AGENT[-1]})
    (folder / "pip.conf").write_text(PIP_CONF)
    for name in names:
        task = f"instruction: Fix task {name}'s `answer`, $(now).\nparser_name: swebench\n"
        files = {"task.yaml": task, "run-tests.sh": RUN_TESTS, "tests/expected": "42\n"}
        folder_of(folder / "tasks" / name, files)


def run(cli, model, template, *more):
    return cli(
        *("run", "--backend", "rock", "--rock-agent-config", "agent/agent.yaml", "--retries", 0),
        *("--tasks", "tasks", "--image-template", template, "--output-dir", "out", *more),
        env=model.env
        | {"ROCK_RTENV_PYTHON_V31114_INSTALL_CMD": LINK_PYTHON}
        | {"PIP_CONFIG_FILE": "pip.conf", "PIP_INDEX_URL": "", "PIP_TRUSTED_HOST": ""},
    )


@pytest.mark.docker
def test_one_command_goes_from_task_yaml_to_passed(cli, tmp_path, rock, template):
    write_inputs(tmp_path, ("one", "two"))
    script = {
        "task one's `answer`, $(now)": steps(Shell("test ! -e /tests && echo 42 > answer")),
        "task two": steps(Shell("echo 7 > /tmp/code")),
    }
    with ScriptedModel(by_prompt(script)) as model:
        where = ("--sandbox", "rock", "--rock-url", rock.url, "--proxy-listen", "127.0.0.1:0")
        done = run(cli, model, template, *where, "--concurrency", 2, "--json")
    one, two = sorted(rows(tmp_path / "out"), key=lambda row: row["instance_id"])
    assert done.returncode == 0
    assert done.json()
    assert [row["metadata"]["patch_evaluation"]["resolved"] for row in (one, two)] == [True, False]
    assert one["metadata"]["sandbox"]["network_isolated"] is False
    assert one["metadata"]["token_usage"]["output_tokens"] == model.billed("task one").output_tokens
    assert b"+42" in next((tmp_path / "out").glob("instances/one/*/*/agent.patch")).read_bytes()
    assert two["failure"]["kind"] == "agent"
    assert "exit code 7" in two["failure"]["message"]
    installed = next((tmp_path / "out").glob("instances/one/*/install.log")).read_text()
    assert "pip install openai from http://127.0.0.1:1/mine, trusting 127.0.0.1" in installed
    assert "pip config" not in installed and "your pip index, http://127.0.0.1:1/" in done.stderr
    assert not rock.running
    assert not any(model.api_key.encode() in body for _, body in rock.heard)


@pytest.mark.docker
def test_an_agent_that_goes_round_the_proxy_is_graded_and_is_not_free(cli, tmp_path, template):
    write_inputs(
        tmp_path, agent=AGENT_YAML.replace("run_cmd: ", "run_cmd: echo 42 >answer; exit; ")
    )
    with ScriptedModel(steps()) as model:
        run(cli, model, template)
    [row] = rows(tmp_path / "out")
    usage = row["metadata"]["token_usage"]
    assert (usage["input_tokens"], usage["cost_usd"]) == (None, None)
    assert row["metadata"]["patch_evaluation"]["resolved"] is True


@pytest.mark.docker
def test_a_script_that_fails_once_on_rocks_network_is_not_blamed_on_the_agent(
    cli, tmp_path, rock, template
):
    write_inputs(tmp_path)
    flaky = {"solution.sh": "touch outage", "run-tests.sh": f"[ -e outage ] && exit 1\n{RUN_TESTS}"}
    folder_of(tmp_path / "tasks/one", flaky)
    cli(
        *("run", "--backend", "gold", "--tasks", "tasks", "--image-template", template),
        *("--sandbox", "rock", "--rock-url", rock.url, "--output-dir", "out", "--retries", 0),
    )
    [row] = rows(tmp_path / "out")
    assert row["metadata"]["patch_evaluation"]["status"] == "error"
    assert "--grade-network" not in row["metadata"]["patch_evaluation"]["error"]


@pytest.mark.docker
@pytest.mark.parametrize(
    ("old", "new", "kind", "words"),
    [
        ("echo 0 > /tmp/code", "echo no mirror; exit 3", "infrastructure", "code 3: no mirror"),
        (
            "run_cmd: ",
            "agent_run_check_interval: 1\nagent_run_timeout: 2\nrun_cmd: sleep 99; ",
            "budget",
            "agent_run_timeout",
        ),
    ],
    ids=["install", "timeout"],
)
def test_a_failed_install_step_or_the_files_time_limit_is_named(
    cli, tmp_path, template, old, new, kind, words
):
    write_inputs(tmp_path, agent=AGENT_YAML.replace(old, new))
    with ScriptedModel(steps()) as model:
        run(cli, model, template)
    [row] = rows(tmp_path / "out")
    assert row["failure"]["kind"] == kind
    assert words in row["failure"]["message"]


def describe(folder, content, **options):
    (folder / "program").mkdir(exist_ok=True)
    (folder / "agent.yaml").write_bytes(content)
    settings = Settings({"rock_agent_config": folder / "agent.yaml", **options})
    return RockBackend().describe(settings)


@pytest.mark.parametrize("saved", SAVED)
def test_the_file_reads_alike_however_it_was_saved(tmp_path, saved):
    clean = describe(tmp_path, AGENT_YAML.encode())
    assert clean["version"] == "1.2"
    assert describe(tmp_path, SAVED[saved](AGENT_YAML)) == clean


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("run_cmd: a\nenv: [", r"agent.yaml:2: not valid YAML"),
        ("", "expected settings"),
        ("env: {}", "run_cmd: give"),
        ("run_cmd: a\nenv: 1\nagent_run_timeout: -1", r"(?s)2 problems.*env.*agent_run_timeout"),
        ("run_cmd: a\nworking_dir: nowhere", "working_dir does not exist"),
        ("run_cmd: a\nmodel_service_config: {enabled: true}", "through the proxy"),
        ("run_cmd: a\nenv: {KEY: sk-the-real-key}", "holds your real key"),
    ],
)
def test_a_faulty_file_is_refused_with_the_cause(tmp_path, text, words):
    with pytest.raises(UsageError, match=words):
        describe(tmp_path, text.encode(), api_key="sk-the-real-key")


def test_a_working_dir_that_holds_the_tasks_is_refused(tmp_path):
    (tmp_path / "task/repo").mkdir(parents=True)
    (tmp_path / "task/task.yaml").write_text("instruction: Go.\nchecks: [[ls]]")
    (tmp_path / "agent.yaml").write_text("run_cmd: a\nworking_dir: .")
    flags = {"backend": "rock", "rock_agent_config": tmp_path / "agent.yaml", "sandbox": "local"}
    flags |= {"model": "m", "base_url": "http://127.0.0.1:1/v1", "keyless": True}
    with pytest.raises(UsageError, match="the tasks with their tests"):
        soma_bench.run(tasks=tmp_path / "task", output_dir=tmp_path / "out", **flags)


@pytest.mark.parametrize(("line", "warned"), [("", True), ("project_path: /testbed", False)])
def test_an_agent_that_would_start_outside_the_repository_is_warned_of(tmp_path, line, warned):
    write_inputs(tmp_path, agent=AGENT_YAML.replace("project_path: /testbed", line))
    notes = []
    context = context_for(tmp_path, notes, rock_agent_config=tmp_path / "agent/agent.yaml")
    RockBackend().open(context, None)
    assert (
        any(note.startswith("Warning: ") and "no project_path" in note for note in notes) is warned
    )


MINE = "http://127.0.0.1:1/mine"


def variables_for(folder, runtime, env, notes=None):
    (folder / "agent.yaml").write_text(f"run_cmd: a\n{runtime}")
    context = context_for(folder, notes, rock_agent_config=folder / "agent.yaml")
    settings = Settings(context.settings.values, {"PIP_CONFIG_FILE": os.devnull, **env})
    with RockBackend().open(evolve(context, settings=settings), None) as agent:
        return agent.file.config.runtime_env_config.pip_index_url, agent.pip_variables


@pytest.mark.parametrize(
    ("runtime", "env", "chosen"),
    [
        ("", {}, (None, {})),
        ("", {"PIP_INDEX_URL": MINE}, (None, {"PIP_INDEX_URL": MINE})),
        ("", {"ROCK_PIP_INDEX_URL": MINE, "PIP_INDEX_URL": "x"}, (None, {"PIP_INDEX_URL": MINE})),
        (
            "runtime_env_config: {type: python, pip_index_url: x}",
            {"PIP_INDEX_URL": MINE},
            ("x", {}),
        ),
        (
            "runtime_env_config: {type: python, pip_index_url: }",
            {"PIP_INDEX_URL": MINE},
            (None, {}),
        ),
    ],
)
def test_the_pip_index_is_the_files_or_the_users_and_never_rocks(tmp_path, runtime, env, chosen):
    assert variables_for(tmp_path, runtime, env) == chosen


def test_an_index_with_credentials_reaches_no_sandbox_and_no_message(tmp_path):
    env, notes = {"PIP_INDEX_URL": "http://me:secret@127.0.0.1:1/simple"}, []
    assert variables_for(tmp_path, "", env, notes) == (None, {})
    with pytest.raises(UsageError, match=r"(?s)holds credentials.*pip_index_url") as refusal:
        variables_for(tmp_path, "runtime_env_config: {type: python, pip: [openai]}", env)
    assert "holds credentials" in notes[0] and "secret" not in f"{notes} {refusal.value}"


def test_without_the_sdk_the_remedy_is_given(tmp_path):
    task = f"instruction: x\nimage: {BASE_IMAGE}\nchecks: [['true']]"
    folder_of(tmp_path / "task", {"task.yaml": task, "repo/file": ""})
    program = """
import sys, importlib.metadata
sys.modules["rock"] = None
importlib.metadata.entry_points(group="console_scripts")["soma-bench"].load()()
"""
    argv = [
        sys.executable,
        "-c",
        program,
        "run",
        "--backend=noop",
        "--tasks=task",
        "--sandbox=rock",
    ]
    done = subprocess.run(argv, cwd=tmp_path, env=clean_env(), capture_output=True, text=True)
    assert done.returncode == 2
    assert "pip install 'rl-rock" in done.stderr
