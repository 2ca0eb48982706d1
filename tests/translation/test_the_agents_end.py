"""What the agent is told of errors, waits and counts, and what its row then says."""

import json
import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest

from soma_bench import UsageError, hookimpl
from soma_bench._proxy import translating
from soma_bench.recording import read_calls
from soma_bench.testing import Fault, Say
from support import BASE_IMAGE, eventually
from support.core import POST, python_agent, serving
from support.translation import IMAGE, chat_reply

ASK = (
    POST
    + """
def ask(words, path="/v1/messages?beta=true", **fields):
    body = {"model": "x", "messages": [{"role": "user", "content": words}], **fields}
    return call(path, body, **{"anthropic-beta": "b", "x-run-id": "7"})
def show(reply):
    print(json.dumps([reply.status, reply.headers["x-should-retry"], reply.read().decode()]))
"""
)
USAGE = {"prompt_tokens": 100, "completion_tokens": 5, "prompt_cache_hit_tokens": 60}
GOOD = chat_reply(content="Yes") | {"usage": USAGE}
TOO_LONG = {"error": {"code": "context_length_exceeded", "message": "Far too much."}}


@pytest.fixture
def run_agent(soma_run, soma_task):
    """Runs a Python agent that may `ask` and `show`. Gives its result and what it has shown."""

    def run(source, provider, **flags):
        usual = {"translate": True, "provider_retries": 0, "prices": "input=1,output=1"}
        command = shlex.join(python_agent(ASK + source))
        task = soma_task("Ask.", {"a": ""}, "true")
        (result,) = soma_run(
            [task], provider, backend="command", command=command, grade=False, **usual | flags
        ).results
        lines = (folder_of(result) / "stdout.log").read_text().splitlines()
        return result, [json.loads(line) for line in lines]

    return run


def folder_of(result):
    return Path(result.run_dir, result.attempt_dir)


def last_words(body):
    return body["messages"][-1]["content"]


def test_errors_keep_their_meaning_in_anthropics_form(run_agent):
    answers = {
        "fine": (200, GOOD),
        "busy": (429, {"error": {"message": "Slow down."}}),
        "down": (503, "No capacity."),
        "bad": (422, {"detail": "Odd."}),
        "long": (413, TOO_LONG),
        "long inside": (200, (TOO_LONG,)),
        "cut": (200, ({"choices": [{"delta": {"content": "Half"}}]},)),
        "filtered": (200, ({"error": {"code": "content_filter"}},)),
    }
    source = f"for words in {[*answers, 'fine']}: show(ask(words, stream=words != 'fine'))"
    with serving(lambda path, body: answers[last_words(body)]) as provider:
        result, (fine, *failed, _) = run_agent(source, provider)
    assert json.loads(fine[2])["usage"] == {
        "input_tokens": 40,
        "cache_read_input_tokens": 60,
        "cache_creation_input_tokens": 0,
        "output_tokens": 5,
    }
    errors = [(status, json.loads(body)["error"]) for status, _, body in failed]
    assert [(status, error["type"]) for status, error in errors] == [
        (429, "rate_limit_error"),
        (503, "overloaded_error"),
        (422, "invalid_request_error"),
        (400, "invalid_request_error"),
        (400, "invalid_request_error"),
        (502, "api_error"),
        (400, "invalid_request_error"),
    ]
    assert result.metadata["request_fallbacks"] == []
    assert "Slow down." in errors[0][1]["message"]
    is_overflow = [error["message"].startswith("prompt is too long") for _, error in errors]
    assert is_overflow == [False, False, False, True, True, False, False]


def test_pings_fill_a_wait_in_which_the_call_can_still_be_tried_again(
    run_agent, monkeypatch, tmp_path
):
    monkeypatch.setattr(translating, "PING_SECONDS", 0.01)
    answers = [(503, "No capacity."), (200, GOOD), (400, TOO_LONG)]

    def answer(path, body):
        eventually((tmp_path / last_words(body)).exists)
        return answers.pop(0)

    source = f"""
for words in ("first", "second"):
    reply = ask(words, stream=True)
    assert reply.readline() == b"event: ping\\n"
    open({str(tmp_path)!r} + "/" + words, "w").close()
    show(reply)
"""
    with serving(answer) as provider:
        result, (first, second) = run_agent(source, provider, provider_retries=1, retry_delay=0)
    assert result.metadata["provider_retries"] == 1
    assert '"text":"Yes"' in first[2]
    assert first[2].endswith('data: {"type":"message_stop"}\n\n')
    assert "event: error\n" in second[2]
    assert "prompt is too long" in second[2]


def test_a_loss_shows_in_the_row_and_a_refusal_is_no_verdict(run_agent, scripted_model):
    model = scripted_model(lambda talk: Say("Yes"))
    source = f"show(ask([{IMAGE}])); show(ask([{{'type': 'hologram'}}])); exit(1)"
    result, (went_on, refused) = run_agent(source, model)
    assert (went_on[0], refused[:2]) == (200, [400, "false"])
    cause = "messages.0.content.0 is a block of the type 'hologram'"
    assert cause in refused[2]
    assert result.failure.kind == "infrastructure"
    assert cause in result.failure.message
    assert "--no-translate" in result.failure.message
    figures = {"name": "messages-to-chat", "requests": 1, "refused": 1, "losses": {"image": 1}}
    assert result.metadata["translation"] == figures
    assert ["image" in each or cause in each for each in result.warnings] == [True, True]
    unsent = list(read_calls(folder_of(result)))[-1]
    assert (unsent.sent, last_words(unsent.request)) == (None, [{"type": "hologram"}])

    (exchange,) = model.exchanges
    assert exchange.path == "/v1/chat/completions"
    assert "anthropic-beta" not in exchange.headers
    assert exchange.headers["x-run-id"] == "7"


def test_a_simpler_request_after_an_untranslatable_one_shows_in_the_row(run_agent, scripted_model):
    own = {"name": "search", "input_schema": {}}
    source = f"ask('Go', tools=[{{'type': 'search'}}]); ask('Go', tools=[{own}])"
    result, _ = run_agent(source, scripted_model(lambda talk: Say("Yes")))
    assert (result.failure, result.metadata["request_fallbacks"]) == (None, ["tools"])


def test_repairs_cache_marks_and_controls_work_on_the_translated_call(
    run_agent, scripted_model, tmp_path
):
    (tmp_path / "spoil.py").write_text(
        "def compress_messages(messages): return [m | {'content': 'spoilt'} for m in messages]"
    )

    def script(talk):
        if "max_tokens" in talk.body:
            return Fault(400, "Use 'max_completion_tokens' instead.")
        return Fault(400, "Spoilt.") if "spoilt" in json.dumps(talk.body) else Say("Yes")

    source = """
history = [{"role": role, "content": "Go"} for role in ("user", "assistant", "user")]
ask("Go", max_tokens=99)
ask("", messages=history)
"""
    model = scripted_model(script)
    needs_marks = SimpleNamespace(env=model.env | {"LLM_MODEL": "claude-sonnet-4-5"})
    result, _ = run_agent(source, needs_marks, miner=tmp_path / "spoil.py", retry_delay=0)
    assert result.request_repairs == {"max_tokens sent as max_completion_tokens"}
    assert result.failure.kind == "miner"
    accepted = [call for call in read_calls(folder_of(result)) if call.status == 200]
    assert [(call.control, call.marked_by_proxy) for call in accepted] == [
        (False, True),
        (True, True),
    ]
    assert result.usage.total_tokens == model.billed().total_tokens


COUNT, DOWN, ESTIMATE = (200, {"input_tokens": 77}), (503, {}), 2
ROUTERS_400 = (400, {"error": {"message": "Provider returned error"}})


@pytest.mark.parametrize(
    ("answers", "told"),
    [
        ([DOWN, ROUTERS_400, COUNT, (401, {}), DOWN, (404, {}), (200, {}), COUNT], [77, 77]),
        ([(400, {"error": {"message": "Odd."}}), COUNT], [None, 77]),
        ([(404, {})], [ESTIMATE, ESTIMATE]),
        ([(200, "<html>")], [ESTIMATE, ESTIMATE]),
        ([DOWN] * 3, [ESTIMATE, ESTIMATE]),
    ],
)
def test_counts_are_all_the_providers_or_all_ours(run_agent, answers, told):
    source = "for _ in 'ab': show(ask('Count it', '/v1/messages/count_tokens'))"
    waiting = iter(answers)
    with serving(lambda path, body: next(waiting, COUNT)) as provider:
        flags = {"translate": False, "provider_retries": 5, "retry_delay": 0}
        result, shown = run_agent(source, provider, **flags)
    assert [json.loads(body).get("input_tokens") for _, _, body in shown] == told
    assert len(provider.seen) == len(answers)
    estimated = told.count(ESTIMATE)
    assert result.metadata["token_counts"] == {"forwarded": 2 - estimated, "estimated": estimated}
    assert (result.usage.calls, result.usage.failed_calls, result.failure) == (0, 0, None)


def test_a_lasting_fault_of_an_endpoint_that_gives_counts_is_no_verdict(run_agent):
    source = "for _ in 'ab': ask('Count it', '/v1/messages/count_tokens')"
    waiting = iter([COUNT])
    with serving(lambda path, body: next(waiting, DOWN)) as provider:
        result, _ = run_agent(source, provider, translate=False, retries=0)
    assert (result.failure.kind, result.failure.retryable) == ("infrastructure", True)
    assert "A count of tokens failed" in result.failure.message
    assert result.metadata["token_counts"] == {"forwarded": 1, "estimated": 0}


def test_refused_routes_are_counted(run_agent, scripted_model):
    source = """
for path in ["/v1/files?a=1", "/v1/files", "/" + os.environ["MY_KEY"], *range(1000, 1030)]:
    call(path if isinstance(path, str) else "/" + str(path) * 99, None)
"""
    model, secret = scripted_model(lambda talk: Say()), "MY_KEY=sk-0123456789abcdef"
    result, _ = run_agent(source, model, translate=False, command_env=secret)
    assert result.metadata["translation"] is None
    refused = result.metadata["refused_routes"]
    assert (refused["GET /v1/files"], refused["others"], sum(refused.values())) == (2, 12, 33)
    assert max(map(len, refused)) == 100
    assert "0123456789" not in json.dumps(refused)


def test_an_arm_cannot_have_two_translations(run_agent, soma_registry, scripted_model):
    second = SimpleNamespace(name="second", summary="On.", options=(), translator=lambda *_: True)

    class Plugin:
        @hookimpl
        def soma_bench_translations(self):
            return [second]

    soma_registry.register(Plugin(), "second")
    with pytest.raises(UsageError, match="messages-to-chat and second are on"):
        run_agent("", scripted_model(lambda talk: Say()))


@pytest.mark.docker
def test_claude_code_goes_on_past_an_image_repeated_ids_and_an_overflow(
    soma_run, soma_task, monkeypatch
):
    monkeypatch.setattr(translating, "PING_SECONDS", 0.01)
    png = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="  # noqa: E501
    steps = [
        ("Bash", {"command": f"echo {png} | base64 -d > /tmp/a.png"}),
        ("Read", {"file_path": "/tmp/a.png"}),
        ("Bash", {"command": "echo third"}),
        ("Bash", {"command": "echo lit > lamp"}),
    ]
    accepted = []

    def answer(path, body):
        history = json.dumps(body["messages"])
        message = {"content": "<summary>The lamp is left.</summary>"}
        if "<summary>" not in history:  # which its request for a summary has
            if history.count('"tool_call_id"') == 3:
                return 400, TOO_LONG
            if steps:
                name, arguments = steps.pop(0)
                function = {"name": name, "arguments": json.dumps(arguments)}
                message = {"reasoning": "Hm", "tool_calls": [{"id": "same", "function": function}]}
        accepted.append(body["messages"])
        return 200, chat_reply(**message) | {"usage": USAGE}

    task = soma_task("Light the lamp.", {"lamp": "dark"}, "grep -q lit lamp")
    flags = {"sandbox": "docker", "default_image": BASE_IMAGE, "context_window": 200_000}
    with serving(answer) as provider:
        (result,) = soma_run([task], provider, backend="claude-code", **flags).results
    assert (result.solved, result.failure, result.summaries) == (True, None, 1)
    assert result.usage.total_tokens == 105 * len(accepted)
    assert result.metadata["translation"]["losses"]["image"] > 0
    first, second, third = accepted[:3]
    assert (second[: len(first)], third[: len(second)]) == (first, second)
    assert [each["content"] for each in third if each["role"] == "tool"][-1] == "[image]"
    assert [each["reasoning_content"] for each in third if "tool_calls" in each] == ["Hm", "Hm"]
