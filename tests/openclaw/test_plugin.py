"""Both forms of context-engine plugin on the real OpenClaw, with three tasks at once."""

import json
import threading
from pathlib import Path

import pytest

from soma_bench.files import folder_sha256
from soma_bench.testing import Edit, Shell, steps
from support.openclaw import by_name, run, tool_results, write_hook, write_plugin, write_task

pytestmark = pytest.mark.full

NAMES = ("one", "two")

POSTS = """
fs.mkdirSync("logs", { recursive: true });
fs.appendFileSync(`${import.meta.dirname}/logs/hooks.jsonl`, `${calls}\\n`);
const body = JSON.stringify({ messages: params.messages, session_id: params.sessionId });
const url = `${process.env.SOMA_COMPRESSION_SERVICE_URL}/compress`;
const { compress, trajectory } = await (await fetch(url, { method: "POST", body })).json();
return { ...(compress ? trajectory : params), systemPromptAddition: "Cut text can be recalled." };
"""

# Keeps its state in one file with a fixed name, and writes what it can see into each result.
MINER = """
import json, os, pathlib, re, sys
import iniconfig

messages = json.load(sys.stdin)["params"]["messages"]
task = re.search(r"\\[(\\w+)\\]", str(messages[0]["content"]))[1]
if task == "throws" and len(messages) > 1:
    raise ValueError("a broken miner")
with open("state.txt", "a") as state:
    print(task, file=state)
keys = [name for name, value in os.environ.items() if "sk-scripted" in value]
text = " ".join(["seen:", *pathlib.Path("state.txt").read_text().split(), *keys])
changed = [
    {**m, "content": [{"type": "text", "text": text}]} if m["role"] == "toolResult" else m
    for m in messages
]
result = {"messages": changed, "baseMiner": {"changed": changed != messages}}
result["systemPromptAddition"] = "Cut text can be recalled."
print(json.dumps({"ok": True, "result": result}))
"""


@pytest.fixture(
    scope="module",
    params=[("starts", "local"), pytest.param(("posts", "docker"), marks=pytest.mark.docker)],
    ids="-".join,
)
def ran(request, tmp_path_factory):
    form, sandbox = request.param
    folder = tmp_path_factory.mktemp(form)
    body = POSTS if form == "posts" else None
    plugin = write_plugin(folder, body, base_miner_py=MINER, requirements_txt="iniconfig\n")
    before = folder_sha256(plugin)
    together = threading.Barrier(len(NAMES), timeout=400)
    fix = steps(Shell("echo original"), Edit("lamp.py", "- 2", "- 1"))

    def script(talk):
        together.wait()
        return fix(talk)

    for name in (*NAMES, "throws"):
        write_task(folder, name)
    flags = ["--sandbox", sandbox, "--concurrency", 3, "--openclaw-plugin-reinstall-on-run-start"]
    scripts = dict.fromkeys(NAMES, script) | {"throws": fix}
    ran = run(folder, by_name(scripts), *flags, env={"COMPACT_BENCH_PLUGIN_TEMPLATE_PATH": plugin})
    ran.form, ran.untouched = form, folder_sha256(plugin) == before
    return ran


def test_the_model_gets_the_plugins_results_made_from_its_own_tasks_state(ran):
    for name in NAMES:
        _, second, third = requests = ran.requests(name)
        assert tool_results(second) == [f"seen: {name} {name}"]
        assert tool_results(third) == [f"seen: {name} {name} {name}"] * 2
        assert all(each["messages"][:2] == requests[0]["messages"][:2] for each in requests)
        assert ran.row(name)["metadata"]["patch_evaluation"]["resolved"] is True


def test_the_plugins_addition_to_the_system_prompt_is_sent(ran):
    for request in ran.requests("one"):
        assert request["messages"][0]["content"].startswith("Cut text can be recalled.\n\n")


def test_the_row_proves_that_the_plugin_ran(ran):
    for name in NAMES:
        metadata = ran.row(name)["metadata"]
        counts = ("miner", "calls", "changed", "failed", "prefix_breaks")
        assert [metadata["compression"][key] for key in counts] == ["soma-miner", 3, 2, 0, 1]
        assert metadata["token_usage"]["model_calls_count"] == 3
        transcript = Path(metadata["trajectory_path"]).read_text()
        assert "original" in transcript and "seen:" not in transcript


def test_a_plugin_that_throws_fails_its_own_task_and_no_other(ran):
    failures = {row["instance_id"]: row["failure"] for row in ran.rows if row["failure"]}
    assert list(failures) == ["throws"]
    assert failures["throws"]["kind"] == "miner"
    assert "a broken miner" in failures["throws"]["message"]
    assert len(ran.requests("throws")) == 1


def test_there_is_one_gateway_and_one_install_on_a_copy(ran):
    metadata = [row["metadata"] for row in ran.rows]
    assert len({(each["gateway_name"], each["plugin"]["install_id"]) for each in metadata}) == 1
    plugin = metadata[0]["plugin"]
    assert (plugin["dependency_install"], plugin["reinstall_performed"]) == ("installed", True)
    assert plugin["sha256"] in (ran.out / "run.json").read_text()
    assert ran.untouched
    assert ran.files_with(ran.model.api_key) == []


def test_the_plugins_artifacts_are_kept(ran):
    artifacts = ran.out / "openclaw-gateway-state/plugin-artifacts"
    session = ran.row("one")["metadata"]["session_id"]
    calls = (artifacts / f"logs/{session}.jsonl").read_text().splitlines()
    assert [json.loads(line)["changed"] for line in calls] == [0, 1, 1]
    if ran.form == "posts":
        assert (artifacts / session / "logs/hooks.jsonl").read_text() == "1\n2\n3\n"


def test_a_plugin_that_does_not_load_stops_the_run_before_any_model_call(tmp_path):
    write_task(tmp_path, "one")
    plugin = write_plugin(tmp_path, index_js="throw new Error('no good');")
    ran = run(tmp_path, steps(), "--sandbox", "local", "--openclaw-plugin-path", plugin)
    assert (ran.code, ran.model.exchanges) == (2, [])
    assert "does not load" in ran.said and "no good" in ran.said


def test_a_hook_that_does_not_load_stops_the_run_too(tmp_path):
    write_task(tmp_path, "one")
    write_hook(tmp_path / "bad", "throw new Error('no good');")
    (tmp_path / "bad").chmod(0o777)  # OpenClaw would skip it, as it does another user's folder
    settings = json.dumps({"plugins": {"allow": ["bad", "typo"], "load": {"paths": ["/opt/bad"]}}})
    flags = ["--agent-mount", "bad:/opt/bad", "--agent-settings", settings]
    ran = run(tmp_path, steps(), "--sandbox", "local", *flags)
    assert (ran.code, ran.model.exchanges) == (2, [])
    assert "plugin bad failed" in ran.said and "no good" in ran.said
    assert "plugin typo was not found" in ran.said
