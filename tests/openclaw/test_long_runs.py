"""What only long attempts and long runs meet."""

import json

import pytest

from soma_bench.testing import Fault, Provider, Say, ScriptedModel, Shell, Stall, steps
from support.openclaw import Finished, by_name, start, write_plugin, write_task

pytestmark = pytest.mark.full

# A gateway is then used up by one attempt, plus the concurrency.
FEW_AGENTS = "from soma_bench_openclaw import _gateway_pool\n_gateway_pool.AGENTS = 1\n"


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    """One run on Mistral, with a task for each way to end. The others run while one stalls."""
    folder = tmp_path_factory.mktemp("endings")
    overflows = iter([Fault(400, "This model's maximum context length is 32000 tokens.")])

    def long(talk):
        if not talk.tools:
            return Say("A summary. [c-long]")
        if talk.turn < 8:
            return Shell(f"seq {talk.turn}00000 {talk.turn}01500")
        return next(overflows, Say())

    short = {
        "a-stall": steps(Stall()),
        "b-capped": lambda talk: Shell(f"echo {'word ' * 4000}"),
        "d-fixed": steps(Shell("ls"), Shell("sed -i 's/- 2/- 1/' lamp.py")),
        "e-refused": steps(Shell("ls"), Fault(400, "No.")),
    }

    def script(talk):
        if "tool user" in " ".join(message["role"] for message in talk.body["messages"]):
            return Fault(400, "Unexpected role 'user' after role 'tool'")
        # A request for a summary need not name its task.
        is_short = any(f"[{name}]" in talk.prompt for name in short)
        return by_name(short)(talk) if is_short else long(talk)

    for name in ("c-long", *short):
        write_task(folder, name)
    (folder / "sitecustomize.py").write_text(FEW_AGENTS)
    flags = ["--sandbox", "local", "--openclaw-command", "--timeout 90 --thinking low"]
    flags += ["--openclaw-plugin-path", write_plugin(folder, "return params")]
    flags += ["--openclaw-max-output", 4000, "--retries", 0, "--max-calls", 40]
    flags += ["--model", "mistralai/devstral-medium", "--concurrency", 2]
    with (
        ScriptedModel(script, provider=Provider(window=128_000)) as model,
        start(folder, model, *flags, env={"PYTHONPATH": folder}) as process,
    ):
        return Finished(folder, model, process.wait())


def test_a_used_up_gateway_is_replaced_without_failing_an_attempt(ran):
    stalled, fixed = ran.row("a-stall"), ran.row("d-fixed")
    assert (fixed["failure"], fixed["metadata"]["patch_evaluation"]["resolved"]) == (None, True)
    assert stalled["metadata"]["gateway_name"] != fixed["metadata"]["gateway_name"]
    assert len({row["metadata"]["gateway_name"] for row in ran.rows}) == 2
    assert len({row["metadata"]["agent_id"] for row in ran.rows}) == 5


def test_mistral_gets_no_user_message_after_a_tool_result(ran):
    requests = ran.requests("d-fixed")
    assert len(requests) == 3
    assert "Active exec sessions" in json.dumps(requests[-1]["messages"][-1])


def test_openclaws_own_timeout_thinking_and_summaries(ran):
    summaries = [each for each in ran.model.exchanges if not each.body.get("tools")]
    row = ran.row("c-long")
    assert row["failure"] is None
    assert (row["metadata"]["compression"]["skipped"], row["metadata"]["agent_summaries"]) == (0, 1)
    assert summaries
    assert ran.model.exchanges[0].body["reasoning_effort"] == "low"
    assert ran.row("e-refused")["failure"]["kind"] == "agent"
    assert ran.row("a-stall")["status"] == "timeout"


def test_an_ending_on_our_own_cap_is_no_verdict(ran):
    row = ran.row("b-capped")
    assert (ran.code, row["failure"]["kind"]) == (1, "infrastructure")
    assert "4,000" in row["failure"]["message"]
    assert "--openclaw-max-output" in row["failure"]["message"]
    assert row["metadata"]["finish_reason"] == "length"
    assert "resolved" not in row["metadata"]["patch_evaluation"]
