"""The Chat views through the real proxy and sidecar, and the arms that cannot work."""

import json

import pytest

from soma_bench.recording import read_calls
from soma_bench.testing import Say, ScriptedModel
from support import rough_provider, rows
from support.backends import lamp_task
from support.core import (
    POST,
    SHORTENING_MINER,
    assert_tokens_equal_bill,
    make_tasks,
    python_agent,
    run_args,
)
from support.miner import anthropic
from support.views import MARK, PICTURE, codex, script_turn

pytestmark = pytest.mark.full

LONG = "a line of output\n" * 200
REBUILDING_MINER = """
def compress_messages(messages, path, metadata):
    assert path == "/chat/completions" and metadata["task"] == "Fix the bug."
    fields = ("role", "content", "tool_calls", "tool_call_id")
    return [{name: m[name] for name in fields if name in m} for m in messages]
"""
TOOLS = [{"name": "bash", "input_schema": {"type": "object"}}]


def sending(*requests):
    """An agent that sends these routes and bodies in turn."""
    return python_agent(f"{POST}\nfor path, body in {requests!r}: call(path, body).read()")


def by_arm(tmp_path):
    return {row["arm"]: row for row in rows(tmp_path / "out")}


def test_an_identity_miner_sends_the_original_and_an_edit_only_itself(cli, tmp_path):
    messages = anthropic(LONG, [{"type": "text", "text": LONG}, PICTURE])
    messages[1]["content"].insert(0, {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"})
    messages[-1]["content"][0] |= {"is_error": True, **MARK}
    items = codex(LONG)
    requests = [
        ("/v1/responses", {"instructions": "Be brief.", "input": "Fix the bug."}),
        ("/v1/responses", {"input": items}),
        ("/v1/responses", {"input": [*items, *script_turn(1, LONG)]}),
        ("/v1/messages", {"max_tokens": 99, "tools": TOOLS, "messages": messages}),
    ]
    make_tasks(tmp_path)
    (tmp_path / "same.py").write_text(REBUILDING_MINER)
    (tmp_path / "cut.py").write_text(SHORTENING_MINER)
    flags = ["--baseline", "--miner", "same.py", "--miner", "cut.py", "--provider", "any"]
    args = run_args(*flags, agent=sending(*requests))
    with rough_provider([], at={6: "503", 11: "stale"}) as provider:
        assert cli(*args, "--miner-view", "chat", env=provider.env).returncode == 0
        resumed = cli(*args, env=provider.env)
    assert resumed.returncode == 2 and "--miner-view was 'chat'" in resumed.stderr

    served = [body for body, line in zip(provider.seen, provider.bill) if not line["fault"]]  # noqa: B905
    baseline, same, cut = (json.dumps(served[start : start + 4]) for start in (0, 4, 8))
    assert same == baseline
    assert "a line of output" not in cut
    last_items, last_messages = served[10]["input"], served[11]["messages"]
    assert last_items[:-1] == [*items[:-1], items[-1] | {"output": "cut"}, *script_turn(1, "")[:2]]
    assert last_items[-1]["output"] == [{"type": "input_text", "text": "cut"}]
    assert last_messages == json.loads(json.dumps(messages).replace(json.dumps(LONG), '"cut"'))

    found = by_arm(tmp_path)
    assert_tokens_equal_bill(found.values(), provider.bill)
    names = ("calls", "changed", "skipped", "prefix_breaks")
    figures = {
        arm: [row["metadata"]["compression"][n] for n in names] for arm, row in found.items()
    }
    assert (figures["same"], figures["cut"]) == ([4, 0, 0, 0], [4, 3, 0, 0])

    attempt = tmp_path / "out" / found["cut"]["metadata"]["attempt_dir"]
    assert list(read_calls(attempt))[-1].sent == served[-1]
    flags = ["--from", attempt, "--json", "--tokenizer", "none", "--miner-view", "chat"]
    (replayed,) = cli("miner", "replay", "cut.py", *flags).json()["miners"]
    assert (replayed["calls"], replayed["changed"]) == (4, 3)


def test_history_that_the_proxy_cannot_see_stops_only_the_miners_arm(cli, tmp_path):
    make_tasks(tmp_path, 3)
    first = {"input": "Fix the bug."}
    second = first | {"previous_response_id": "resp_1"}
    agent = sending(("/v1/responses", first), ("/v1/responses", second))
    flags = ["--baseline", "--miner", "mask", "--on-miner-error", "passthrough"]
    with ScriptedModel(lambda talk: Say()) as model:
        ran = cli(*run_args(*flags, "--concurrency", 1, agent=agent), env=model.env)
    assert ran.returncode == 1
    assert "The arm mask cannot go on. The request has `previous_response_id`" in ran.stderr
    found = rows(tmp_path / "out")
    assert [row["failure"] for row in found if row["arm"] == "baseline"] == [None] * 3
    (stopped,) = [row for row in found if row["arm"] == "mask"]
    assert stopped["failure"]["kind"] == "infrastructure"
    assert "resolved" not in stopped["metadata"]["patch_evaluation"]
    assert len(model.exchanges) == 3 * 2 + 1


@pytest.mark.parametrize("agent", [["claude-code"], ["copilot", "--copilot-api", "anthropic"]])
def test_a_chat_only_miner_is_refused_for_an_agent_that_speaks_messages(cli, tmp_path, agent):
    make_tasks(tmp_path)
    (tmp_path / "cut.py").write_text(SHORTENING_MINER)
    flags = ["--backend", *agent, "--no-translate", "--baseline", "--miner", "cut.py"]
    with ScriptedModel(lambda talk: Say()) as model:
        ran = cli(*run_args(*flags, agent=""), env=model.env)
    assert (ran.returncode, model.exchanges) == (2, [])
    assert "The miner cut changes a sample" in ran.stderr and "--miner-view chat" in ran.stderr
    assert not (tmp_path / "out/run.json").exists()


def test_the_networks_command_runs_a_chat_only_miner_with_a_warning(cli, tmp_path):
    lamp_task(tmp_path)
    (tmp_path / "cut.py").write_text(SHORTENING_MINER)
    flags = "--agent-name claude_code --no-translate --benchmark lamp --instance-id lamp --execute"
    flags += " --sandbox local --miner-runtime process --compression-script-path cut.py"
    with ScriptedModel(lambda talk: Say()) as model:
        ran = cli("benchmark-solve", *flags.split(), "--output-dir", "out", env=model.env)
    assert ran.returncode == 0 and "--miner-view chat" in ran.stderr
    (row,) = rows(tmp_path / "out")
    assert (row["failure"], row["metadata"]["compression"]["calls"]) == (None, 1)


def test_for_an_agent_of_unknown_api_its_arm_stops_at_the_first_call_unless_it_has_results(
    cli, tmp_path
):
    make_tasks(tmp_path, 2)
    (tmp_path / "cut.py").write_text(SHORTENING_MINER)
    body = {"max_tokens": 99, "tools": TOOLS, "messages": anthropic("a")}
    args = run_args("--miner", "cut.py", "--concurrency", 1, agent=sending(("/v1/messages", body)))
    with ScriptedModel(lambda talk: Say()) as model:
        ran = cli(*args, env=model.env)
        assert (ran.returncode, model.exchanges, len(rows(tmp_path / "out"))) == (1, [], 1)
        assert "--miner-view chat" in ran.stderr
        assert cli(*args, "--miner-view", "chat", "--limit", 1, env=model.env).returncode == 0
        assert by_arm(tmp_path)["cut"]["metadata"]["compression"]["changed"] == 1

        # As a release without the option stored it.
        record = json.loads((tmp_path / "out/run.json").read_text())
        del record["arms"]["cut"]["settings"]["miner_view"]
        (tmp_path / "out/run.json").write_text(json.dumps(record))
        assert cli(*args, "--miner-view", "chat", env=model.env).returncode == 2
        assert cli(*args, env=model.env).returncode == 0
    assert len(model.exchanges) == 2
