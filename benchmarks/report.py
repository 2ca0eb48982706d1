"""How long report.html takes to build and to open, at 500 tasks x 2 arms x 5 repetitions.

    python benchmarks/report.py [--tasks 500] [--older-rows] [--keep DIR]

A few real attempts are recorded first: a small agent reads source files at a scripted model's
word, for 12 to 55 calls, with and without the `mask` miner, which rewrites the history at every
call. Their folders are then linked under as many rows as are asked for, with seeded verdicts.
With --older-rows those lack the figures of calls and steps, which the report then works out from
the recordings. Opening is timed if Playwright and Chromium are installed.
"""

import argparse
import itertools
import os
import random
import resource
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from attrs import evolve

import soma_bench
from soma_bench import layout
from soma_bench.files import dumps, json_lines, loads
from soma_bench.testing import TINY_AGENT, ScriptedModel, Shell, by_prompt, steps

CALLS = (12, 20, 28, 35, 55)
REPETITIONS = 5
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def record(folder: Path) -> soma_bench.Run:
    """Really run one task of each length, in both arms."""
    scripts = {}
    for calls in CALLS:
        task = folder / "tasks" / f"calls-{calls}"
        (task / "repo").mkdir(parents=True)
        shutil.copy(argparse.__file__, task / "repo" / "source.py")
        checks = [["head", "-n", "200", "source.py"]]
        described = {"instruction": f"Make {calls} calls.", "checks": checks}
        (task / "task.yaml").write_bytes(dumps(described))
        reads = [Shell(f"sed -n {n * 45 + 1},+60p source.py") for n in range(calls - 2)]
        scripts[f"Make {calls} calls."] = steps(*reads, Shell("sed -i 1,40d source.py"))
    with ScriptedModel(by_prompt(scripts)) as model:
        return soma_bench.run(
            backend="command",
            command=shlex.join(TINY_AGENT),
            tasks=folder / "tasks",
            sandbox="local",
            baseline=True,
            miner=["mask"],
            model=model.model,
            base_url=model.base_url,
            api_key=model.api_key,
            prices="input=1,output=4,cache_read=0.1,cache_write=1.25",
            output_dir=folder / "recorded",
        )


def multiply(recorded: soma_bench.Run, folder: Path, tasks: int, *, older_rows: bool) -> None:
    """Make a run of so many tasks, each of which is like one of the recorded ones."""
    chance = random.Random(0)
    names = [f"owner__repo-{n:04}" for n in range(tasks)]
    results = recorded.results
    if older_rows:
        results = [evolve(result, calls=(), step_counts=None) for result in results]
    rows = []
    for name in names:
        like = f"calls-{chance.choice(CALLS)}"
        ease = chance.betavariate(0.3, 0.2)  # most tasks are nearly always or never solved
        originals = [result for result in results if result.instance_id == like]
        for result, repetition in itertools.product(originals, range(1, REPETITIONS + 1)):
            place = layout.attempt_dir(name, result.runtime_backend, result.arm, repetition)
            shutil.copytree(recorded.attempt_folder(result), folder / place, copy_function=os.link)
            copy = evolve(
                result,
                instance_id=name,
                benchmark_id=name,
                repetition=repetition,
                run_dir=str(folder),
                attempt_dir=place,
                evaluation=evolve(result.evaluation, resolved=chance.random() < ease),
            )
            rows.append(copy.to_row())
    (folder / layout.OUTPUT).write_bytes(json_lines(rows))
    arms = {name: evolve(arm, repetitions=REPETITIONS) for name, arm in recorded.setup.arms.items()}
    setup = evolve(recorded.setup, arms=arms, tasks=dict.fromkeys(names, ""))
    (folder / layout.RECORD).write_bytes(dumps(setup.to_json()))


def time_building(folder: Path) -> None:
    """Run `soma-bench report`, and print its time and the sizes of what it read and wrote."""
    recordings = (
        layout.AttemptFolder(each).calls for each in folder.glob(f"{layout.ATTEMPTS}/*/*")
    )
    size = sum(path.stat().st_size for path in recordings)
    command = [Path(sys.executable).with_name("soma-bench"), "report", folder, "--json"]

    cpu_before = cpu_of_children()
    started = time.perf_counter()
    card = loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    seconds = time.perf_counter() - started
    busy = cpu_of_children() - cpu_before

    attempts = sum(arm["attempts"] for arm in card["arms"].values())
    calls = sum(arm["calls"] for arm in card["arms"].values())
    beside = sum(path.stat().st_size for path in folder.glob("report-files/*"))
    page = (folder / "report.html").stat().st_size
    print(f"{attempts:,} attempts, {calls:,} calls of a scripted model, {size / 1e6:.0f} MB")
    print(f"Built in {seconds:.1f} s ({busy:.1f} s of CPU); the goal is 30 s")
    print(f"The page is {page / 1e6:.1f} MB, with {beside / 1e6:.0f} MB beside it")


def cpu_of_children() -> float:
    """Seconds that all finished child processes have used."""
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def time_opening(page_path: Path) -> None:
    """Print how long Chromium takes to show the page, and then one attempt."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        found = shutil.which("chromium")
        page = playwright.chromium.launch(executable_path=found, args=CHROMIUM_FLAGS).new_page()
        started = time.perf_counter()
        page.goto(page_path.as_uri())
        page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
        print(f"Loaded and painted in {time.perf_counter() - started:.2f} s; the goal is 1 s")
        square = page.locator("#grid tr:last-child td:last-child a.mark").last
        square.scroll_into_view_if_needed()
        started = time.perf_counter()
        square.click()
        page.locator("#panel > *").first.wait_for()
        print(f"An attempt opened in {time.perf_counter() - started:.2f} s")


def main() -> None:
    """Record, multiply and time."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tasks", type=int, default=500)
    parser.add_argument("--older-rows", action="store_true", help="as the first release's")
    parser.add_argument("--keep", type=Path, help="a new folder to leave the run in")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = (arguments.keep or Path(temporary)).absolute()
        multiply(record(folder), folder / "run", arguments.tasks, older_rows=arguments.older_rows)
        time_building(folder / "run")
        if shutil.which("chromium"):
            time_opening(folder / "run" / "report.html")
        else:
            print("Opening was not timed: there is no chromium on PATH.")


if __name__ == "__main__":
    main()
