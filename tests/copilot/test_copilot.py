"""The real Copilot CLI, with a scripted model."""

import json
import re
import subprocess
import uuid
from pathlib import Path

import psutil
import pytest
from unidiff import PatchSet

from soma_bench.testing import (
    Edit,
    Fault,
    Read,
    Say,
    ScriptedModel,
    Shell,
    Stall,
    by_prompt,
    steps,
    summarising,
)
from support import BASE_IMAGE, eventually, rows
from support.backends import (
    INSTRUCTION,
    MARKING_MINER,
    apply_gold,
    assert_billed,
    assert_miner_was_in_the_loop,
    lamp_task,
    standin_tasks,
)
from support.core import as_openrouter
from support.docker import build_image
from support.miner import assert_the_guides_example_works_on

FIX = steps(Read("lamp.py"), Edit("lamp.py", "- 2", "- 1"))


@pytest.fixture
def run(cli, tmp_path):
    def run(script, *args, sandbox="local", env=None, **task):
        where = ["--tasks", lamp_task(tmp_path, **task), "--output-dir", "out"]
        with ScriptedModel(script) as model:
            flags = ["--backend", "copilot", "--sandbox", sandbox, *where, *args]
            done = cli("run", *flags, env=model.env | (env or {}))
        return done, model

    return run


@pytest.fixture
def image():
    """Builds variants of the base image."""
    name = f"soma-test/copilot-{uuid.uuid4().hex[:8]}"

    def build(lines):
        build_image(name, "-", stdin=f"FROM {BASE_IMAGE}\n{lines}\n")
        return name

    yield build
    subprocess.run(["docker", "rmi", name], capture_output=True)


def last_tool_result(model):
    return model.exchanges[-1].body["messages"][-1]["content"]


@pytest.mark.standins
def test_it_resolves_stand_in_instances(cli, tmp_path, shared):
    source, tasks = standin_tasks(shared)
    titles = {task["instance_id"]: task["problem_statement"].splitlines()[0] for task in tasks}
    which_python = Shell("command -v python; swe-exec 'command -v python'")
    scripts = {
        titles[task["instance_id"]]: steps(
            Read(PatchSet(task["patch"])[0].path), Shell(apply_gold(task)), which_python
        )
        for task in tasks
    }
    chosen = [word for name in titles for word in ("--instance-id", name)]
    with ScriptedModel(by_prompt(scripts)) as model:
        flags = ["--tasks", source, *chosen, "--concurrency", 2, "--output-dir", "out"]
        done = cli("run", "--backend", "copilot", *flags, env=model.env)
    results = rows(tmp_path / "out")
    assert (done.returncode, len(results)) == (0, len(tasks))
    for row in results:
        assert row["metadata"]["patch_evaluation"]["resolved"] is True
        assert_billed(row, model.billed(titles[row["instance_id"]]))
    assert last_tool_result(model).count("envs/testbed/bin/python") == 2
    assert_the_guides_example_works_on(tmp_path / "out", tmp_path)


@pytest.mark.docker
def test_the_model_gets_the_miners_tool_results_and_the_same_prompt(run, tmp_path):
    (tmp_path / "mark.py").write_text(MARKING_MINER)
    _, model = run(FIX, "--miner", "mark.py", "--baseline", sandbox="docker")
    baseline, mined = sorted(rows(tmp_path / "out"), key=lambda row: row["arm"])
    plain, changed = assert_miner_was_in_the_loop(model, baseline, mined)
    assert changed[0] == plain[0]
    assert mined["metadata"]["session_id"] in changed[0]["content"]
    clock = re.compile("<current_datetime>.*?</current_datetime>")
    assert clock.sub("", changed[1]["content"]) == clock.sub("", plain[1]["content"])
    assert mined["metadata"]["patch_evaluation"]["resolved"] is True


def test_an_attempt_leaves_its_files_and_fields(run, tmp_path):
    long_prompt = f"/{INSTRUCTION} {'word ' * 30_000}the end"
    _, model = run(FIX, "--copilot-context-limit", 900_000, instruction=long_prompt)
    (row,) = rows(tmp_path / "out")
    fields = row["metadata"]
    assert (row["status"], fields["agent_steps"], fields["exit_code"]) == ("completed", 3, 0)
    assert fields["patch_evaluation"]["resolved"] is True
    assert fields["copilot_context_limit"] == 900_000
    assert_billed(row, model.billed())
    assert long_prompt in Path(fields["prompt_path"]).read_text()
    assert Path(fields["prompt_path"]).read_text().strip() in model.exchanges[0].text
    assert "--allow-all" in Path(fields["command_path"]).read_text()
    trajectory = Path(fields["trajectory_path"]).read_bytes()
    assert trajectory == Path(fields["stdout_log"]).read_bytes()
    assert json.loads(trajectory.splitlines()[-1])["type"] == "result"


@pytest.mark.docker
def test_it_works_as_another_user_in_an_image_without_certificates(run, tmp_path, image):
    name = image(
        "RUN rm -r /etc/ssl /usr/share/ca-certificates && install -d -o 12345 /work\n"
        "WORKDIR /work\nUSER 12345"
    )
    check = Shell("id -u; cd /; swe-exec 'ls; echo oops >&2; exit 7'; echo status $?")
    _, model = run(steps(Edit("lamp.py", "- 2", "- 1"), check), sandbox="docker", image=name)
    (row,) = rows(tmp_path / "out")
    assert row["metadata"]["patch_evaluation"]["resolved"] is True
    assert {"12345", "lamp.py", "oops", "7"} <= set(last_tool_result(model).split())


@pytest.mark.docker
def test_an_image_that_cannot_run_it_is_a_fault_of_the_set_up(run, tmp_path, image):
    done, _ = run(FIX, sandbox="docker", image=image("RUN rm /usr/lib/*/libstdc++.so.6"))
    (row,) = rows(tmp_path / "out")
    assert (done.returncode, row["failure"]["kind"]) == (1, "infrastructure")
    assert "Copilot needs" in row["failure"]["message"]


def test_an_unknown_argument_is_a_fault_of_the_set_up(run, tmp_path):
    run(FIX, env={"SOMA_COPILOT_ARGS": "--no-such-flag"})
    (row,) = rows(tmp_path / "out")
    assert row["failure"]["kind"] == "infrastructure"
    assert "--no-such-flag" in row["failure"]["message"]


@pytest.mark.full
def test_a_terminated_copilot_has_failed_although_it_exits_0(run, tmp_path):
    def terminate_it_mid_call(talk):
        if not talk.tool_results:
            return Shell("echo $PPID")
        copilot = psutil.Process(int(talk.tool_results[0].split()[0]))
        copilot.terminate()
        eventually(lambda: not copilot.is_running())
        return Say()  # a reply that never came would be the provider's fault

    run(terminate_it_mid_call)
    (row,) = rows(tmp_path / "out")
    assert (row["metadata"]["exit_code"], row["failure"]["kind"]) == (0, "agent")
    assert "interrupted" in row["failure"]["message"]


@pytest.mark.full
def test_a_refused_request_is_reported_in_the_providers_words(run, tmp_path):
    run(steps(Fault(400, "The prompt is too long.", code="context_length_exceeded")))
    (row,) = rows(tmp_path / "out")
    assert row["status"] == "runtime-error"
    assert "The prompt is too long." in row["error"]


@pytest.mark.full
def test_a_prompt_over_the_context_limit_says_so(run, tmp_path):
    _, model = run(FIX, "--copilot-context-limit", 20_000, instruction="many words " * 20_000)
    (row,) = rows(tmp_path / "out")
    assert not model.exchanges
    assert "--copilot-context-limit" in row["failure"]["message"]


@pytest.mark.full
def test_calls_that_summarise_the_history_are_metered(run, tmp_path):
    # It summarises beside its next turn, and drops a summary that its last reply overtakes.
    script = steps(*[Shell("seq 3500")] * 4, Shell("sleep 2"))
    _, model = run(summarising(script), "--context-window", 32_000)
    (row,) = rows(tmp_path / "out")
    summaries = sum(each.body.get("tool_choice") == "none" for each in model.exchanges)
    assert row["metadata"]["agent_summaries"] == summaries > 0
    assert_billed(row, model.billed())


@pytest.mark.full
def test_it_gets_the_models_window_and_claude_on_openrouter_its_cache_mark(cli, tmp_path):
    where = ["--tasks", lamp_task(tmp_path), "--output-dir", "out", "--sandbox", "local"]
    flags = ["--backend", "copilot", "--model", "anthropic/claude-haiku-4.5", *where]
    with ScriptedModel(FIX) as model:
        env = as_openrouter(model.env)
        assert cli("run", *flags, env=env).returncode == 0
        assert cli("run", *flags, "--miner", "identity", env=env).returncode == 0
    for row in rows(tmp_path / "out"):
        metadata = row["metadata"]
        assert (metadata["copilot_context_limit"], metadata["agent_summaries"]) == (200_000, 0)
    assert all("cache_control" in exchange.body for exchange in model.exchanges)


@pytest.mark.full
def test_a_budget_stop_keeps_the_work(run, tmp_path):
    run(steps(Edit("lamp.py", "- 2", "- 1"), Stall()), "--max-calls", 1)
    (row,) = rows(tmp_path / "out")
    assert row["failure"]["kind"] == "budget"
    assert row["metadata"]["patch_evaluation"]["resolved"] is True


@pytest.mark.full
def test_the_agent_variables_take_effect(run, tmp_path):
    env = {
        "SOMA_COPILOT_ARGS": "--allow-all --available-tools=bash --stream=on",
        "SOMA_COPILOT_OUTPUT_FORMAT": "text",
        "SOMA_COPILOT_AGENT_TIMEOUT_SECONDS": "900",
        "SOMA_COPILOT_SWE_EXEC_TIMEOUT_SECONDS": "1",
    }
    done, model = run(steps(Shell("swe-exec 'sleep 20'; echo status $?")), env=env)
    (row,) = rows(tmp_path / "out")
    assert (row["status"], row["metadata"]["trajectory_path"]) == ("completed", None)
    assert model.exchanges[0].body["stream"] is True
    assert [tool["function"]["name"] for tool in model.exchanges[0].body["tools"]] == ["bash"]
    assert "status 124" in last_tool_result(model)
    assert "Use --timeout" in done.stderr
    assert_billed(row, model.billed())


@pytest.mark.full
@pytest.mark.parametrize("api", ["responses", "anthropic"])
def test_it_speaks_the_other_apis(run, tmp_path, api):
    _, model = run(FIX, "--copilot-api", api)
    (row,) = rows(tmp_path / "out")
    assert {each.wire for each in model.exchanges} == {api}
    assert row["metadata"]["patch_evaluation"]["resolved"] is True
    assert_billed(row, model.billed())


@pytest.mark.full
def test_another_release_can_be_chosen(run, tmp_path):
    _, model = run(FIX, "--copilot-version", "1.0.82")
    (row,) = rows(tmp_path / "out")
    assert row["metadata"]["patch_evaluation"]["resolved"] is True
    assert "1.0.82" in model.exchanges[0].text


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--copilot-version", "latest"], "name one release"),
        (["--copilot-args", "--allow-all -p hello"], "replace the task"),
        (["--copilot-args", "--model=other"], "LLM_MODEL"),
        (["--copilot-args", "'open"], "cannot be split"),
    ],
)
def test_bad_settings_are_refused_before_anything_runs(run, args, message):
    done, _ = run(FIX, *args)
    assert done.returncode == 2
    assert message in done.stderr
