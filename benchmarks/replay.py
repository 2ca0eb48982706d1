"""How long `soma-bench miner replay` takes, and what the sidecar adds to one call.

    python benchmarks/replay.py [--conversations 500] [--calls 50] [--miner identity]
    python benchmarks/replay.py --against OTHER/bin/soma-bench [--sweep-from FILE]

Tool output is cut from Python's own library, and no two results are equal. `--against` also times
another version's program: on the same replay, and on 12 files where this one sweeps 12 values.
"""

import argparse
import contextlib
import itertools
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
PROGRAM = Path(sys.executable).with_name("soma-bench")
SWEEPS = {"mask": ("KEEP_TURNS", range(5, 17)), "stable": ("LOG_HEAD", range(500, 1700, 100))}
"""For each reference miner, a constant and its 12 values."""
SWEPT_CONVERSATIONS = 12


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


def replay(
    source: Path, *arguments: object, program: Path = PROGRAM
) -> tuple[dict, float, float, float]:
    """The report, wall and CPU seconds, and the peak MB of the command with its children."""
    command = [program, "miner", "replay", *arguments]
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
            with contextlib.suppress(psutil.TimeoutExpired):
                process.wait(0.25)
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


def side_by_side(what: str, ours: tuple, theirs: tuple) -> str:
    """One line on two results of `replay`."""
    (report, wall, cpu, _), (other_report, other_wall, other_cpu, _) = ours, theirs
    calls, other_calls = (
        sum(miner["calls"] for miner in each["miners"]) for each in (report, other_report)
    )
    return (
        f"{what}: {other_wall / wall:.2f} times as fast; {calls} calls in {wall:.1f} s "
        f"({cpu:.1f} s of CPU) against {other_calls} in {other_wall:.1f} s ({other_cpu:.1f})"
    )


def compare_sweep(miner: str, source: Path, other: Path, folder: Path, *flags: str) -> str:
    """A sweep here, against one command of the other program with a file for each value."""
    constant, values = SWEEPS[miner]
    variants = [folder / f"{miner}_{value}.py" for value in values]
    for value, file in zip(values, variants, strict=True):
        export = [PROGRAM, "miner", "export", miner, "--set", f"{constant}={value}"]
        if not file.exists():
            subprocess.run([*export, "--output", file], capture_output=True, check=True)
    ours = replay(source, miner, "--set", f"{constant}={','.join(map(str, values))}", *flags)
    theirs = replay(source, *variants, *flags, program=other)
    return side_by_side(
        " ".join([f"sweep of {len(values)} values of {miner}", *flags]), ours, theirs
    )


def compare_sweeps(source: Path, other: Path, folder: Path) -> None:
    """Print each sweep's line as soon as it is known, since the other program may take minutes."""
    for miner, flags in itertools.product(SWEEPS, (["--tokenizer", "none"], [])):
        print(compare_sweep(miner, source, other, folder, *flags), flush=True)


def write_conversations(path: Path, count: int, calls: int, corpus: str) -> Path:
    """A file for `--from`."""
    with path.open("w") as file:
        for number in range(count):
            print(json.dumps({"messages": conversation(number, calls, corpus)}), file=file)
    return path


def main() -> None:
    """Write the conversations, replay them with and without confinement, and print the times."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--conversations", type=int, default=500)
    parser.add_argument("--calls", type=int, default=50)
    parser.add_argument("--miner", default="identity")
    parser.add_argument("--against", type=Path, metavar="PROGRAM")
    parser.add_argument("--sweep-from", type=Path, metavar="FILE", help="default: made-up calls")
    asked = parser.parse_args()
    library = sorted(Path(os.__file__).parent.glob("*.py"))
    corpus = "".join(path.read_text("utf-8") for path in library)
    with tempfile.TemporaryDirectory() as name:
        source = Path(name, "conversations.jsonl")
        write_conversations(source, asked.conversations, asked.calls, corpus)
        print(f"{asked.conversations} conversations, {source.stat().st_size / 1e6:.0f} MB")
        _, unconfined, _, _ = replay(source, asked.miner, "--no-confine-miner")
        report, wall, cpu, peak = ours = replay(source, asked.miner)
        if asked.against:
            theirs = replay(source, asked.miner, program=asked.against)
            print(side_by_side("replay", ours, theirs), flush=True)
            few = write_conversations(
                Path(name, "few.jsonl"), SWEPT_CONVERSATIONS, asked.calls, corpus
            )
            compare_sweeps(asked.sweep_from or few, asked.against, Path(name))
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
