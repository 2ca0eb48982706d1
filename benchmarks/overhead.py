"""What one trivial attempt costs, as a multiple of starting a bare container.

Ours starts a container, runs the agent, captures its patch, grades the patch in a second, fresh
container, and removes both. Harbor's oracle agent and its tests share one container, and need
Docker Compose. Times cover the whole command, start-up included.

One agent runs at a time, but ours starts and removes containers meanwhile. So this also prints how
many ran at once, and the CPU time of the command and of the whole machine, which includes the
Docker engine's. The last is right only on an idle machine whose engine is local.
"""

import argparse
import functools
import itertools
import os
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import SOMA_BENCH, Timing, machine, peer, rows, timed, write

IMAGE = "soma-bench-benchmark/overhead"
REPORT = '{"tests": [{"nodeid": "t.py::ok", "outcome": "%s"}]}'
RUN_TESTS = f"""#!/bin/sh
if grep -q ok out.txt; then outcome=passed; else outcome=failed; fi
printf '{REPORT}' $outcome > /tmp/report.json
"""
DOCKERFILE = """FROM {base}
LABEL soma-bench-benchmark=overhead
COPY run_tests.sh /soma/run_tests.sh
WORKDIR /repo
RUN chmod +x /soma/run_tests.sh && echo A repository. > README && git init -q && git add . \\
 && git -c user.name=bench -c user.email=bench@example.invalid commit -qm Base
"""
SOLUTION = "echo ok > out.txt"


def ours(program: object, work: Path, count: int) -> Timing:
    image = {"ref": IMAGE, "workdir": "/repo"}
    task = {"problem_statement": "Write the file.", "images": {"env": image, "test": image}}
    tasks = [task | {"instance_id": f"t{n}", "FAIL_TO_PASS": ["t.py::ok"]} for n in range(count)]
    write(work / "tasks.json", tasks)
    agent = ["--backend", "command", "--command", f"sh -c '{SOLUTION}'"]
    flags = ["--tasks", "tasks.json", "--output-dir", "o", "--concurrency", "1"]
    timing = timed([program, "run", *agent, *flags], work)
    assert [row["metadata"]["patch_evaluation"]["resolved"] for row in rows(work / "o")] == [
        True
    ] * count
    return timing


def harbor(program: Path, work: Path, count: int, tuned: bool) -> Timing:
    service = {"network_mode": "none", "pull_policy": "never"}
    service |= {"stop_grace_period": "0s"} if tuned else {}
    verdict = "if grep -q ok out.txt; then echo 1; else echo 0; fi > /logs/verifier/reward.txt"
    files = {
        "instruction.md": "Write the file.",
        "task.toml": f'[environment]\ndocker_image = "{IMAGE}"\n',
        "environment/docker-compose.yaml": {"services": {"main": service}},
        "solution/solve.sh": f"#!/bin/sh\n{SOLUTION}\n",
        "tests/test.sh": f"#!/bin/sh\n{verdict}\n",
    }
    for number in range(count):
        for name, content in files.items():
            write(work / "tasks" / f"t{number}" / name, content)
    flags = ["--path", "tasks", "--agent", "oracle", "-n", "1", "-o", "jobs", "--quiet", "--yes"]
    timing = timed([program, "run", *flags], work)
    assert [int(path.read_text()) for path in work.glob("jobs/**/reward.txt")] == [1] * count
    return timing


def floor(work: Path) -> list[float]:
    bare = ["docker", "run", "--rm", "--network", "none", IMAGE, "true"]
    return [timed(bare, work).wall for _ in range(10)]


def machine_cpu() -> float:
    """The seconds that all cores have been busy. It is not a number where there is no /proc."""
    if not Path("/proc/stat").exists():
        return float("nan")
    user, nice, system, _, _, irq, softirq = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


@contextmanager
def container_events() -> Iterator[list[str]]:
    """After the block, the list holds a `start` and a `die` for each container, in order."""
    filters = ["label=soma-bench-benchmark=overhead", "event=start", "event=die"]
    argv = ["docker", "events", "--format={{.Action}}", *(f"--filter={each}" for each in filters)]
    events: list[str] = []
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as watcher:
        try:
            yield events
        finally:
            watcher.terminate()
            events += watcher.communicate()[0].split()


def measure(case: Callable[[Path, int], Timing], count: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        floors = floor(work)
        with container_events() as events:
            before = machine_cpu()
            timing = case(work, count)
            all_cpu = machine_cpu() - before
        bare = statistics.median(floors + floor(work))
    at_once = max(itertools.accumulate(1 if each == "start" else -1 for each in events))
    wall = timing.wall / count
    return (
        f"{wall:5.2f} s = {wall / bare:4.2f}x {bare:.2f} s; CPU {timing.cpu / count:.3f} s, "
        f"whole machine {all_cpu / count:.2f} s; up to {at_once} containers overlap"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--base", default="soma-test/base:bookworm", help="an image with git")
    parser.add_argument("--attempts", type=int, default=20)
    parser.add_argument("--against", type=Path, help="also measure this older soma-bench")
    parser.add_argument("--peers", type=Path, help="also measure Harbor, installed in this folder")
    parser.add_argument("--peer-python", default="3.12")
    args = parser.parse_args()
    cases = [("SOMA Bench", functools.partial(ours, SOMA_BENCH))]
    if args.against:
        cases.append(("older release", functools.partial(ours, args.against.absolute())))
    cases *= 3
    if args.peers:
        program = peer(args.peers, "harbor", args.peer_python)
        cases.append(("Harbor", functools.partial(harbor, program, tuned=False)))
        cases.append(("Harbor, tuned", functools.partial(harbor, program, tuned=True)))
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder, "Dockerfile"), DOCKERFILE.format(base=args.base))
        write(Path(folder, "run_tests.sh"), RUN_TESTS)
        timed(["docker", "build", "--network", "none", "--tag", IMAGE, "."], Path(folder))
    print(f"{machine()}; per attempt, {args.attempts} in a row")
    try:
        for name, case in cases:
            print(f"{name:14} {measure(case, args.attempts)}", flush=True)
    finally:
        subprocess.run(["docker", "rmi", IMAGE], capture_output=True, check=False)


if __name__ == "__main__":
    main()
