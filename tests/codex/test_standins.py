"""Codex on stand-in SWE-bench instances, with a Chat miner, behind a provider with faults."""

import json
import re

import pytest

import soma_bench
from support import rough_module, rough_provider, rows
from support.backends import apply_gold, lamp_task, standin_tasks
from support.core import assert_tokens_equal_bill
from support.miner import assert_the_guides_example_works_on

FAULTS = {2: "503", 4: "stale", 6: "passing_400", 8: "error_in_stream", 10: "429", 12: "throttle"}
CHAT_MINER = """
def compress_messages(messages):
    for message in messages:
        assert message["role"] in ("assistant", "tool"), message
        if message["role"] == "tool" and len(message["content"]) > 2000:
            message["content"] = message["content"][:300] + "[[CMP]]"
    return messages
"""


@pytest.fixture
def writes_javascript(monkeypatch):
    """The rough provider's model knows no custom tools, which a model of the catalogue needs."""
    rough = rough_module()
    answer, render = rough.Provider.answer, rough.responses

    def with_a_shell(provider, body):
        return answer(provider, body | {"tools": [{"name": "exec_command"}]})

    def as_custom_call(line, model, text, call, capped):
        whole, events = render(line, model, text, call, capped)
        if call:
            (item,) = whole["output"]  # the events hold the same object
            script = f"text((await tools.exec_command({item.pop('arguments')})).output)"
            item.update(type="custom_tool_call", name="exec", input=script)
        return whole, events

    monkeypatch.setattr(rough.Provider, "answer", with_a_shell)
    monkeypatch.setitem(rough.RENDER, "responses", as_custom_call)


@pytest.mark.standins
@pytest.mark.parametrize("model", ["scripted-rough", "gpt-6.2-sol"])
def test_both_arms_resolve_and_the_tokens_are_the_bill(cli, tmp_path, shared, request, model):
    if model != "scripted-rough":
        request.getfixturevalue("writes_javascript")
    source, tasks = standin_tasks(shared)
    task = next(task for task in tasks if task["repo"] == "pallets/flask")
    (tmp_path / "cut.py").write_text(CHAT_MINER)
    commands = ["command -v python; seq 1500", "git status --short", apply_gold(task)]
    with rough_provider(commands, at=FAULTS) as provider:
        chosen = ["--tasks", source, "--instance-id", task["instance_id"], "--model", model]
        arms = ["--baseline", "--miner", "cut.py", "--retry-delay", 0, "--output-dir", "out"]
        done = cli("run", "--backend", "codex", *chosen, *arms, env=provider.env)
    baseline, mined = sorted(rows(tmp_path / "out"), key=lambda row: row["arm"])
    assert done.returncode == 0
    assert [line["fault"] for line in provider.bill if line["fault"]] == list(FAULTS.values())
    assert_tokens_equal_bill([baseline, mined], provider.bill)
    for fields in (baseline["metadata"], mined["metadata"]):
        assert fields["patch_evaluation"]["resolved"] is True
        assert (fields["refused_routes"], fields["request_fallbacks"]) == ({}, [])
    compression = mined["metadata"]["compression"]
    figures = [compression[name] for name in ("calls", "changed", "skipped", "prefix_breaks")]
    assert figures == [4, 3, 0, 0]
    lasts = [json.dumps(body) for body in provider.seen if "call0002" in json.dumps(body)]
    assert {"[[CMP]]" in last for last in lasts} == {True, False}
    assert all("envs/testbed/bin/python" in last for last in lasts)

    assert_the_guides_example_works_on(tmp_path / "out", tmp_path)
    replayed = cli("miner", "replay", "cut.py", "--from", "out", "--tokenizer", "none")
    assert re.search(r"^cut +3 of 4 ", replayed.stdout, re.MULTILINE)
    assert "[[CMP]]" in (tmp_path / "out/report.html").read_text()


@pytest.mark.full
def test_broken_replies_lose_no_work_and_their_cost_is_bounded(cli, tmp_path):
    commands = ["echo once >> log", "sed -i 's/- 2/- 1/' lamp.py", "echo lines: $(wc -l < log)"]
    with rough_provider(commands, at={1: "cut", 3: "no_usage"}) as provider:
        where = ["--tasks", lamp_task(tmp_path), "--sandbox", "local", "--output-dir", "out"]
        cli("run", "--backend", "codex", "--retry-delay", 0, *where, env=provider.env)
    (result,) = soma_bench.load_run(tmp_path / "out").results
    assert (result.failure, result.evaluation.resolved) == (None, True)
    assert "lines: 1" in str(provider.seen[-1])
    usage, kinds = result.usage, rough_module().PRICES
    assert (usage.total_tokens, usage.unknown_calls) == (None, 2)
    billed = sum(line[kind] for line in provider.bill for kind in kinds)
    assert usage.known_tokens < billed <= usage.known_tokens + usage.estimated_tokens
