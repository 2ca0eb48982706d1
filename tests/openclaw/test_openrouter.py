"""What hosted models need of OpenClaw's requests. Behind the proxy it cannot see its provider."""

import json

import pytest

from soma_bench.recording import read_calls
from soma_bench.testing import ScriptedModel, steps
from support.core import POST, as_openrouter, make_tasks, python_agent, run_args, serving
from support.openclaw import Finished, start, write_task

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    """Two tool calls with signatures, as OpenRouter streams Gemini's."""
    folder, model = tmp_path_factory.mktemp("gemini"), "google/gemini-3-pro"

    def answer(path, body):
        if body is None:
            return 200, {"data": [{"id": model, "context_length": 262_144}]}
        turn = sum(message["role"] == "tool" for message in body["messages"])
        delta, finish = {"content": "Done."}, "stop"
        if turn < 2:
            name, command = (
                f"tool_exec_{turn}",
                json.dumps({"command": "sed -i 's/- 2/- 1/' lamp.py"}),
            )
            function = {"name": "exec", "arguments": command}
            call = {"index": 0, "id": name, "type": "function", "function": function}
            signed = {"type": "reasoning.encrypted", "id": name, "data": "c2lnbmVk"}
            delta, finish = {"tool_calls": [call], "reasoning_details": [signed]}, "tool_calls"
        usage = {"prompt_tokens": len(json.dumps(body)) // 4, "completion_tokens": 9}
        last = {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}], "usage": usage}
        return 200, ({"choices": [{"index": 0, "delta": delta}]}, last)

    write_task(folder, "lamp")
    with (
        serving(answer) as provider,
        start(
            folder,
            provider,
            "--sandbox",
            "local",
            "--model",
            model,
            env=as_openrouter(provider.env),
        ) as process,
    ):
        ran = Finished(folder, provider, process.wait())
    row = ran.row("lamp")
    assert (row["failure"], row["metadata"]["patch_evaluation"]["resolved"]) == (None, True)
    return ran


def test_geminis_signature_still_names_its_call_and_the_window_is_the_endpoints(ran):
    row, requests = ran.row("lamp"), [json.loads(raw) for raw in ran.model.seen if raw]
    replayed = requests[1]["messages"][2]
    assert (
        replayed["tool_calls"][0]["id"] == replayed["reasoning_details"][0]["id"] == "tool_exec_0"
    )
    assert row["metadata"]["context_window"] == 262_144


def test_gpt_5_6_gets_a_cache_mark_on_a_message_that_the_next_request_repeats(ran, cli, tmp_path):
    """The proxy places this mark, so OpenClaw's recorded requests need no second gateway."""
    recorded = [call.request for call in read_calls(ran.out / "instances/lamp/openclaw")]
    assert "cache_control" not in json.dumps(recorded)
    (file := tmp_path / "requests.json").write_text(json.dumps(recorded))
    agent = python_agent(f"""{POST}
for request in json.load(open({str(file)!r})):
    call("/v1/chat/completions", request).read()
""")
    make_tasks(tmp_path)
    with ScriptedModel(steps()) as model:
        cli(*run_args("--model", "openai/gpt-5.6", agent=agent), env=as_openrouter(model.env))
    assert len(model.exchanges) == 3
    for exchange in model.exchanges:
        *_, repeated, note = exchange.body["messages"]
        assert "Active exec sessions" in json.dumps(note)
        assert "cache_control" in json.dumps(repeated)
