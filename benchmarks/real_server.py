"""Whether `identity` comes out equal to the baseline on a real server with a real cache.

It starts llama.cpp's server on a small model. Such a model cannot solve a task, so the agent's
turns are fixed; the token counts and the prefix cache are real. Each task is run in both arms,
one after the other, so that the second always finds the cache that the first has filled.
"""

import argparse
import contextlib
import json
import shlex
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from harness import SOMA_BENCH, machine, plain_env, plain_tasks, timed

AGENT = """
import json, os, sys, urllib.request
task = int(sys.argv[-1].strip("Task.\\n "))
issue = " ".join(f"Case {task}.{n} fails." for n in range(40))
def said(role, text):
    return {"role": role, "content": text}
messages = [said("system", "You fix bugs. Be brief."), said("user", issue)]
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
for turn in range(3 + task % 3):
    body = {"messages": messages, "max_tokens": 8, "temperature": 0, "stream": turn % 2 == 0}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)).read()
    output = " ".join(f"test_{task}_{turn}_{n} passed." for n in range(4 + task % 5))
    messages += [said("assistant", "I run the tests."), said("user", output)]
open("out.txt", "w").write("ok")
"""
PRICES = "input=1,output=4,cache_read=0.1"


@contextlib.contextmanager
def llama_server(program: Path, model: Path, home: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    argv = [program, "-m", model, "--host", "127.0.0.1", "--port", str(port), "--offline"]
    argv += ["--no-ui", "-np", "1", "-c", "8192", "-t", "1", "-tb", "1"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(argv, env=plain_env(home), **quiet) as server:
        try:
            for _ in range(240):
                with contextlib.suppress(OSError):
                    urllib.request.urlopen(f"http://127.0.0.1:{port}/health").close()
                    break
                time.sleep(0.5)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("server", type=Path, help="the program llama-server")
    parser.add_argument("model", type=Path, help="a small chat model's GGUF file")
    parser.add_argument("--tasks", type=int, default=20)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        plain_tasks(work / "tasks", args.tasks)
        with llama_server(args.server.absolute(), args.model.absolute(), work) as url:
            run = [SOMA_BENCH, "run", "--tasks", "tasks", "--output-dir", "o", "--sandbox", "local"]
            run += ["--backend", "command", "--command", shlex.join([sys.executable, "-c", AGENT])]
            run += ["--model", "small", "--base-url", url, "--keyless", "--prices", PRICES]
            for number in range(args.tasks):
                for arm in ([], ["--miner", "identity"]):
                    timed([*run, "--instance-id", f"t{number}", *arm], work)
        card = json.loads((work / "o/scorecard.json").read_text())
    print(f"{machine()}; {args.tasks} tasks; blockers: {card['comparison_blockers'] or 'none'}")
    print("retries at the proxy:", sum(arm["provider_retries"] for arm in card["arms"].values()))
    comparison = card["comparisons"]["identity"]
    for name in ("billed_cost_ratio", "cost_ratio", "weighted_token_ratio"):
        print(f"{name:22}", "{value:.3f} ({low:.3f} to {high:.3f})".format(**comparison[name]))
    ratio = comparison["cost_ratio"]
    if abs(ratio["value"] - 1) > 0.03 or not ratio["low"] <= 1 <= ratio["high"]:
        sys.exit("The arms did not come out equal.")


if __name__ == "__main__":
    main()
