"""What only long attempts and long runs meet. Each needs a gateway of its own."""

import pytest

import soma_bench
from soma_bench.testing import Fault, Say, ScriptedModel, Shell, Stall, steps
from soma_bench_openclaw import _gateway_pool
from support.openclaw import by_name, run, write_plugin, write_task

pytestmark = pytest.mark.full


def test_a_used_up_gateway_is_replaced_without_failing_an_attempt(tmp_path, monkeypatch):
    monkeypatch.setattr(_gateway_pool, "AGENTS", 1)
    monkeypatch.chdir(tmp_path)
    write_task(tmp_path, "one")
    with ScriptedModel(steps(Shell("sed -i 's/- 2/- 1/' lamp.py"))) as model:
        for name, value in model.env.items():
            monkeypatch.setenv(name, value)
        flags = {"sandbox": "local", "repetitions": 6, "concurrency": 2, "retries": 0}
        results = soma_bench.run(backend="openclaw", tasks="tasks", **flags).results
    assert [result.solved for result in results] == [True] * 6
    assert len({result.metadata["gateway_name"] for result in results}) == 2
    assert len({result.metadata["agent_id"] for result in results}) == 6


def test_openclaws_own_timeout_thinking_and_summaries(tmp_path):
    overflows = iter([Fault(400, "This model's maximum context length is 32000 tokens.")])

    def long(talk):
        if not talk.tools:
            return Say("A summary. [long]")
        if talk.turn < 8:
            return Shell(f"seq {talk.turn}00000 {talk.turn}01500")
        return next(overflows, Say())

    def script(talk):
        named = by_name({"stall": steps(Stall()), "refused": steps(Shell("ls"), Fault(400, "No."))})
        return named(talk) if "[stall]" in talk.prompt or "[refused]" in talk.prompt else long(talk)

    for name in ("long", "refused", "stall"):
        write_task(tmp_path, name)
    flags = ["--sandbox", "local", "--openclaw-command", "--timeout 90 --thinking low"]
    flags += ["--openclaw-plugin-path", write_plugin(tmp_path, "return params")]
    ran = run(tmp_path, script, *flags, "--retries", 0, "--max-calls", 40)
    summaries = [each for each in ran.model.exchanges if not each.body.get("tools")]
    row = ran.row("long")
    assert row["failure"] is None
    assert (row["metadata"]["compression"]["skipped"], row["metadata"]["agent_summaries"]) == (0, 1)
    assert summaries
    assert ran.model.exchanges[0].body["reasoning_effort"] == "low"
    assert ran.row("refused")["failure"]["kind"] == "agent"
    assert ran.row("stall")["status"] == "timeout"
