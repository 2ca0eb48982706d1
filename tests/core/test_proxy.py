"""The proxy as agents see it, through real runs of the command backend."""

import json
import os
import shlex
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import soma_bench
from soma_bench._proxy.sending import tls_for
from soma_bench.recording import read_calls
from soma_bench.testing import TINY_AGENT, Fault, Say, ScriptedModel, ToolCall
from support import eventually, rough_provider, rows
from support.core import (
    POST,
    SHORTENING_MINER,
    SOLVE,
    counts,
    make_tasks,
    metadata,
    python_agent,
    run_args,
    serving,
)

SDKS = """
import json, anthropic, openai
def talk(label):
    return [{"role": "user", "content": text} for text in ("shared " * 50, label, "go on")]
client, claude, seen = openai.OpenAI(), anthropic.Anthropic(), {}

reply = client.chat.completions.create(model="x", messages=talk("chat whole"))
seen["chat whole"] = reply.choices[0].message.content
stream = client.chat.completions.create(model="x", messages=talk("chat stream"), stream=True)
seen["chat stream"] = "".join(c.choices[0].delta.content or "" for c in stream if c.choices)

seen["resp whole"] = client.responses.create(model="x", input=talk("resp whole")).output_text
with client.responses.stream(model="x", input=talk("resp stream")) as stream:
    seen["resp stream"] = stream.get_final_response().output_text

reply = claude.messages.create(model="x", max_tokens=9, messages=talk("anth whole"))
seen["anth whole"] = reply.content[0].text
with claude.messages.stream(model="x", max_tokens=9, messages=talk("anth stream")) as stream:
    seen["anth stream"] = stream.get_final_text()
print(json.dumps(seen))
"""


def attempt(tmp_path):
    return tmp_path / "out/instances/t00/command"


def printed(tmp_path):
    return json.loads((attempt(tmp_path) / "stdout.log").read_text())


@pytest.mark.full
def test_the_real_sdks_work_and_every_call_is_metered_as_billed(cli, tmp_path):
    make_tasks(tmp_path)
    with ScriptedModel(lambda talk: Say("héllo \u2028 wörld")) as model:
        assert cli(*run_args(agent=python_agent(SDKS)), env=model.env).returncode == 0
    assert list(printed(tmp_path).values()) == ["héllo \u2028 wörld"] * 6
    calls = list(read_calls(attempt(tmp_path)))
    assert [call.wire for call in calls] == ["chat"] * 2 + ["responses"] * 2 + ["anthropic"] * 2
    assert [counts(call.usage) for call in calls] == [counts(e.usage) for e in model.exchanges]
    assert all(all(counts(call.usage)) for call in calls[1:]), "every kind of token was billed"
    assert {call.reply["content"] for call in calls} == {"héllo \u2028 wörld"}
    assert [call.sent for call in calls] == [exchange.body for exchange in model.exchanges]
    assert counts(rows(tmp_path / "out")[0]["metadata"]["token_usage"]) == counts(model.billed())


def test_tool_calls_are_recorded_alike_streamed_or_whole_on_every_wire(cli, tmp_path):
    make_tasks(tmp_path)
    agent = f"""{POST}
for path in ("/v1/chat/completions", "/v1/responses", "/v1/messages"):
    for stream in (False, True):
        call(path, HELLO | {{"stream": stream}}).read()
"""
    with ScriptedModel(lambda talk: ToolCall("look", {"path": "a b"})) as model:
        cli(*run_args(agent=python_agent(agent)), env=model.env)
    functions = [call.reply["tool_calls"][0]["function"] for call in read_calls(attempt(tmp_path))]
    assert functions == [{"name": "look", "arguments": '{"path": "a b"}'}] * 6


def test_the_model_is_pinned_and_all_else_goes_through_as_it_came(cli, tmp_path):
    make_tasks(tmp_path)
    odd = {"role": "assistant", "content": "cut \ud83d", "reasoning_content": "why"}
    body = {"model": "dearer", "messages": [odd], "stream": True, "prompt_cache_key": "k"}
    agent = f"{POST}\ncall('/v1/chat/completions', {body | {'models': ['x']}!r}, Mine='1').read()"
    with ScriptedModel(lambda talk: Say()) as model:
        env = model.env | {"LLM_API_VERSION": "2026-01"}
        cli(*run_args("--header", "X-Run-Id: 7", agent=python_agent(agent)), env=env)
    (exchange,) = model.exchanges
    assert exchange.body == body | {"model": "scripted", "stream_options": {"include_usage": True}}
    assert (exchange.headers["mine"], exchange.headers["x-run-id"]) == ("1", "7")
    assert exchange.path.endswith("?api-version=2026-01")
    assert next(read_calls(attempt(tmp_path))).request["messages"] == [odd]


def test_only_model_routes_with_the_attempts_token_are_forwarded(cli, tmp_path):
    make_tasks(tmp_path)
    agent = f"""{POST}
def status(*args, **options):
    try:
        return call(*args, **options).status
    except urllib.error.URLError:  # refused before the whole body was sent
        return 413
print(json.dumps([
    status("/v1/chat/completions", HELLO, token="guess"),
    status("/v1/files", HELLO),
    status("/v1/chat/completions", b"[not json"),
    status("/v1/chat/completions", b"[" * 100_000),
    status("/v1/chat/completions", b" " * (65 << 20)),
    json.load(call("/v1/models", None))["data"][0]["id"],
]))
"""
    with ScriptedModel(lambda talk: Say()) as model:
        cli(*run_args(agent=python_agent(agent)), env=model.env)
    assert printed(tmp_path) == [401, 404, 400, 400, 413, "scripted"]
    assert model.exchanges == []


def test_a_token_dies_with_its_attempt(cli, tmp_path):
    make_tasks(tmp_path, 2)
    agent = f"""{POST}
saved = {str(tmp_path / "token")!r}
if os.path.exists(saved):
    print(call("/v1/chat/completions", HELLO, token=open(saved).read()).status)
open(saved, "w").write(os.environ["OPENAI_API_KEY"])
"""
    with ScriptedModel(lambda talk: Say()) as model:
        cli(*run_args(agent=python_agent(agent)), env=model.env)
    assert (tmp_path / "out/instances/t01/command/stdout.log").read_text() == "401\n"


def test_the_key_reaches_neither_the_agent_nor_any_file_even_if_the_provider_quotes_it(
    cli, tmp_path
):
    make_tasks(tmp_path)
    agent = f"{POST}\nprint(os.environ, call('/v1/chat/completions', HELLO).read())"
    key = "sk-the-real-key"
    with ScriptedModel(lambda talk: Fault(403, f"{key} may not."), api_key=key) as model:
        ran = cli(*run_args(agent=python_agent(agent)), env=model.env)
    assert "[redacted] may not." in (attempt(tmp_path) / "stdout.log").read_text()
    files = [path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert key.encode() not in b"".join([*files, ran.stdout.encode(), ran.stderr.encode()])


def test_a_quoted_key_is_kept_from_the_agent_even_if_it_arrives_in_two_pieces(cli, tmp_path):
    class Provider(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.wfile.write(b"HTTP/1.0 403 Forbidden\r\n\r\nsk-the-")
            time.sleep(0.2)
            self.wfile.write(b"real-key may not.")

    make_tasks(tmp_path)
    agent = f"{POST}\nprint(json.dumps(list(call('/v1/chat/completions', HELLO).read())))"
    with HTTPServer(("127.0.0.1", 0), Provider) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        flags = ["--model", "m", "--base-url", f"http://127.0.0.1:{server.server_port}"]
        cli(*run_args(*flags, agent=python_agent(agent)), env={"LLM_API_KEY": "sk-the-real-key"})
    assert bytes(printed(tmp_path)) == b"[redacted] may not."


def test_bytes_go_through_as_they_arrive(cli, tmp_path):
    """The provider holds back the rest of its stream until the agent has seen the start."""
    make_tasks(tmp_path)
    seen = tmp_path / "seen"
    first = b'data: {"choices":[{"delta":{"content":"a"}}]}\n\n'
    rest = b': OPENROUTER PROCESSING\n\ndata: {"choices":[{"finish_reason":"stop"}],"usage":'
    rest += b'{"prompt_tokens":7,"completion_tokens":2,"cost":0.25}}\n\ndata: [DONE]\n\n'

    class Provider(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.wfile.write(b"HTTP/1.0 200 OK\r\ncontent-type: text/event-stream\r\n\r\n" + first)
            eventually(seen.exists, 30)
            self.wfile.write(rest)

    agent = f"""{POST}
reply = call("/v1/chat/completions", HELLO | {{"stream": True}})
start = reply.readline()
open({str(seen)!r}, "w")
print(json.dumps((start + reply.read()).decode()))
"""
    with HTTPServer(("127.0.0.1", 0), Provider) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        cli(*run_args("--model", "m", "--base-url", url, "--keyless", agent=python_agent(agent)))
    assert printed(tmp_path).encode() == first + rest
    usage = rows(tmp_path / "out")[0]["metadata"]["token_usage"]
    assert (counts(usage), usage["cost_usd"]) == ([7, None, 0, 2, 1], 0.25)


def test_repeated_requests_are_each_billed_and_marked(cli, tmp_path):
    make_tasks(tmp_path)
    agent = f"{POST}\nfor _ in range(5): call('/v1/chat/completions', HELLO).read()"
    with ScriptedModel(lambda talk: Say()) as model:
        cli(*run_args(agent=python_agent(agent)), env=model.env)
    assert [call.repeated for call in read_calls(attempt(tmp_path))] == [False] + [True] * 4
    assert rows(tmp_path / "out")[0]["metadata"]["token_usage"]["model_calls_count"] == 5


def test_a_request_that_the_miner_cannot_be_shown_is_counted_and_warned_of(cli, tmp_path):
    make_tasks(tmp_path)
    agent = f"{POST}\ncall('/v1/responses', {{'model': 'x'}}).read()"
    with ScriptedModel(lambda talk: Say()) as model:
        ran = cli(*run_args("--miner", "identity", agent=python_agent(agent)), env=model.env)
    compression = rows(tmp_path / "out")[0]["metadata"]["compression"]
    assert (compression["calls"], compression["skipped"]) == (0, 1)
    assert "could not be shown 1 request" in ran.stderr


@pytest.mark.full
def test_concurrent_attempts_each_get_their_own_tokens(cli, tmp_path):
    concurrency = 8
    make_tasks(tmp_path, concurrency)
    with ScriptedModel(SOLVE) as model:
        cli(*run_args("--concurrency", concurrency), env=model.env)
    metered = {row["instance_id"]: row["metadata"]["token_usage"] for row in rows(tmp_path / "out")}
    assert len(metered) == concurrency
    for name, usage in metered.items():
        assert counts(usage) == counts(model.billed(f"Mend {name}."))


def test_a_reply_is_not_altered_where_it_happens_to_hold_a_dummy_key(cli, tmp_path):
    make_tasks(tmp_path)
    with ScriptedModel(lambda talk: Say("a placeholder"), api_key="placeholder") as model:
        cli(*run_args(), env=model.env)
    assert (attempt(tmp_path) / "stdout.log").read_text() == "a placeholder\n"


@pytest.mark.full
def test_large_integers_and_nan_reach_the_provider_as_the_agent_wrote_them(cli, tmp_path):
    make_tasks(tmp_path)
    (tmp_path / "shorten.py").write_text(SHORTENING_MINER)
    big = 123456789012345678901234567890
    agent = f"""{POST}
for odd in ({big}, float("nan")):
    said = [{{"role": "user", "content": "go"}}, {{"role": "assistant", "content": "a", "n": odd}}]
    history = [*said, {{"role": "tool", "content": "long"}}]
    call("/v1/chat/completions", {{"messages": history, "tools": [{{"maximum": odd}}]}}).read()
"""
    with serving(lambda path, body: (200, {"choices": [{"finish_reason": "stop"}]})) as provider:
        arms = ["--baseline", "--miner", "shorten.py"]
        cli(*run_args(*arms, agent=python_agent(agent)), env=provider.env)
    assert [raw.count(str(big).encode()) for raw in provider.seen] == [2, 0, 2, 0]
    assert provider.seen[1].count(b"NaN") == 2
    assert b'"cut"' in provider.seen[2]


def test_a_compressed_request_is_forwarded(cli, tmp_path):
    make_tasks(tmp_path)
    agent = f"""{POST}
import brotli, gzip
try:
    from compression import zstd
except ImportError:
    from backports import zstd
for name, codec in (("zstd", zstd), ("gzip", gzip), ("br", brotli)):
    data = codec.compress(json.dumps(HELLO).encode())
    assert call("/v1/chat/completions", data, **{{"Content-Encoding": name}}).status == 200
"""
    with ScriptedModel(lambda talk: Say()) as model:
        cli(*run_args(agent=python_agent(agent)), env=model.env)
    assert [exchange.text for exchange in model.exchanges] == ["hello"] * 3


def test_counting_tokens_is_served_and_is_no_model_call(cli, tmp_path):
    make_tasks(tmp_path)
    agent = f"{POST}\nprint(call('/v1/messages/count_tokens', HELLO).read().decode())"
    with rough_provider([]) as provider:
        cli(*run_args(agent=python_agent(agent)), env=provider.env)
    assert printed(tmp_path) == {"input_tokens": 9}
    assert counts(metadata(tmp_path)["token_usage"]) == [0, 0, 0, 0, 0]


def test_certificates_are_checked_even_on_a_python_that_came_with_no_authorities(monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", os.devnull)
    monkeypatch.setenv("SSL_CERT_DIR", os.devnull)
    context = tls_for("https://provider.invalid/v1")
    assert context.cert_store_stats()["x509_ca"] > 50
    assert context.verify_mode == ssl.CERT_REQUIRED


def test_a_slow_ledger_holds_up_no_other_attempt(tmp_path):
    """As under Ray, where each entry is a round trip. It is released by the other's progress."""
    make_tasks(tmp_path, 2)
    other_is_done, waited = threading.Event(), []

    class SlowLedger:
        def __init__(self, real):
            self.admit, self.pin, self.real = real.admit, real.pin, real

        def charge(self, key, usage):
            if key[0] == "t00":
                waited.append(other_is_done.wait(60))
            self.real.charge(key, usage)

    class Executor:
        name, summary, options = "slow", "Its ledger is slow.", ()

        def open(self, context, ledger):
            return soma_bench.Worker(context, SlowLedger(ledger))

        @soma_bench.hookimpl
        def soma_bench_executors(self):
            return [self]

    def script(talk):
        if "t01" in talk.prompt and talk.turn == 2:
            other_is_done.set()
        elif "t01" in talk.prompt:
            eventually(lambda: "t00" in str([each.body for each in model.exchanges]))
        return SOLVE(talk)

    registry = soma_bench.Registry.discover()
    registry.register(Executor(), "slow")
    flags = {"backend": "command", "command": shlex.join(TINY_AGENT), "executor": "slow"}
    flags |= {"tasks": tmp_path / "tasks", "output_dir": tmp_path / "out", "concurrency": 2}
    with ScriptedModel(script) as model:
        settings = soma_bench.Settings(flags | {"sandbox": "local"}, model.env)
        soma_bench.execute(registry, soma_bench.Plan.of(registry, settings))
    assert waited == [True] * 3
