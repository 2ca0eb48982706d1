"""What SOMA Bench adds to a five-call Copilot attempt.

The floor is the same Copilot, with the same arguments and scripted model, started by hand with
`docker exec` in a container that is already running. Ours is a whole attempt without grading:
container, tunnel, proxy, agent, patch capture, record and removal.

    python benchmarks/agent_copilot.py [--rounds 5] [--image soma-test/base:bookworm]

Needs a Docker engine on this machine, since the floor reaches the model over the host's loopback.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from soma_bench import Settings, load_run
from soma_bench.host import cache_dir, host_platform
from soma_bench.testing import Edit, Read, ScriptedModel, Shell, steps

BUGGY = "def dim(level):\n    return level - 2\n"
SCRIPT = steps(
    Shell("ls"), Read("lamp.py"), Edit("lamp.py", "- 2", "- 1"), Shell("python3 -B lamp.py")
)
CALLS = 5


def write_task(folder, image):
    (folder / "repo").mkdir(parents=True)
    (folder / "repo/lamp.py").write_text(BUGGY)
    task = {"instruction": "Make dim() lower by one.", "checks": [["true"]], "image": image}
    (folder / "task.yaml").write_text(json.dumps(task))


def through_soma_bench(task, model, attempts):
    """Seconds for a whole `soma-bench run`, and its last result."""
    with tempfile.TemporaryDirectory() as out:
        argv = [sys.executable, "-m", "soma_bench", "run", "--backend", "copilot", "--no-grade"]
        argv += ["--tasks", str(task), "--repetitions", str(attempts), "--output-dir", out]
        started = time.perf_counter()
        subprocess.run(argv, env=os.environ | model.env, check=True, capture_output=True)
        seconds = time.perf_counter() - started
        results = load_run(out).results
    assert all(each.usage.calls == CALLS and each.capture.has_changes for each in results)
    return seconds, results[-1]


def docker(*args, stdin=""):
    done = subprocess.run(
        ["docker", *args], input=stdin, text=True, check=True, capture_output=True
    )
    return done.stdout.strip()


def by_hand(container, model, args):
    reset = "rm -rf /state; mkdir -p /repo; cd /repo; cat > lamp.py; git init -q"
    docker("exec", "-i", container, "sh", "-c", reset, stdin=BUGGY)
    variables = {
        "COPILOT_OFFLINE": "true",
        "COPILOT_MODEL": model.model,
        "COPILOT_PROVIDER_BASE_URL": model.base_url,
        "COPILOT_PROVIDER_API_KEY": model.api_key,
        "COPILOT_HOME": "/state",
        "COPILOT_PKG_CACHE_HOME": "/copilot/unpacked",
        "COPILOT_DISABLE_LOGIN_SHELL_ENV": "1",
    }
    flags = [f"--env={name}={value}" for name, value in variables.items()]
    before, started = len(model.exchanges), time.perf_counter()
    docker("exec", "-iw", "/repo", *flags, container, "/copilot/copilot", *args, stdin="Fix dim.")
    seconds = time.perf_counter() - started
    assert len(model.exchanges) - before == CALLS
    return seconds


def measure(task, model, image, rounds):
    _, result = through_soma_bench(task, model, 1)  # installs Copilot and warms the caches
    name = f"copilot-{result.metadata['copilot_version']}-{host_platform()}"
    mount = f"{cache_dir(Settings.load()) / 'programs' / name}:/copilot:ro"
    container = docker("run", "-d", "--network=host", "-v", mount, image, "sleep", "infinity")
    times = {"by hand": [], "a further attempt in a run": [], "a run of one attempt": []}
    try:
        for _ in range(rounds):
            times["by hand"].append(by_hand(container, model, result.metadata["args"]))
            one, three = (through_soma_bench(task, model, n)[0] for n in (1, 3))
            times["a further attempt in a run"].append((three - one) / 2)
            times["a run of one attempt"].append(one)
    finally:
        docker("rm", "-f", container)
    return {name: statistics.median(each) for name, each in times.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--image", default="soma-test/base:bookworm")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ScriptedModel(SCRIPT) as model:
        write_task(task := Path(folder, "lamp"), args.image)
        medians = measure(task, model, args.image, args.rounds)
    print(f"Copilot, {CALLS} calls to a scripted model, median of {args.rounds}")
    floor = medians["by hand"]
    for name, seconds in medians.items():
        print(f"{name:28} {seconds:6.2f} s  {seconds - floor:+6.2f} s  {seconds / floor:5.2f}x")


if __name__ == "__main__":
    main()
