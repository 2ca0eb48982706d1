"""How long OpenClaw's gateway takes to start, and how much memory it needs over a run.

    python benchmarks/openclaw_gateway.py [--against OLDER/.venv/bin/soma-bench] [--attempts 20]

Each program runs five-call attempts in a row, with a scripted model. The start lasts from the
creation of the gateway's log until OpenClaw says there that it is ready. OpenClaw loads more on
first use, so the time until the first model call is given too. Memory is given for the largest
process, which is the gateway, and for all in its container, with Node's own program counted once.

Nothing is kept between starts, so the first costs no more than these, apart from the install.
Needs Linux, and a Docker engine on this machine whose processes this user may read.
"""

import argparse
import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import SOMA_BENCH, machine, plain_env, rows, write
from soma_bench import Settings
from soma_bench.host import CACHE_VARIABLE, cache_dir
from soma_bench.testing import Edit, Read, ScriptedModel, Shell, steps

BUGGY = "def dim(level):\n    return level - 2\n"
STEPS = steps(
    Shell("ls"), Read("lamp.py"), Edit("lamp.py", "- 2", "- 1"), Shell("python3 -B lamp.py")
)
CALLS = 5
SAMPLE_SECONDS = 0.2

READY = "seconds until ready"
READY_CPU = "CPU seconds until ready"
FIRST_CALL = "seconds until the first call"
LARGEST = "peak MB, largest process"
TOTAL = "peak MB, all processes"
RUN_CPU = "CPU seconds, whole run"
WHOLE_RUN = "seconds, whole run"


def output(*argv):
    return subprocess.run(argv, capture_output=True, text=True, check=True).stdout


def gateway_container(runner_pid):
    """Its first process. The owner's label holds the id of the runner's process."""
    columns = '--format={{.ID}} {{.Label "soma-bench.owner"}}'
    listed = output("docker", "ps", "--filter=label=soma-bench.role=gateway", columns)
    (found,) = (line.split()[0] for line in listed.splitlines() if f":{runner_pid}:" in line)
    return int(output("docker", "inspect", "--format={{.State.Pid}}", found))


def sample(first):
    """The largest process's peak so far, and the memory and CPU seconds of all in the container."""
    largest = private = shared = ticks = 0
    # Its own /proc is quick to read, and a slow sampler would take CPU from the gateway.
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # it is gone at the end
        for process in list(Path(f"/proc/{first}/root/proc").glob("[0-9]*")):
            try:
                status, stat = (process / "status").read_text(), (process / "stat").read_text()
            except (FileNotFoundError, ProcessLookupError):
                continue
            largest = max(largest, megabytes(status, "VmHWM"))
            private += megabytes(status, "RssAnon")
            shared = max(shared, megabytes(status, "RssFile"))
            ticks += sum(map(int, stat.rpartition(")")[2].split()[11:15]))  # with ended children
    return {LARGEST: largest, TOTAL: private + shared, RUN_CPU: ticks / os.sysconf("SC_CLK_TCK")}


def megabytes(status, field):
    found = re.search(rf"^{field}:\s+(\d+) kB", status, re.MULTILINE)
    return int(found[1]) * 1024 / 1e6 if found else 0  # a process that has just ended has none


def watch(runner, out, model):
    """The figures of a run that has just been started."""
    logs = []
    while not logs and runner.poll() is None:
        time.sleep(SAMPLE_SECONDS)
        logs = list(out.glob("openclaw-gateway-state/gateway-*.log"))
    if not logs:
        return {}
    started, first, figures = time.perf_counter(), gateway_container(runner.pid), {}
    while runner.poll() is None:
        for name, value in sample(first).items():
            figures[name] = max(value, figures.get(name, 0))
        figures[WHOLE_RUN] = seconds = time.perf_counter() - started
        if READY not in figures and b"[gateway] ready" in logs[0].read_bytes():
            figures |= {READY: seconds, READY_CPU: figures[RUN_CPU]}
        if model.exchanges:
            figures.setdefault(FIRST_CALL, seconds)
        time.sleep(SAMPLE_SECONDS)
    return figures


def measure(program, folder, attempts, image):
    task = {"instruction": "Make dim() lower by one.", "checks": [["true"]], "image": image}
    write(folder / "lamp/task.yaml", task)
    write(folder / "lamp/repo/lamp.py", BUGGY)
    argv = [program, "run", "--backend=openclaw", "--tasks=lamp", "--no-grade", "--concurrency=1"]
    argv += [f"--repetitions={attempts}", "--output-dir=out"]
    env = plain_env(folder) | {CACHE_VARIABLE: str(cache_dir(Settings.load()))}
    said, out = folder / "said.txt", folder / "out"
    with (
        ScriptedModel(STEPS) as model,
        said.open("wb") as log,
        subprocess.Popen(argv, cwd=folder, env=env | model.env, stdout=log, stderr=log) as run,
    ):
        figures = watch(run, out, model)
    if run.returncode:
        sys.exit(f"{program} failed:\n{said.read_text()[-2000:]}")
    if len(list(out.glob("openclaw-gateway-state/gateway-*.log"))) != 1:
        sys.exit(f"{program} started more than one gateway, so its figures would mislead.")
    patches = [path.read_text() for path in out.rglob("agent.patch")]
    assert len(rows(out)) == attempts and len(model.exchanges) == attempts * CALLS
    assert len(patches) == attempts and all("+    return level - 1" in each for each in patches)
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--against", type=os.path.abspath, metavar="PROGRAM")
    parser.add_argument("--attempts", type=int, default=20)
    parser.add_argument("--image", default="soma-test/base:bookworm")
    args = parser.parse_args()
    print(f"OpenClaw's gateway over {args.attempts} attempts; {machine()}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        ours = measure(SOMA_BENCH, Path(folder, "ours"), args.attempts, args.image)
        theirs = None
        if args.against:
            theirs = measure(args.against, Path(folder, "theirs"), args.attempts, args.image)
    for name in (READY, READY_CPU, FIRST_CALL, LARGEST, TOTAL, WHOLE_RUN, RUN_CPU):
        line = f"{name:30} {ours[name]:7.1f}"
        if theirs:
            line += f"  against {theirs[name]:7.1f}  {ours[name] / theirs[name]:5.2f}x"
        print(line)


if __name__ == "__main__":
    main()
