"""The time that the proxy adds to a 200 kB streamed request with 50 events in reply.

The client runs as the agent of a real run, so metering, pricing and recording are all on. The
model is a stub on loopback that answers at once.
"""

import argparse
import contextlib
import json
import secrets
import shlex
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from harness import SOMA_BENCH, machine, peer, plain_env, plain_tasks, rows, timed, write

CLIENT = Path(__file__).with_name("latency_client.py").read_text()
HEAD = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "gpt-4o"}
EVENTS = [HEAD | {"choices": [{"index": 0, "delta": {"content": "word "}}]}] * 50 + [
    HEAD | {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]},
    HEAD | {"choices": [], "usage": {"prompt_tokens": 50_000, "completion_tokens": 50}},
]
STREAM = "".join(f"data: {each}\n\n" for each in [*map(json.dumps, EVENTS), "[DONE]"]).encode()


class Stub(BaseHTTPRequestHandler):
    """Answers every request with the same stream, in one write."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ncontent-length: %d\r\n\r\n"
        self.wfile.write(head % len(STREAM) + STREAM)


def direct(url: str, key: str = "none") -> list[float]:
    """The client's seconds to the first and the last event, when it calls this URL itself."""
    env = {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": key}
    return json.loads(subprocess.check_output([sys.executable, "-c", CLIENT], env=env))


def through_us(url: str, python: str, *flags: str) -> list[float]:
    """The same, with the client as the agent of a run."""
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        plain_tasks(work / "tasks", 1)
        agent = ["--backend", "command", "--command", shlex.join([python, "-c", CLIENT])]
        model = ["--model", "gpt-4o", "--base-url", url, "--keyless"]
        timed(
            [SOMA_BENCH, "run", *agent, *model, "--tasks", "tasks", "--output-dir", "o", *flags],
            work,
        )
        (row,) = rows(work / "o")
        assert row["metadata"]["token_usage"]["output_tokens"] == 220 * 50
        return json.loads((work / "o" / row["metadata"]["attempt_dir"] / "stdout.log").read_text())


@contextlib.contextmanager
def litellm(program: Path, url: str, key: str) -> Iterator[str]:
    """Serve a LiteLLM proxy in front of `url`, and give its own URL."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    with tempfile.TemporaryDirectory() as folder:
        model = {"model": "openai/gpt-4o", "api_base": url, "api_key": "none"}
        config = {"model_list": [{"model_name": "gpt-4o", "litellm_params": model}]}
        write(Path(folder, "config.yaml"), config | {"general_settings": {"master_key": key}})
        argv = [program, "--config", "config.yaml", "--host", address[0], "--port", str(address[1])]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(argv, cwd=folder, env=plain_env(Path(folder)), **quiet) as server:
            try:
                for _ in range(240):
                    with contextlib.suppress(OSError), socket.create_connection(address):
                        break
                    time.sleep(0.5)
                yield "http://{}:{}/v1".format(*address)
            finally:
                server.terminate()


def main() -> None:
    """Print what each way to the model adds."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image", default="soma-test/base:bookworm", help="an image with python3")
    parser.add_argument("--peers", type=Path, help="also measure LiteLLM, installed in this folder")
    parser.add_argument("--peer-python", default="3.12")
    args = parser.parse_args()
    server = ThreadingHTTPServer(("127.0.0.1", 0), Stub)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/v1"
    base = direct(url)
    print(f"{machine()}; median of 200; direct: {base[0] * 1e3:.1f} and {base[1] * 1e3:.1f} ms")

    def show(name: str, measured: list[float]) -> None:
        first = (measured[0] - base[0]) * 1e3
        last = (measured[1] - base[1]) * 1e3
        print(f"{name:28} +{first:5.1f} ms to the first event, +{last:5.1f} ms to the last")

    local, docker = ("--sandbox", "local"), ("--default-image", args.image)
    show("proxy", through_us(url, sys.executable, *local))
    show("proxy, identity miner", through_us(url, sys.executable, *local, "--miner", "identity"))
    show("tunnel, proxy", through_us(url, "python3", *docker))
    show("tunnel, proxy, identity", through_us(url, "python3", *docker, "--miner", "identity"))
    if args.peers:
        key = "sk-" + secrets.token_hex(16)
        with litellm(peer(args.peers, "litellm", args.peer_python), url, key) as front:
            show("LiteLLM", direct(front, key))


if __name__ == "__main__":
    main()
