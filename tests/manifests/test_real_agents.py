"""Hooks, MCP servers and a provider's context editing, as arms of real agents."""

import json
import shutil
from pathlib import Path

import pytest

from soma_bench import HookRuns, load_run
from soma_bench.testing import Say, ScriptedModel, Shell, ToolCall
from support import ROOT, rough_provider
from support.backends import apply_gold, lamp_task

pytestmark = pytest.mark.full

EXAMPLE = ROOT / "examples/hook"
SERVER = Path(__file__).with_name("notes_server.py")
NOTES = {"notes": {"command": "python3", "args": ["/opt/notes.py"], "env": {"NOTE": "lamp oil"}}}
WITH_NOTES = {"mounts": [f"{SERVER}:/opt/notes.py"], "mcp_servers": NOTES}


def write_manifest(folder, *arms):
    lamp_task(folder / "suite")
    content = {"tasks": "suite", "repetitions": 1, "arms": arms}
    (folder / "m.json").write_text(json.dumps(content))


@pytest.mark.standins
def test_the_example_hook_shortens_what_claude_code_shows_the_model(cli, shared):
    source = shared / "data/swebench-verified-standins.jsonl"
    rows = map(json.loads, source.read_bytes().splitlines())
    task = next(row for row in rows if row["repo"] == "pallets/flask")
    tasks = ["--tasks", source, "--instance-id", task["instance_id"], "--repetitions", 1]
    with rough_provider(["find tests -type f", apply_gold(task)], at={2: "503"}) as provider:
        ran = cli("compare", EXAMPLE / "manifest.json", *tasks, env=provider.env)
    report = ran.json()
    baseline, hooked = report["results"]
    assert [row["status"] for row in (baseline, hooked)] == ["passed", "passed"]
    assert baseline["cost_usd"] + hooked["cost_usd"] == pytest.approx(
        sum(line["cost"] for line in provider.bill)
    )
    # The arms ran one after the other, and each ended with the listing in its history.
    listings = [
        next(message["content"] for message in body["messages"] if message["role"] == "tool")
        for body in (provider.seen[3], provider.seen[-1])
    ]
    whole, short = (str(each) for each in listings)
    assert "lines left out" in short and "lines left out" not in whole
    assert len(short) < len(whole) * 0.7
    card = report["scorecard"]
    assert card["comparison_ready"]
    assert card["comparisons"]["brief"]["token_ratio"]["value"] < 1
    results = load_run(report["run_directory"]).results
    assert [result.hook_runs for result in results] == [None, HookRuns(worked=2)]


def looks_around(conversation):
    """Lists files, greets, and asks the MCP server if the agent offers its tool."""
    steps = [Shell("ls /usr/bin"), Shell('echo "[$SHADE$CLAUDE_SHADE]"; brief run "echo briefly"')]
    steps += [ToolCall(name, {}) for name in conversation.tools if name.endswith("recall")]
    return steps[conversation.turn] if conversation.turn < len(steps) else Say("Done.")


def test_each_agent_gets_what_its_arm_adds(cli, tmp_path):
    shutil.copy(EXAMPLE / "brief", tmp_path)
    edits = {"context_management": {"edits": [{"type": "clear_tool_uses_20250919"}]}}
    own = {
        "claude-code": {"env": {"CLAUDE_SHADE": "amber"}, "extra_body": edits, **WITH_NOTES},
        "copilot": {"settings": str(EXAMPLE / "settings.json"), **WITH_NOTES},
        "openclaw": {"settings": {"tools": {"deny": ["process"]}}, **WITH_NOTES},
    }
    own["claude-code"]["options"] = {"translate": False}
    usual = {"programs": ["brief"], "env": {"SHADE": "amber"}, "context_window": 200_000}
    names = {name: {"name": name, "agent": name, "model": f"scripted-{name}"} for name in own}
    write_manifest(tmp_path, *(names[name] | usual | own[name] for name in own))
    with ScriptedModel(looks_around) as model:
        ran = cli("compare", "m.json", "--sandbox", "local", env=model.env)
    assert ran.json()["scorecard"]["comparison_blockers"] == []
    last = {each.body["model"].removeprefix("scripted-"): each for each in model.exchanges}
    for name, exchange in last.items():
        assert "[amber]\nbriefly" in exchange.text
        assert "lamp oil" in exchange.text
        assert ("lines left out]" in exchange.text) == (name == "copilot")
        assert ("context_management" in exchange.body) == ("extra_body" in own[name])
    assert last.keys() == own.keys()
    offered = [tool["function"]["name"] for tool in last["openclaw"].body["tools"]]
    assert "exec" in offered and "process" not in offered
    betas = last["claude-code"].headers["anthropic-beta"].split(",")
    assert "context-management-2025-06-27" in betas and len(betas) > 1
    results = {each.arm: each for each in load_run(ran.json()["run_directory"]).results}
    assert results["copilot"].hook_runs == HookRuns(worked=3)  # one for each call of any tool


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"settings": str(EXAMPLE / "settings.json")}, "there is no program brief"),
        ({"mcp_servers": {"notes": {"command": "python3", "args": [str(SERVER)]}}}, "'NOTE'"),
    ],
)
def test_a_hook_or_server_that_cannot_start_is_refused_before_the_baseline_spends(
    cli, tmp_path, fields, cause
):
    write_manifest(tmp_path, {"name": "baseline"}, {"name": "broken", **fields})
    with ScriptedModel(looks_around) as model:
        flags = ["--backend", "claude-code", "--sandbox", "local", "--context-window", 200_000]
        ran = cli("compare", "m.json", *flags, env=model.env)
    assert (ran.returncode, model.exchanges) == (2, [])
    assert "m.json: arms[1] (broken)" in ran.stderr and cause in ran.stderr
