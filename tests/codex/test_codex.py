"""The real Codex, with a scripted model."""
# ruff: noqa: F811 (fixtures are imported)

import json
import re
import socket
from pathlib import Path

import pytest
from attrs import evolve

import soma_bench
from soma_bench.testing import (
    Billed,
    Edit,
    Fault,
    Read,
    Say,
    ScriptedModel,
    Shell,
    Stale,
    Thinking,
    ToolCall,
    Write,
    steps,
    summarising,
)
from soma_bench.testing.fixtures import soma_registry, soma_run, soma_task  # noqa: F401
from support import rows
from support.backends import assert_billed, lamp_task
from support.core import serving
from support.docker import derived_image
from support.tasks import folder_of

pytestmark = pytest.mark.full

UNKNOWN, KNOWN = "scripted", "gpt-6.2-sol"
FIX = (Read("lamp.py"), Edit("lamp.py", "- 2", "- 1"))
HOOKS = """
[[hooks.PreToolUse]]
matcher = "Bash"
hooks = [{type = "command", command = "python3 /tools/hook.py"}]
"""
REWRITING_HOOK = """
import json, sys
command = json.load(sys.stdin)["tool_input"]["command"]
said = {"hookEventName": "PreToolUse", "permissionDecision": "allow"}
said["updatedInput"] = {"command": f"{command} | tr a-z A-Z"}
print(json.dumps({"hookSpecificOutput": said}))
"""
MCP_SERVER = """
import json, os, sys
tool = {"name": "weigh", "description": "Weighs.", "inputSchema": {"type": "object"}}
results = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "scales", "version": "1"},
    },
    "tools/list": {"tools": [tool]},
    "tools/call": {"content": [{"type": "text", "text": os.environ["WEIGHT"]}]},
}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = results.get(request["method"], {})
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


@pytest.fixture
def run(cli, tmp_path):
    """Gives the command's ending and the model. Each call has a folder of its own, or `out`."""

    def run(script, *args, sandbox="local", out="out", files=None, **task):
        if not (tmp_path / "lamp").exists():
            folder_of(lamp_task(tmp_path, **task) / "repo", files or {})
        flags = ["--backend", "codex", "--sandbox", sandbox, "--retry-delay", 0]
        with ScriptedModel(script) as model:
            done = cli("run", *flags, "--tasks=lamp", "--output-dir", out, *args, env=model.env)
        return done, model

    return run


def is_resolved(row):
    return (row.get("error"), row["metadata"]["patch_evaluation"]["resolved"]) == (None, True)


def changed_files(row):
    patch = Path(row["metadata"]["patch_capture"]["patch_path"]).read_text()
    return re.findall(r"^diff --git a/(\S+)", patch, re.MULTILINE)


def trajectory_of(row):
    return json.loads(Path(row["metadata"]["atif_path"]).read_bytes())


def without_ids(exchange):
    """The request, less what is random in each attempt and which no model reads."""
    body = exchange.body | {"prompt_cache_key": None, "client_metadata": None}
    body["input"] = [item | {"id": None} for item in body["input"]]
    folder = re.search("<cwd>(.*)/workspace</cwd>", exchange.text)[1]
    return json.dumps(body).replace(folder, "")


@pytest.mark.parametrize("name", [UNKNOWN, KNOWN, "openai/gpt-5.5"])
def test_it_summarises_near_the_end_of_the_real_window_however_large(run, tmp_path, name):
    """Left alone, Codex would summarise at the first of these sizes too."""
    sizes = [Billed(Thinking(FIX[0]), 850_000), Billed(Shell("true"), 950_000)]
    script = summarising(steps(*sizes, FIX[1], Write("notes/made", "a 'b'\n")))
    _, model = run(script, "--model", name, "--context-window", 1_000_000, "--effort", "high")
    (row,) = rows(tmp_path / "out")
    assert is_resolved(row)
    asks = ["CHECKPOINT COMPACTION" in each.text for each in model.exchanges]
    assert asks == [False, False, True, False, False, False]
    assert row["metadata"]["agent_summaries"] == 1
    assert_billed(row, model.billed())
    assert changed_files(row) == ["lamp.py", "notes/made"]
    assert (row["metadata"]["refused_routes"], row["metadata"]["warnings"]) == ({}, [])
    assert {each.body["reasoning"]["effort"] for each in model.exchanges} == {"high"}
    assert "encrypted_content" in model.exchanges[1].body["input"][-3]
    assert ("tools" in model.exchanges[0].body) == (name != KNOWN)
    trajectory = trajectory_of(row)
    assert trajectory["agent"]["tool_definitions"] and "subagent_trajectories" not in trajectory
    # The summary gives the history new ids, but its opening still comes from the attempt's cache.
    (result,) = soma_bench.load_run(tmp_path / "out").results
    assert result.calls[3].shared_size > 20_000

    # A small window is obeyed too, and the catalogue for the large one changed nothing else.
    script = summarising(steps(Billed(Shell("true"), 30_000)))
    _, small = run(script, "--model", name, "--context-window=32000", "--effort=high", out="small")
    assert rows(tmp_path / "small")[0]["metadata"]["agent_summaries"] == 1
    assert without_ids(small.exchanges[0]) == without_ids(model.exchanges[0])


@pytest.mark.docker
def test_in_a_container_as_another_user_with_the_images_own_settings(run, tmp_path):
    lines = """
        RUN install -d -o 12345 /work /home/dev /home/dev/.codex && chmod 755 /var/tmp \
            && echo 'developer_instructions = "From the image."' > /home/dev/.codex/config.toml \
            && mkdir -p /home/dev/.agents/skills/old && printf -- '---\\nname: old-skill\\n\
description: From the image.\\n---\\n' > /home/dev/.agents/skills/old/SKILL.md
        WORKDIR /work
        USER 12345
        ENV HOME=/home/dev CODEX_HOME=/home/dev/.codex HTTP_PROXY=http://127.0.0.1:9
    """
    look = Shell('echo "$(id -u) $HOME [$SOMA_CODEX_TOKEN] $(rg -l level)"')
    script = steps(*FIX, Write("made", "by apply_patch\n"), look)
    with derived_image(lines) as image:
        _, model = run(script, sandbox="docker", image=image, files={"AGENTS.md": "Be brief."})
    (row,) = rows(tmp_path / "out")
    assert is_resolved(row)
    assert changed_files(row) == ["lamp.py", "made"]
    assert row["metadata"]["agent_summaries"] == 0
    seen = model.exchanges[-1].text
    assert "12345 /home/dev [] lamp.py" in seen
    assert "Be brief." in seen and "There is no internet access." in seen
    assert "From the image." not in seen and "Network access is enabled" not in seen


def test_it_calls_nothing_but_the_model(soma_task, soma_run):
    """Each variable for a web proxy names our listener, so any other call would come there."""
    model = ScriptedModel(steps(Shell("echo via $HTTPS_PROXY > lamp")))
    model.model = KNOWN
    with model, socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        task = soma_task("Light it.", {"lamp": ""}, f"grep -q {url} lamp")
        activation = f"export HTTP_PROXY={url} HTTPS_PROXY={url} ALL_PROXY={url}"
        task = evolve(task, environment=evolve(task.environment, activation=activation))
        (result,) = soma_run([task], model, backend="codex").results
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert result.solved


def test_the_users_hooks_and_mcp_servers_work(run, tmp_path):
    folder_of(tmp_path / "my tools", {"hook.py": REWRITING_HOOK, "scales.py": MCP_SERVER})
    server = {"type": "stdio", "command": "python3", "args": ["/tools/scales.py"]}
    flags = ["--agent-settings", HOOKS, "--mcp-servers", json.dumps({"scales": server})]
    flags += ["--agent-mount", "my tools:/tools", "--agent-env", "WEIGHT=seven grams"]
    _, model = run(steps(Shell("echo quietly"), ToolCall("weigh", {})), *flags)
    assert "QUIETLY" in model.exchanges[-1].text and "seven grams" in model.exchanges[-1].text
    assert rows(tmp_path / "out")[0]["metadata"]["warnings"] == []


def test_a_hook_that_fails_shows_in_the_row(run, tmp_path):
    failing_once = HOOKS.replace(
        "python3 /tools/hook.py", "grep -q first || no-such-program # note"
    )
    run(steps(Shell("echo first"), Shell("echo second")), "--agent-settings", failing_once)
    fields = rows(tmp_path / "out")[0]["metadata"]
    assert fields["hook_runs"] == {"worked": 1, "failed": 1}
    assert re.search(
        "exit code 127: .*no-such-program", Path(fields["trajectory_path"]).read_text()
    )


def test_a_sub_agent_is_metered_and_has_a_trajectory_of_its_own(run, tmp_path):
    def delegating(talk):
        if "Count the lamps" in talk.prompt:
            return Say("One.")
        if talk.turn == 0:
            return ToolCall("spawn_agent", {"message": "Count the lamps."})
        agent = json.loads(talk.tool_results[0])["agent_id"]
        return ToolCall("wait_agent", {"targets": [agent]}) if talk.turn == 1 else Say()

    _, model = run(delegating)
    (row,) = rows(tmp_path / "out")
    assert_billed(row, model.billed())
    (other,) = trajectory_of(row)["subagent_trajectories"]
    assert [step["message"] for step in other["steps"][-2:]] == ["Count the lamps.", "One."]


@pytest.mark.parametrize(
    ("settings", "said"),
    [(HOOKS, "/tools/hook.py"), ("no_such_key = 1", "unknown configuration field `no_such_key`")],
    ids=["an absent hook", "a misspelt key"],
)
def test_settings_that_cannot_work_are_refused_before_any_attempt(run, settings, said):
    done, model = run(steps(), "--agent-settings", settings)
    assert (done.returncode, model.exchanges) == (2, [])
    assert said in done.stderr


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ("no_such_key = 1", "Codex refused its settings"),
        ("mcp_servers.scales.command = 'false'", "failed to initialize: scales"),
    ],
)
def test_what_only_an_attempt_finds_costs_nothing_and_is_no_verdict(
    soma_task, soma_run, monkeypatch, settings, said
):
    monkeypatch.setattr("soma_bench_codex.plugin.host_platform", lambda: "another")
    task = soma_task("Light it.", {}, "true")
    with ScriptedModel(steps()) as model:
        (result,) = soma_run([task], model, backend="codex", agent_settings=settings).results
    assert (result.failure.kind, model.exchanges) == ("infrastructure", [])
    assert said in result.failure.message


def test_a_refusal_is_the_agents_failure_and_its_work_is_graded(run, tmp_path):
    run(steps(*FIX, Fault(400, "That is not allowed.")))
    (row,) = rows(tmp_path / "out")
    assert (row["failure"]["kind"], row["metadata"]["exit_code"]) == ("agent", 1)
    assert row["metadata"]["patch_evaluation"]["resolved"] is True
    assert "That is not allowed." in row["error"]


def test_an_outage_ends_the_attempt_when_the_proxys_retries_are_spent(run, tmp_path):
    _, model = run(steps(FIX[0], Stale()), "--provider-retries", 2, "--retries", 0)
    assert rows(tmp_path / "out")[0]["failure"]["kind"] == "infrastructure"
    assert len(model.exchanges) == 1 + 3


@pytest.mark.parametrize("status", [404, 501])
def test_an_endpoint_without_responses_is_named_as_that(cli, tmp_path, status):
    with serving(lambda path, body: (status, {"detail": "Not Found"})) as provider:
        flags = ["--backend=codex", "--sandbox=local", "--tasks", lamp_task(tmp_path)]
        done = cli("run", *flags, env=provider.env)
    assert (done.returncode, len(list(filter(None, provider.seen)))) == (1, 1)
    assert "must serve the API at /responses" in done.stderr
