"""The logs that the real agents write, against the provider's bill and the proxy's recording.

OpenClaw's is checked in `tests/openclaw`, where a gateway runs anyway.
"""

import json

import pytest

from soma_bench.messages import as_chat, shared_prefix
from soma_bench.testing import (
    CustomToolCall,
    Read,
    Say,
    ScriptedModel,
    Shell,
    Thinking,
    ToolCall,
    by_prompt,
    steps,
)
from support.agent_logs import assert_usage_is_the_bill, calls_in, counts, requests_in
from support.backends import INSTRUCTION, lamp_task
from support.docs import MINERS_GUIDE, run_examples
from support.miner import miner_source

pytestmark = pytest.mark.full

CLAUDE = "anthropic/claude-haiku-5.5"
BRIEF = {"description": "Look", "prompt": "Search."}
HELPER = steps(Shell("grep -c dim lamp.py"), Say("Found it."))
BLIND_TO_THE_TASK = miner_source(f"assert {INSTRUCTION!r} not in str(messages)")


@pytest.fixture
def attempt(cli, lab, tmp_path):
    """Gives each call as the agent's home has it, and as the proxy recorded it."""

    def run(backend, model_name, logs, step):
        home = tmp_path / "home"
        home.mkdir()
        # The attempt's home is removed as it ends, so the agent moves its logs out of that.
        # It first waits for its buffered lines, since a write would make the folder anew.
        keep = Shell(f"sleep 1 && mv {logs} '{home}' && ln -s '{home}'/* {logs}")
        fix = Shell("sed -i s/2/1/ lamp.py")
        work = steps(Thinking(Read("lamp.py")), Shell("seq 400; false"), step, fix, keep)
        flags = ["--backend", backend, "--model", model_name, "--sandbox", "local"]
        where = ["--tasks", lamp_task(tmp_path), "--output-dir", "out"]
        with ScriptedModel(by_prompt({INSTRUCTION: work, "Search.": HELPER})) as model:
            assert cli("run", *flags, *where, env=model.env | {"TMPDIR": tmp_path}).returncode == 0
        logged = requests_in(home)
        assert_usage_is_the_bill(logged, model.exchanges)

        (tmp_path / "blind.py").write_text(BLIND_TO_THE_TASK)
        code, result = lab("replay", home, miners=[tmp_path / "blind.py"])
        (replayed,) = result["miners"]
        recorded = sum(each["recorded"]["raw_tokens"] for each in replayed["conversations"])
        billed = model.billed()
        assert (code, replayed["calls"], replayed["failed"]) == (0, billed.calls, 0)
        assert recorded == billed.prompt_tokens

        sent = {counts(each): each for each in requests_in(tmp_path / "out")}
        pairs = [(each, sent[counts(each)]) for each in logged]
        for ours, theirs in pairs:
            assert (ours.for_miner.path, ours.model) == (theirs.for_miner.path, model_name)
            assert (ours.wire, plain(ours.reply)) == (theirs.wire, plain(theirs.reply))
        return pairs

    return run


def plain(message):
    """Copilot logs a call's arguments as an object, and so loses their spacing."""
    calls = [each["function"] for each in message.get("tool_calls", ())]
    actions = [(each["name"], each["arguments"].replace(" ", "")) for each in calls]
    return message["role"], message["content"], message.get("reasoning_content"), actions


def test_claude_codes_log_and_that_of_its_sub_agent(attempt, tmp_path):
    delegate = ToolCall("Agent", BRIEF | {"subagent_type": "Explore", "run_in_background": False})
    pairs = attempt("claude-code", CLAUDE, '"$CLAUDE_CONFIG_DIR/projects"', delegate)
    assert sorted(map(len, calls_in(tmp_path / "home").values())) == [2, 6]
    for ours, theirs in pairs:
        same = shared_prefix(ours.messages, theirs.messages)
        assert same == len(ours.messages) == len(theirs.messages)
        assert ours.body["tools"] == theirs.body["tools"]
    assert_the_guide_leads_to_an_exported_miner(tmp_path / "home", tmp_path / "user")


def assert_the_guide_leads_to_an_exported_miner(logs, user):
    user.mkdir()
    logs.rename(user / ".claude")
    printed = run_examples(MINERS_GUIDE, user, {"HOME": user})
    assert "Conversations: 2, with 8 calls" in printed
    assert "held nothing out: all conversations are of one task" in printed  # with its sub-agent
    assert "my_miner passed. It changed 4 of 8 calls" in printed
    assert "\nHEAD_LINES = 100 " in (user / "my_miner.py").read_text()


def test_codexs_log_with_an_output_that_it_cut_before_sending(attempt):
    script = '// @exec: {"max_output_tokens": 90000}\ntext("a line\\n".repeat(20000))'
    pairs = attempt(
        "codex", "gpt-6.2-sol", '"$CODEX_HOME/sessions"', CustomToolCall("exec", script)
    )
    assert "tokens truncated" in json.dumps(pairs[-1][1].messages)
    for ours, theirs in pairs:
        assert ours.messages == theirs.messages


def test_copilots_log_with_a_sub_agent_in_it(attempt, tmp_path):
    delegate = ToolCall("task", BRIEF | {"agent_type": "explore", "name": "a", "mode": "sync"})
    pairs = attempt("copilot", "scripted", '"$COPILOT_HOME/session-state"', delegate)
    assert sorted(map(len, calls_in(tmp_path / "home").values())) == [2, 6]
    for pair in pairs:
        ours, theirs = (as_chat("chat", {"messages": each.messages}) for each in pair)
        assert list(map(plain, ours)) == list(map(plain, theirs))
