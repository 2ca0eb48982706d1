"""The CPU time that `soma-bench report` takes and the bytes that it writes, for a large run.

    python benchmarks/report.py [--attempts 2000] [--against OLDER/.venv/bin/soma-bench]

A few real attempts are recorded first: a small agent reads source files at a scripted model's
word, for 12 to 55 calls, with and without the `mask` miner, which rewrites the history at every
call. Their folders are then linked under as many rows as are asked for, with seeded verdicts.
With --against, each release records such a run. The yardstick for both runs is the older
release's report of its own, since it cannot read newer recordings. A second report finds the first
one's files, as after `soma-bench run`. Opening the page is timed if Chromium is installed.
"""

import argparse
import itertools
import json
import os
import random
import shlex
import shutil
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from harness import SOMA_BENCH, machine, rows, timed, write
from soma_bench.testing import TINY_AGENT, ScriptedModel, Shell, by_prompt, steps

CALLS = (12, 20, 28, 35, 55)
REPETITIONS = 5
ARMS = 2
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@dataclass(frozen=True)
class Cost:
    cpu: float
    written: int
    """Bytes of the files that are new or were written again."""


def record(program: str, folder: Path) -> Path:
    """Really run one task of each length, in both arms."""
    scripts = {}
    for calls in CALLS:
        task = folder / "tasks" / f"calls-{calls}"
        checks = [["head", "-n", "200", "source.py"]]
        write(task / "task.yaml", {"instruction": f"Make {calls} calls.", "checks": checks})
        write(task / "repo" / "source.py", Path(argparse.__file__).read_text())
        reads = [Shell(f"sed -n {n * 45 + 1},+60p source.py") for n in range(calls - 2)]
        scripts[f"Make {calls} calls."] = steps(*reads, Shell("sed -i 1,40d source.py"))
    with ScriptedModel(by_prompt(scripts)) as model:
        command = [program, "run", "--backend", "command", "--command", shlex.join(TINY_AGENT)]
        command += ["--tasks", "tasks", "--sandbox", "local", "--baseline", "--miner", "mask"]
        command += ["--model", model.model, "--base-url", model.base_url]
        command += ["--prices", "input=1,output=4,cache_read=0.1,cache_write=1.25"]
        timed([*command, "--output-dir", "recorded"], folder, {"LLM_API_KEY": model.api_key})
    return folder / "recorded"


def multiply(recorded: Path, folder: Path, attempts: int) -> None:
    """Make a run of so many attempts. Each of its tasks is like one of the recorded ones."""
    chance = random.Random(0)
    names = [f"owner__repo-{n:04}" for n in range(attempts // ARMS // REPETITIONS)]
    originals = rows(recorded)
    tasks = sorted({row["instance_id"] for row in originals})
    lines = []
    for name in names:
        like = chance.choice(tasks)
        ease = chance.betavariate(0.3, 0.2)  # most tasks are nearly always or never solved
        alike = [row for row in originals if row["instance_id"] == like]
        alike.sort(key=lambda row: row["arm"])
        for row, repetition in itertools.product(alike, range(1, REPETITIONS + 1)):
            facts, place = row["metadata"], f"instances/{name}/{row['arm']}@{repetition}"
            shutil.copytree(recorded / facts["attempt_dir"], folder / place, copy_function=os.link)
            facts = facts | {"run_dir": str(folder), "attempt_dir": place}
            facts["patch_evaluation"] = facts["patch_evaluation"] | {
                "resolved": chance.random() < ease
            }
            own = {"instance_id": name, "benchmark_id": name, "repetition": repetition}
            lines.append(json.dumps(row | own | {"metadata": facts}) + "\n")
    write(folder / "output.jsonl", "".join(lines))
    setup = json.loads((recorded / "run.json").read_bytes())
    arms = {name: arm | {"repetitions": REPETITIONS} for name, arm in setup["arms"].items()}
    write(folder / "run.json", setup | {"arms": arms, "tasks": dict.fromkeys(names, "")})


def report(program: str, run: Path, folder: Path) -> Cost:
    """Write the run's report in a folder, and check that it counts what the rows say."""
    before = files_in(folder)
    timing = timed([program, "report", run, "--output-dir", folder], run)
    verdicts = [row["metadata"]["patch_evaluation"]["resolved"] for row in rows(run)]
    arms = json.loads((folder / "scorecard.json").read_bytes())["arms"].values()
    counted = [sum(arm[name] for arm in arms) for name in ("attempts", "solved")]
    if counted != [len(verdicts), sum(verdicts)]:
        sys.exit(f"The scorecard of {program} has other counts than the run: {counted}")
    return Cost(timing.cpu, sum(size for _, _, size in files_in(folder) - before))


def files_in(folder: Path) -> set[tuple[Path, int, int]]:
    """Each with the time at which it was last written, and its size."""
    paths = [path for path in folder.rglob("*") if path.is_file()]
    return {(path, path.stat().st_mtime_ns, path.stat().st_size) for path in paths}


def make_run(program: str, folder: Path, attempts: int, name: str) -> Path:
    """A large run as this program stores it."""
    run = folder / "run"
    multiply(record(program, folder), run, attempts)
    size = sum(path.stat().st_size for path in run.glob("instances/*/*/calls.jsonl"))
    print(f"{len(rows(run)):,} attempts and {size / 1e6:.0f} MB of recordings, stored by {name}:")
    return run


def measure(run: Path, older: Cost | None) -> None:
    """Print what a first and a second report cost, each as a share of the older release's."""
    for name in ("first report", "second report"):
        ours = report(SOMA_BENCH, run, run.with_name("ours"))
        line = f"  {name:14} {ours.cpu:5.1f} s of CPU {ours.written / 1e6:6.1f} MB"
        if older:
            line += f"   {ours.cpu / older.cpu:.2f}x the CPU,"
            line += f" {ours.written / older.written:.2f}x the bytes"
        print(line, flush=True)


def time_opening(page_path: Path) -> None:
    """Print how long Chromium takes to show the page, and then one attempt's conversation."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        found = shutil.which("chromium")
        page = playwright.chromium.launch(executable_path=found, args=CHROMIUM_FLAGS).new_page()
        started = time.perf_counter()
        page.goto(page_path.as_uri())
        page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
        print(f"The page was loaded and painted in {time.perf_counter() - started:.2f} s")
        square = page.locator("#grid tr:last-child td:last-child a.mark").last
        square.scroll_into_view_if_needed()
        started = time.perf_counter()
        square.click()
        page.locator("#tab-conversation").click()
        page.locator("#panel [data-call]").first.wait_for()
        print(f"An attempt's conversation opened in {time.perf_counter() - started:.2f} s")


def main() -> None:
    """Record, multiply and measure."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--attempts", type=int, default=2000)
    parser.add_argument("--against", type=os.path.abspath, help="an older release's soma-bench")
    parser.add_argument("--keep", type=Path, help="a new folder to leave the runs in")
    arguments = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as temporary:
        root = (arguments.keep or Path(temporary)).absolute()
        older = None
        if arguments.against:
            run = make_run(
                arguments.against, root / "older", arguments.attempts, "the older release"
            )
            older = report(arguments.against, run, run.with_name("older"))
            print(f"  older release  {older.cpu:5.1f} s of CPU {older.written / 1e6:6.1f} MB")
            measure(run, older)
        measure(make_run(SOMA_BENCH, root / "this", arguments.attempts, "this release"), older)
        if shutil.which("chromium"):
            time_opening(root / "this" / "ours" / "report.html")
        else:
            print("Opening was not timed: there is no chromium on PATH.")


if __name__ == "__main__":
    main()
