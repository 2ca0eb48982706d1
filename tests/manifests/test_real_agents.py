"""The hook example's own manifest, and hooks and MCP servers that cannot start."""

import json

import pytest

from soma_bench import HookRuns, load_run
from soma_bench.testing import ScriptedModel, steps
from support import ROOT, rough_provider
from support.backends import apply_gold, lamp_task
from support.compressors import NOTES_SERVER

pytestmark = pytest.mark.full

EXAMPLE = ROOT / "examples/hook"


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


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"settings": str(EXAMPLE / "settings.json")}, "there is no program brief"),
        ({"mcp_servers": {"notes": {"command": "python3", "args": [str(NOTES_SERVER)]}}}, "'NOTE'"),
    ],
)
def test_a_hook_or_server_that_cannot_start_is_refused_before_the_baseline_spends(
    cli, tmp_path, fields, cause
):
    write_manifest(tmp_path, {"name": "baseline"}, {"name": "broken", **fields})
    with ScriptedModel(steps()) as model:
        flags = ["--backend", "claude-code", "--sandbox", "local", "--context-window", 200_000]
        ran = cli("compare", "m.json", *flags, env=model.env)
    assert (ran.returncode, model.exchanges) == (2, [])
    assert "m.json: arms[1] (broken)" in ran.stderr and cause in ran.stderr
