"""How long `soma-bench miner replay` takes, and what the sidecar adds to one call.

    python benchmarks/replay.py [--conversations 500] [--calls 50] [--miner identity]

Tool output is cut from Python's own library, and no two results are equal.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from soma_bench import Context, ModelRequest, Registry, Settings

FINAL_BYTES = 200_000


def conversation(number: int, calls: int, corpus: str) -> list[dict]:
    """A transcript of that many calls, whose last request has about `FINAL_BYTES`."""
    chance = random.Random(number)
    size = FINAL_BYTES // (calls - 1) - 300
    messages = [
        {"role": "system", "content": "You fix bugs."},
        {"role": "user", "content": f"Fix bug {number}."},
    ]
    for turn in range(calls - 1):
        name = f"call_{number}_{turn}"
        start = chance.randrange(len(corpus) - size)
        function = {"name": "bash", "arguments": json.dumps({"command": f"cat {name}.py"})}
        call = {"id": name, "type": "function", "function": function}
        output = f"# {name}\n{corpus[start : start + size]}"
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": name, "content": output})
    return messages


def cpu_of_children() -> float:
    """The seconds that all ended child processes have used."""
    times = os.times()
    return times.children_user + times.children_system


def replay(source: Path, miner: str, *flags: str) -> tuple[dict, float, float, float]:
    """The report, wall and CPU seconds, and the peak MB of the command with its children."""
    command = [Path(sys.executable).with_name("soma-bench"), "miner", "replay", miner, *flags]
    started = time.perf_counter()
    cpu_before = cpu_of_children()
    peak = 0
    with tempfile.TemporaryFile() as output:
        process = psutil.Popen([*command, "--from", source, "--json"], stdout=output)
        while process.poll() is None:
            try:
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_info().rss for each in family))
            except psutil.NoSuchProcess:
                pass
            time.sleep(0.25)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        output.seek(0)
        cpu = cpu_of_children() - cpu_before
        return json.load(output), time.perf_counter() - started, cpu, peak / 1e6


def sidecar_ms(miner: str, requests: list[list[dict]], folder: Path) -> float:
    """The median for requests that share nothing with the one before, which is the worst case."""
    registry = Registry.discover()
    times = []
    context = Context(
        registry=registry, settings=Settings(), run_id="benchmark", folder=folder, notify=print
    )
    opened = registry.compressors["miner"].open(registry.miner(miner), context)
    with opened as sidecar, sidecar.session(folder) as session:
        for messages in requests:
            started = time.perf_counter()
            session.compress(ModelRequest(wire="chat", path="/chat/completions", messages=messages))
            times.append(1000 * (time.perf_counter() - started))
    return statistics.median(times)


def main() -> None:
    """Write the conversations, replay them with and without confinement, and print the times."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--conversations", type=int, default=500)
    parser.add_argument("--calls", type=int, default=50)
    parser.add_argument("--miner", default="identity")
    asked = parser.parse_args()
    library = sorted(Path(os.__file__).parent.glob("*.py"))
    corpus = "".join(path.read_text("utf-8") for path in library)
    with tempfile.TemporaryDirectory() as name:
        source = Path(name, "conversations.jsonl")
        with source.open("w") as file:
            for number in range(asked.conversations):
                print(
                    json.dumps({"messages": conversation(number, asked.calls, corpus)}), file=file
                )
        print(f"{asked.conversations} conversations, {source.stat().st_size / 1e6:.0f} MB")
        _, unconfined, _, _ = replay(source, asked.miner, "--no-confine-miner")
        report, wall, cpu, peak = replay(source, asked.miner)
        unrelated = [conversation(number, asked.calls, corpus) for number in range(100)]
        worst = sidecar_ms(asked.miner, unrelated, Path(name))
    (miner,) = report["miners"]
    print(f"replay: {miner['calls']} calls, {wall:.0f} s ({cpu:.1f} s of CPU), peak {peak:.0f} MB")
    print(f"confinement: {wall / unconfined:.3f} times the {unconfined:.0f} s without it")
    print(f"tokenized: {report['texts_tokenized']} texts, with {report['counted_with']}")
    print(f"sidecar, a call that extends the last: median {miner['latency_ms']['median']:.2f} ms")
    print(f"sidecar, a wholly new request of 200 kB: median {worst:.2f} ms")


if __name__ == "__main__":
    main()
