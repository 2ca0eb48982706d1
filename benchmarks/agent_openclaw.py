"""What SOMA Bench adds to a five-call OpenClaw attempt.

The floors are the same OpenClaw, tools and scripted model, started by hand with `docker exec` in
a container that is already running, with its gateway up and used once. `openclaw agent` runs with
a new agent each time, as ours does, and with one agent for all. Ours is a whole attempt without
grading: container, tunnel, proxy, agent, transcript, patch capture, record and removal.

    python benchmarks/agent_openclaw.py [--rounds 5] [--image soma-test/base:bookworm]

Needs a Docker engine on this machine, since the floors reach the model over the host's loopback.
"""

import argparse
import itertools
import json
import os
import secrets
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from soma_bench import Settings, load_run, programs
from soma_bench.host import cache_dir, host_platform
from soma_bench.testing import Edit, Read, ScriptedModel, Shell, steps

BUGGY = "def dim(level):\n    return level - 2\n"
STEPS = steps(
    Shell("ls"), Read("lamp.py"), Edit("lamp.py", "- 2", "- 1"), Shell("python3 -B lamp.py")
)
CALLS = 5
OPENCLAW = ["/node/bin/node", "/openclaw/node_modules/openclaw/openclaw.mjs"]

openings = []
"""When each attempt first called the model."""


def script(talk):
    if talk.turn == 0:
        openings.append(time.perf_counter())
    return STEPS(talk)


def through_soma_bench(folder, model, image, rounds):
    """Seconds from each attempt to the next, after the first; and the last result."""
    (folder / "lamp/repo").mkdir(parents=True)
    (folder / "lamp/repo/lamp.py").write_text(BUGGY)
    task = {"instruction": "Make dim() lower by one.", "checks": [["true"]], "image": image}
    (folder / "lamp/task.yaml").write_text(json.dumps(task))
    argv = [sys.executable, "-m", "soma_bench", "run", "--backend", "openclaw", "--no-grade"]
    argv += ["--tasks", "lamp", "--repetitions", str(rounds + 2), "--output-dir", "out"]
    subprocess.run(argv, cwd=folder, env=os.environ | model.env, check=True, capture_output=True)
    results = load_run(folder / "out").results
    assert all(each.usage.calls == CALLS and each.capture.has_changes for each in results)
    return [after - before for before, after in itertools.pairwise(openings[1:])], results[-1]


def docker(*args, stdin=""):
    done = subprocess.run(["docker", *args], input=stdin, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def plain_config(ours, model, agents):
    """Ours without the host plugin: tools run beside the gateway, and calls go to the model."""
    config = json.loads(Path(ours).read_bytes())
    config["models"]["providers"]["soma"] |= {"baseUrl": model.base_url, "apiKey": model.api_key}
    del config["agents"]["defaults"]["sandbox"], config["logging"]
    config["agents"]["entries"] = {agent: {"workspace": "/repo"} for agent in agents}
    config["tools"]["exec"] = {"notifyOnExit": False}
    config["plugins"] = {"enabled": False}
    with socket.create_server(("127.0.0.1", 0)) as probe:
        config["gateway"]["port"] = probe.getsockname()[1]
    return config


def start_gateway(container, config):
    prepare = "mkdir -p /repo ~/.openclaw; cat > ~/.openclaw/openclaw.json"
    docker("exec", "-i", container, "sh", "-c", prepare, stdin=json.dumps(config))
    docker("exec", "-d", container, "sh", "-c", '"$@" >/log 2>&1', "-", *OPENCLAW, "gateway", "run")
    wait = "until grep -qs 'gateway. ready' /log; do sleep 1; done"
    docker("exec", container, "timeout", "600", "sh", "-c", wait)


def by_hand(container, model, agent):
    docker("exec", "-i", container, "sh", "-c", "cat > /repo/lamp.py", stdin=BUGGY)
    flags = ["--agent", agent, "--session-id", secrets.token_hex(8), "-m", "Fix dim.", "--json"]
    before, started = len(model.exchanges), time.perf_counter()
    docker("exec", container, *OPENCLAW, "agent", *flags)
    seconds = time.perf_counter() - started
    assert len(model.exchanges) - before == CALLS
    assert "level - 1" in docker("exec", container, "cat", "/repo/lamp.py")
    return seconds


def measure(folder, model, image, rounds):
    ours, result = through_soma_bench(folder, model, image, rounds)
    cache, platform = cache_dir(Settings.load()) / "programs", host_platform()
    switches = ("OFFLINE", "NO_AUTO_UPDATE", "NO_RESPAWN", "DISABLE_BONJOUR", "SKIP_CHANNELS")
    flags = [
        f"--volume={cache}/node-{programs.NODE_VERSION}-{platform}:/node:ro",
        f"--volume={cache}/openclaw-{result.metadata['openclaw_version']}-{platform}:/openclaw:ro",
        f"--env=OPENCLAW_GATEWAY_TOKEN={secrets.token_hex(16)}",
        *(f"--env=OPENCLAW_{switch}=1" for switch in switches),
    ]
    agents = [f"agent-{number}" for number in range(rounds + 1)]
    container = docker("run", "-d", "--network=host", *flags, image, "sleep", "infinity")
    try:
        start_gateway(container, plain_config(result.metadata["config_path"], model, agents))
        new = [by_hand(container, model, agent) for agent in agents][1:]
        reused = [by_hand(container, model, agents[0]) for _ in range(rounds)]
    finally:
        docker("rm", "-f", container)
    times = {"by hand, a new agent": new, "by hand, one agent": reused, "SOMA Bench": ours}
    return {name: statistics.median(each) for name, each in times.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--image", default="soma-test/base:bookworm")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ScriptedModel(script) as model:
        medians = measure(Path(folder), model, args.image, args.rounds)
    print(f"OpenClaw, {CALLS} calls to a scripted model, median of {args.rounds}")
    floor = medians["by hand, a new agent"]
    for name, seconds in medians.items():
        print(f"{name:22} {seconds:6.2f} s  {seconds - floor:+6.2f} s  {seconds / floor:5.2f}x")


if __name__ == "__main__":
    main()
