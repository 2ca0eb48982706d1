"""The harness's own time for an attempt in a large repository.

The repository is generated, and has later history that holds the solution. Each case is run twice:
one attempt, and then a new run of several. The figure is the second run's whole time, start-up and
clean-up included, less the agent's, for each attempt. The tests take no time.
"""

import argparse
import os
import random
import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import SOMA_BENCH, machine, rows, timed, write

CASES = ("image", "folder-docker", "folder-local")
LATER_COMMITS = 200
REPORT = '{"tests": [{"nodeid": "t.py::ok", "outcome": "%s"}]}'
CHECK = "grep -qx solved answer.txt"
RUN_TESTS = f"""#!/bin/sh
if {CHECK}; then outcome=passed; else outcome=failed; fi
printf '{REPORT}' $outcome > /tmp/report.json
"""
DOCKERFILE = """FROM {base}
COPY --chown=0:0 repo /testbed
COPY run_tests.sh /soma/run_tests.sh
RUN chmod +x /soma/run_tests.sh
WORKDIR /testbed
"""
# It notes what it can see, solves the task, and leaves damage that the next attempt must not find.
AGENT = """objects=$(git count-objects -v | awk '/^(count|in-pack):/ { n += $2 } END { print n }')
echo $objects $(git for-each-ref --format='%(refname)') $(git reflog --all | wc -l) > seen.txt
echo solved >> answer.txt
git tag damage"""


def source_file(chance: random.Random) -> bytes:
    """About 2 kB, which compress as well as code does."""
    function = "def step_{0:x}(value):\n    return combine(value, {0}) or fallback(value)\n\n"
    return "".join(function.format(chance.getrandbits(24)) for _ in range(26)).encode()


def history(files: int, commits: int) -> Iterator[bytes]:
    """For `git fast-import`: `main` is the base commit, and `later` goes on from it."""
    chance = random.Random(0)
    paths = [f"src/p{n // 1000}/m{n // 25 % 40}/f{n}.py" for n in range(files)]

    def commit(number: int, branch: str, changes: dict[str, bytes]) -> Iterator[bytes]:
        author = f"Bench <bench@example.invalid> {1_500_000_000 + number} +0000"
        yield f"commit refs/heads/{branch}\ncommitter {author}\ndata 6\nChange\n".encode()
        if number == commits:
            yield b"from refs/heads/main\n"
        for path, content in changes.items():
            yield f"M 100644 inline {path}\ndata {len(content)}\n".encode() + content

    first = {path: source_file(chance) for path in paths}
    yield from commit(0, "main", first | {"answer.txt": b"open\n"})
    for number in range(1, commits):
        yield from commit(number, "main", {chance.choice(paths): source_file(chance)})
    for number in range(commits, commits + LATER_COMMITS):
        changes = {chance.choice(paths): source_file(chance), "answer.txt": b"solved\n"}
        yield from commit(number, "later", changes)


def git(repo: Path, *arguments: str, stdin: bytes = b"") -> str:
    done = subprocess.run(
        ["git", "-C", repo, *arguments], input=stdin, stdout=subprocess.PIPE, check=True
    )
    return done.stdout.decode().strip()


def make_tasks(work: Path, image: str, args: argparse.Namespace) -> None:
    """The same repository as a task's folder, and in an image that a row names."""
    task = work / "folders" / "large"
    repo = task / "repo"
    repo.mkdir(parents=True)
    git(repo, "init", "-q", "-b", "main")
    git(repo, "fast-import", "--quiet", stdin=b"".join(history(args.files, args.commits)))
    git(repo, "tag", "v2", "later")
    git(repo, "reset", "-q", "--hard")
    write(task / "task.yaml", {"instruction": "Solve it.", "checks": [CHECK.split()]})
    place = {"ref": image, "workdir": "/testbed"}
    row = {
        "instance_id": "large",
        "problem_statement": "Solve it.",
        "base_commit": git(repo, "rev-parse", "HEAD"),
        "images": {"env": place, "test": place},
        "FAIL_TO_PASS": ["t.py::ok"],
    }
    write(work / "rows.json", [row])
    if "image" in args.cases:
        write(task / "Dockerfile", DOCKERFILE.format(base=args.base))
        write(task / "run_tests.sh", RUN_TESTS)
        timed(["docker", "build", "--network", "none", "--tag", image, "."], task)
        (task / "Dockerfile").unlink()
        (task / "run_tests.sh").unlink()


def expected_sights(repo: Path, case: str) -> list[str]:
    """What `AGENT` may note. A task's folder names no base commit, so its history may stay."""
    earlier = git(repo, "rev-list", "--objects", "--count", "main")
    sights = [f"+{earlier} refs/heads/main 0\n"]
    if case != "image":
        whole = git(repo, "rev-list", "--objects", "--count", "--all")
        sights.append(f"+{whole} refs/heads/later refs/heads/main refs/tags/v2 ")
    return sights


def harness_seconds(program: str, work: Path, case: str, attempts: int, base: str) -> float:
    """For each attempt of a new run, whose patches and verdicts must be right."""
    out = Path(tempfile.mkdtemp(dir=work))
    flags = {
        "image": ["--tasks", "rows.json"],
        "folder-docker": ["--tasks", "folders", "--default-image", base],
        "folder-local": ["--tasks", "folders", "--sandbox", "local"],
    }[case]
    flags += ["--backend", "command", "--command", shlex.join(["sh", "-c", AGENT])]
    flags += ["--repetitions", str(attempts), "--concurrency", "1", "--output-dir", str(out)]
    wall = timed([program, "run", *flags], work).wall
    results = rows(out)
    verdicts = [row["metadata"]["patch_evaluation"]["resolved"] for row in results]
    assert verdicts == [True] * attempts, verdicts
    sights = expected_sights(work / "folders" / "large" / "repo", case)
    for row in results:
        patch = Path(row["metadata"]["patch_capture"]["patch_path"]).read_text()
        assert patch.count("diff --git") == 2, patch
        assert " open\n+solved\n" in patch, patch
        assert any(sight in patch for sight in sights), patch
        wall -= row["metadata"]["seconds"]["run"]
    return wall / attempts


def remove_images(work: Path, image: str) -> None:
    """The task's own, and those that the runs prepared. Each goes before the one it was made of."""
    outputs = sorted(work.glob("*/output.jsonl"), key=lambda path: path.stat().st_mtime)
    sandboxes = [
        row["metadata"].get("sandbox", {}) for path in outputs for row in rows(path.parent)
    ]
    prepared = dict.fromkeys(filter(None, (each.get("prepared_image_id") for each in sandboxes)))
    subprocess.run(["docker", "rmi", *reversed(prepared), image], capture_output=True, check=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", help="the soma-bench command of another release")
    parser.add_argument("--base", default="soma-test/base:bookworm", help="an image with git")
    parser.add_argument("--files", type=int, default=50_000)
    parser.add_argument("--commits", type=int, default=20_000)
    parser.add_argument("--attempts", type=int, default=3, help="in the second run")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    args = parser.parse_args()
    programs = {"this": SOMA_BENCH}
    if args.against:
        programs["other"] = str(Path(args.against).absolute())
    image = f"soma-bench-benchmark/large-{os.getpid()}"
    print(f"{machine()}; {args.files} files, {args.commits} commits; harness time per attempt")
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        try:
            make_tasks(work, image, args)
            for case in args.cases:
                later = {}
                for name, program in programs.items():
                    first = harness_seconds(program, work, case, 1, args.base)
                    later[name] = harness_seconds(program, work, case, args.attempts, args.base)
                    print(f"{case:14} {name:6} first {first:6.1f} s, later {later[name]:6.1f} s")
                if args.against:
                    print(f"{case:14} this / other = {later['this'] / later['other']:.2f}")
        finally:
            remove_images(work, image)


if __name__ == "__main__":
    main()
