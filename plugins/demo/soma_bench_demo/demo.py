"""`soma-bench demo`: a whole comparison in which only the model is not real."""

import itertools
import shlex
import shutil
import sys
from pathlib import Path
from urllib.parse import urlsplit

import soma_bench
from soma_bench import Registry, Settings, UsageError, options
from soma_bench.testing import (
    TINY_AGENT,
    Edit,
    Read,
    Say,
    Script,
    ScriptedModel,
    Shell,
    by_prompt,
    steps,
)
from soma_bench_demo.plugin import BACKEND

_HERE = Path(__file__).parent
_MADE_UP_PRICES = "input=1,output=3,cache_read=0.1,cache_write=1"
_FIXES = [
    Edit(
        "stats.py",
        "return ordered[middle]",
        "return (ordered[middle] + ordered[~middle]) / 2",
    ),
    Edit("text.py", "title.lower())", 'title.lower()).strip("-")'),
    Edit(
        "slots.py",
        "first[0] <= second[1] and second[0] <= first[1]",
        "first[0] < second[1] and second[0] < first[1]",
    ),
]


def run_demo(registry: Registry, given: Settings) -> int:
    backend = registry.backends[given[BACKEND] or ""].name
    if missing := [name for name in ("git", "bash", "python3") if not shutil.which(name)]:
        raise UsageError(f"The demo needs {' and '.join(missing)} on PATH.")
    print(
        f"Demo: the agent ({backend}), the proxy, the miner and the grading are real.\n"
        "The model is scripted and its prices are made up, so the figures show only how a run "
        "works.\nThe tasks run in temporary folders on this machine.",
        file=sys.stderr,
    )
    folder = given[options.OUTPUT_DIR] or _unused_folder()
    script = by_prompt({fix.path: _solving(fix) for fix in _FIXES})
    with ScriptedModel(script, port=_earlier_port(folder)) as model:
        flags = {
            "tasks": _HERE / "tasks",
            "backend": backend,
            "command": shlex.join(TINY_AGENT),
            "sandbox": "local",
            "baseline": True,
            "miner": [str(_HERE / "quiet_tests.py")],
            "confine_miner": False,  # it is our own, and the demo must run without Docker anywhere
            "prices": _MADE_UP_PRICES,
            "concurrency": 2,
            "output_dir": folder,
            "json": given[options.JSON],
        }
        # None of the user's own settings may reach it: not a key, a model or a plugin path.
        cache = {"SOMA_BENCH_CACHE_DIR": given.environment.get("SOMA_BENCH_CACHE_DIR", "")}
        settings = Settings(flags, model.env | cache)
        return soma_bench.run_plan(registry, soma_bench.Plan.of(registry, settings))


def _solving(fix: Edit) -> Script:
    check = Shell("python3 check.py")
    return steps(Read(fix.path), check, fix, check, Say(f"I fixed {fix.path}."))


def _earlier_port(folder: Path) -> int:
    """A run resumes only on the endpoint that it began with."""
    if not (folder / "output.jsonl").is_file():
        return 0
    arm = soma_bench.load_run(folder).record.get("arms", {}).get("baseline", {})
    return urlsplit(arm.get("endpoint_url", "")).port or 0


def _unused_folder() -> Path:
    numbered = (f"demo-{number}" for number in itertools.count(2))
    folders = (Path("outputs", name) for name in itertools.chain(["demo"], numbered))
    return next(folder for folder in folders if not folder.exists())
