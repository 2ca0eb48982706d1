"""Imports the program once, and runs the installed command in a fork for each line of its input.

It answers each line with two: the fork's process id, and then its exit code.
"""

import gc
import importlib
import importlib.metadata
import json
import os
import runpy
import sys
import tempfile

# None of these may read a variable, or the current folder, as it is imported.
SLOW_TO_LOAD = (
    "soma_bench._builtin.local_sandboxes",
    "soma_bench._cli.program",
    "soma_bench._proxy.server",
    "soma_bench._run.attempt",
    "soma_bench._run.execute",
    "soma_bench._run.worker",
    "soma_bench_compare._output",
    "soma_bench_compare._report.page",
    "soma_bench_docker._sandboxes",
    "soma_bench_script._checks",
    "soma_bench_script._hidden",
    "soma_bench_task_dirs._folders",
    "soma_bench_translation._translator",
    "cattrs",
    "filelock",
    "genai_prices.data",
    "psutil",
    "pydantic.type_adapter",
    "pydantic.types",
    "scipy.special",
)


def next_request():
    """Returns only in a fork, with what that is to run."""
    for line in sys.stdin:
        pid = os.fork()
        if pid == 0:
            return json.loads(line)
        print(pid, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
    sys.exit()


def become(argv, cwd, env, streams):
    for number, path in enumerate(streams):
        opened = os.open(path, os.O_RDWR)
        os.dup2(opened, number)
        os.close(opened)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None  # so that TMPDIR is read again
    sys.argv = argv
    runpy.run_path(argv[0], run_name="__main__")


if __name__ == "__main__":
    for name in SLOW_TO_LOAD:
        importlib.import_module(name)
    for plugin in importlib.metadata.entry_points(group="soma_bench"):
        plugin.load()
    gc.freeze()
    become(**next_request())
