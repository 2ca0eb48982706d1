"""`soma-bench demo`: a whole comparison in which only the model is not real."""

import itertools
import shlex
import shutil
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import soma_bench
from soma_bench import Option, Registry, Settings, UsageError, is_local, layout, options, terminal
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
from soma_bench_command import COMMAND
from soma_bench_demo._options import BACKEND, FOR_YOUR_MINER, MINER, OUTPUT_DIR, REPETITIONS
from soma_bench_miner import CONFINE

_HERE = Path(__file__).parent
_MADE_UP_PRICES = "input=1,output=3,cache_read=0.1,cache_write=1"
_MAX_CALLS = 20  # the script starts over for ever if a miner drops all of the model's replies
_PROGRAMS_NEEDED = ("git", "bash", "python3")
# What the scripted model does. Each task's prompt names one of these files.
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
    """Run the bundled tasks with and without a miner, and return the exit code."""
    backend = registry.backends[given[BACKEND] or ""].name
    missing = [name for name in _PROGRAMS_NEEDED if not shutil.which(name)]
    if missing:
        raise UsageError(f"The demo needs {' and '.join(missing)} on PATH.")
    folder = given[OUTPUT_DIR] or _unused_folder()
    terminal.say(
        f"Demo: an agent ({backend}) fixes three small bugs, named median, overlap and slug.\n"
        "It tries each with a miner and without one (the baseline). Each of these setups is "
        "called an arm.\n"
        "The agent, the miner, the token counting and the grading are real.\n"
        "The model is scripted and its prices are made up, so the figures show only how a run "
        "works.\n"
        f"The tasks run in temporary folders on this machine, and the results go to {folder}."
    )
    script = by_prompt({fix.path: _solving(fix) for fix in _FIXES})
    with ScriptedModel(script, port=_earlier_port(folder)) as model:
        environment = _without_settings(registry, given) | model.env
        settings = Settings(environment=environment).override(
            {
                options.TASKS: _HERE / "tasks",
                options.BACKEND: backend,
                COMMAND: shlex.join(TINY_AGENT),  # the other backends do not read it
                options.SANDBOX: _local_sandbox(registry),
                options.BASELINE: True,
                **_miners(given),
                options.REPETITIONS: given[REPETITIONS],
                options.PRICES: _MADE_UP_PRICES,
                options.MAX_CALLS: _MAX_CALLS,
                options.CONCURRENCY: 2,
                options.OUTPUT_DIR: folder,
                options.JSON: given[options.JSON],
            }
        )
        return soma_bench.run_plan(registry, soma_bench.Plan.of(registry, settings))


def _without_settings(registry: Registry, given: Settings) -> dict[str, str]:
    """The user's variables, for their miner to read, but none that sets a key, model or option."""
    declared = {name for each in (*options.ALL, *registry.plugin_options) for name in each.env}
    return {name: value for name, value in given.environment.items() if name not in declared}


def _miners(given: Settings) -> dict[Option[Any], Any]:
    chosen = {each: given[each] for each in FOR_YOUR_MINER if given.origin(each) == each.flag}
    if given[MINER]:
        return {**chosen, options.MINER: given[MINER]}
    # Our own miner needs no confining, and the demo must run without Docker anywhere.
    return {CONFINE: False, **chosen, options.MINER: [str(_HERE / "_miners" / "quiet_tests.py")]}


def _solving(fix: Edit) -> Script:
    check = Shell("python3 check.py")
    return steps(Read(fix.path), check, fix, check, Say(f"I fixed {fix.path}."))


def _local_sandbox(registry: Registry) -> str:
    """The first that was registered, which is core's own."""
    sandboxes = registry.sandboxes
    return next(name for name in sandboxes.plugin_of if is_local(sandboxes[name]))


def _earlier_port(folder: Path) -> int:
    """A run resumes only on the endpoint that it began with. 0 takes any free port."""
    if not (folder / layout.OUTPUT).is_file():
        return 0
    baseline = soma_bench.load_run(folder).setup.arms.get(layout.BASELINE)
    if baseline is None or baseline.endpoint_url is None:
        return 0
    return urlsplit(baseline.endpoint_url).port or 0


def _unused_folder() -> Path:
    folder = Path("outputs", "demo")
    numbers = itertools.count(2)
    while folder.exists():
        folder = folder.with_name(f"demo-{next(numbers)}")
    return folder
