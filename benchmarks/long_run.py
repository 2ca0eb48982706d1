"""Whether time and memory per attempt stay flat as a run grows, and 64 attempts at once add up.

Every attempt runs on the local sandbox and calls a scripted model through the proxy.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from harness import SOMA_BENCH, machine, plain_env, plain_tasks, rows
from soma_bench.testing import TINY_AGENT, ScriptedModel, Shell, steps

# One model call with no interpreter to start, so that what is measured is the runner.
ONE_CALL = r"""
address=${ANTHROPIC_BASE_URL#http://}; body='{"messages":[{"role":"user","content":"Hello."}]}'
exec 3<>"/dev/tcp/${address%:*}/${address#*:}"
printf 'POST /v1/chat/completions HTTP/1.0\r\nauthorization: Bearer %s\r\n' "$OPENAI_API_KEY" >&3
printf 'content-length: %d\r\n\r\n%s' ${#body} "$body" >&3
cat <&3 && echo ok > out.txt
"""


def run(work: Path, model: ScriptedModel, agent: list[str], *flags: object) -> tuple[float, float]:
    """Wall seconds, and the peak resident MB."""
    argv = [SOMA_BENCH, "run", "--backend", "command", "--command", shlex.join(agent)]
    argv += ["--tasks", "tasks", "--output-dir", "o", "--sandbox", "local", *map(str, flags)]
    argv += ["--prices", "input=1,output=1,cache_read=1,cache_write=1"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    started = time.perf_counter()
    with subprocess.Popen(argv, cwd=work, env=plain_env(work) | model.env, **quiet) as process:
        _, status, resources = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - started, resources.ru_maxrss / 1024


def growing(attempts: int) -> None:
    with tempfile.TemporaryDirectory() as folder, ScriptedModel(steps()) as model:
        plain_tasks(Path(folder, "tasks"), attempts // 10)
        flags = ["--repetitions", 10, "--concurrency", 4]
        wall, megabytes = run(Path(folder), model, ["bash", "-c", ONE_CALL], *flags)
        resolved = sum(
            row["metadata"]["patch_evaluation"]["resolved"] for row in rows(Path(folder, "o"))
        )
        assert resolved == len(model.exchanges) == attempts
    print(f"{attempts:5} attempts: {wall / attempts * 1e3:5.1f} ms each, peak {megabytes:.0f} MB")


def at_once(attempts: int) -> None:
    together = threading.Barrier(attempts, timeout=300)
    script = steps(Shell("ls"), Shell("seq 2000"), Shell("echo ok > out.txt"))

    def in_step(talk):
        together.wait()  # no call is answered until all attempts have one open
        return script(talk)

    with tempfile.TemporaryDirectory() as folder, ScriptedModel(in_step) as model:
        plain_tasks(Path(folder, "tasks"), attempts)
        agent = [sys.executable, *TINY_AGENT[1:]]
        _, megabytes = run(Path(folder), model, agent, "--concurrency", attempts)
        right = 0
        for row in rows(Path(folder, "o")):
            billed, usage = (
                model.billed(f"Task {row['instance_id'][1:]}."),
                row["metadata"]["token_usage"],
            )
            kinds = ("input_tokens", "cache_read_tokens", "cache_creation_tokens", "output_tokens")
            right += billed.calls == 4 and all(
                usage[kind] == getattr(billed, kind) for kind in kinds
            )
    print(f"{attempts:5} at once: {right} rows equal what was billed, peak {megabytes:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="*", default=[500, 5000])
    parser.add_argument("--at-once", type=int, default=64)
    args = parser.parse_args()
    print(machine())
    at_once(args.at_once)
    for size in args.sizes:
        growing(size)


if __name__ == "__main__":
    main()
