"""Small task folders and command lines for testing the runner."""

import contextlib
import json
import shlex
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from soma_bench.testing import TINY_AGENT, Say, Shell, steps
from support import SOMA_BENCH, clean_env, rows, with_flags

FIX = Shell("echo fixed > answer.txt")
SOLVE = steps(Shell("cat answer.txt"), FIX, Say())
TOKENS = ("input_tokens", "cache_read_tokens", "cache_creation_tokens", "output_tokens")
PRICES = "input=1,output=1,cache_read=1,cache_write=1"
CHECK = ["grep", "-q", "fixed", "answer.txt"]

POST = """
import json, os, urllib.error, urllib.request
def call(path, body, token=os.environ["OPENAI_API_KEY"], **headers):
    data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
    headers["Authorization"] = f"Bearer {token}"
    request = urllib.request.Request(os.environ["ANTHROPIC_BASE_URL"] + path, data, headers)
    try:
        return urllib.request.urlopen(request)
    except urllib.error.HTTPError as error:
        return error
HELLO = {"model": "x", "messages": [{"role": "user", "content": "hello"}]}
"""
"""The start of an agent's source that makes raw calls."""

SHORTENING_MINER = """
def compress_messages(messages):
    return [m | {"content": "cut"} if m["role"] == "tool" else m for m in messages]
"""


def make_tasks(parent, count=1, check=CHECK):
    """Tasks t00, t01, ... that are solved by writing `fixed` into answer.txt."""
    for number in range(count):
        folder = parent / "tasks" / f"t{number:02}"
        (folder / "repo").mkdir(parents=True)
        (folder / "repo/answer.txt").write_text("broken\n")
        task = {"instruction": f"Mend t{number:02}.", "checks": [check]}
        (folder / "task.yaml").write_text(json.dumps(task))
    return parent / "tasks"


def run_args(*extra, agent=TINY_AGENT, sandbox="local", prices=PRICES):
    """`run` on ./tasks into ./out. Prices are given, which spares loading the price list."""
    command = agent if isinstance(agent, str) else shlex.join(agent)
    usual = {
        "--backend": "command",
        "--command": command,
        "--tasks": "tasks",
        "--output-dir": "out",
        "--sandbox": sandbox,
        "--retry-delay": "0",
        "--prices": prices,
    }
    return ["run", *with_flags(usual, extra)]


def as_openrouter(env):
    """A test provider's variables, under the names that make it count as OpenRouter."""
    pair = {"OPENROUTER_BASE_URL": env["LLM_BASE_URL"], "OPENROUTER_API_KEY": env["LLM_API_KEY"]}
    return env | {"LLM_BASE_URL": "", "LLM_API_KEY": "", **pair}


def python_agent(source):
    """An agent that can import the test environment's packages, on the local sandbox."""
    return [sys.executable, "-c", source]


def start(args, cwd, env=None, **options):
    return subprocess.Popen(
        [SOMA_BENCH, *args],
        cwd=cwd,
        env=clean_env(env),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def counts(usage):
    """The four token counts and the calls, of a `Usage` or of a row's `token_usage`."""
    if isinstance(usage, dict):
        return [usage[name] for name in (*TOKENS, "model_calls_count")]
    return [getattr(usage, name) for name in (*TOKENS, "calls")]


def assert_tokens_equal_bill(found, bill):
    """Rows against the rough provider's own bill."""
    metered = [sum(row["metadata"]["token_usage"][name] for row in found) for name in TOKENS]
    kinds = ("input", "cache_read", "cache_write", "output")
    assert metered == [sum(line[kind] for line in bill) for kind in kinds]


def metadata(folder):
    """Of the only row in a test's run."""
    (row,) = rows(folder / "out")
    return row["metadata"]


@contextlib.contextmanager
def serving(answer):
    """A provider on loopback. `answer(path, body)` gives a status, and JSON or events."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *args):
            pass

        def do_POST(self):
            raw = self.rfile.read(int(self.headers.get("content-length", 0)))
            seen.append(raw)
            status, content = answer(self.path, json.loads(raw or "null"))
            text = json.dumps(content)
            if isinstance(content, tuple):
                lines = (each if each == "[DONE]" else json.dumps(each) for each in content)
                text = "".join(f"data: {line}\n\n" for line in lines)
            self.send_response(status)
            if isinstance(content, tuple):
                self.send_header("content-type", "text/event-stream")
            self.end_headers()
            self.wfile.write(text.encode())

        do_GET = do_POST

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        try:
            env = {"LLM_MODEL": "scripted", "LLM_BASE_URL": url, "LLM_API_KEY": "sk-test"}
            yield SimpleNamespace(env=env, seen=seen)
        finally:
            server.shutdown()
