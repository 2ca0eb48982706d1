"""Translated calls through the installed command, with Anthropic's own SDK as the agent."""

import json

import pytest

from soma_bench.recording import read_calls
from support import rough_provider, rows
from support.core import (
    SHORTENING_MINER,
    as_openrouter,
    assert_tokens_equal_bill,
    make_tasks,
    python_agent,
    run_args,
)

SDK_AGENT = """
import json, subprocess, anthropic
client = anthropic.Anthropic(max_retries=0)
tools = [{"name": "Bash", "input_schema": {"type": "object"}}]
history, replies = [{"role": "user", "content": "Mend it."}], []
while not replies or replies[-1].stop_reason == "tool_use":
    request = {"model": "m", "system": "Be brief.", "tools": tools, "messages": history}
    count = client.messages.count_tokens(**request).input_tokens
    if len(replies) % 2:
        replies.append(client.messages.create(max_tokens=100, **request))
    else:
        with client.beta.messages.stream(max_tokens=100, betas=["b"], **request) as stream:
            replies.append(stream.get_final_message())
    content = [block.model_dump(exclude_none=True) for block in replies[-1].content]
    results = [
        {"type": "tool_result", "tool_use_id": block["id"],
         "content": subprocess.getoutput(block["input"]["command"])}
        for block in content if block["type"] == "tool_use"
    ]
    history += [{"role": "assistant", "content": content}, {"role": "user", "content": results}]
    print(json.dumps(replies[-1].model_dump(warnings=False) | {"count": count}))
"""
COMMANDS = ["cat answer.txt", "seq 50", "echo fixed > answer.txt"]


def printed(tmp_path, row):
    log = tmp_path / "out" / row["metadata"]["attempt_dir"] / "stdout.log"
    return [json.loads(line) for line in log.read_text().splitlines()]


@pytest.mark.full
def test_both_arms_solve_through_faults_and_are_billed_as_chat_calls(cli, tmp_path):
    make_tasks(tmp_path)
    (tmp_path / "cut.py").write_text(SHORTENING_MINER)
    faults = {1: "503", 2: "error_in_stream", 4: "stale", 6: "passing_400", 10: "error_in_stream"}
    flags = ["--baseline", "--miner", "cut.py"]
    args = run_args(*flags, agent=python_agent(SDK_AGENT))
    with rough_provider(COMMANDS, at=faults) as provider:
        env = as_openrouter(provider.env)
        assert cli(*args, "--translate", "--effort", "low", env=env).returncode == 0
        resumed = cli(*args, "--no-translate", "--effort", "low", env=env)
    assert resumed.returncode == 2
    assert "the translation was 'messages-to-chat' and is now None" in resumed.stderr

    baseline, mined = found = rows(tmp_path / "out")
    assert_tokens_equal_bill(found, provider.bill)
    assert {
        (body["reasoning"]["effort"], body["provider"]["order"][0]) for body in provider.seen[3:]
    } == {("low", "Main")}
    assert sum(row["metadata"]["provider_retries"] for row in found) == len(faults)
    assert mined["metadata"]["compression"]["changed"] == 3
    for row in found:
        facts, replies = row["metadata"], printed(tmp_path, row)
        assert facts["patch_evaluation"]["resolved"]
        assert facts["warnings"] == []
        translation = {"name": "messages-to-chat", "requests": 4, "refused": 0, "losses": {}}
        assert facts["translation"] == translation
        assert facts["token_counts"] == {"forwarded": 0, "estimated": 4}
        assert len({reply["id"] for reply in replies}) == 4
        reads = sum(reply["usage"]["cache_read_input_tokens"] for reply in replies)
        assert reads == facts["token_usage"]["cache_read_tokens"] > 0
    counts = [[reply["count"] for reply in printed(tmp_path, row)] for row in (baseline, mined)]
    assert counts[0] == counts[1] == sorted(set(counts[0]))

    last = list(read_calls(tmp_path / "out" / mined["metadata"]["attempt_dir"]))[-1]
    assert last.wire == "chat"
    assert last.request["messages"][3] == {
        "role": "tool",
        "tool_call_id": "call0000",
        "content": "broken",
    }
    assert last.sent == provider.seen[-1]
    assert last.sent["messages"][3]["content"] == "cut"
    (replayed,) = cli("miner", "replay", "cut.py", "--from", "out", "--json").json()["miners"]
    assert (replayed["calls"], replayed["changed"]) == (4, 3)
