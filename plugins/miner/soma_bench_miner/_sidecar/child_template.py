"""The program that forks children, so that each need not start Python: see `template.py`.

It never runs a miner itself, so each fork is as fresh as a new `child.py`. Its input is a socket,
and it ends when that closes. A request is one byte, which may carry descriptors, and a JSON line.

    {"script": ..., "folder": ..., "env": ..., "cores": ...}
                    Start a child, and answer with its pid. The descriptors are its stdin, stdout
                    and stderr, a pipe that it holds open until it ends, and any Landlock ruleset.
    {"ended": PID}  Answer with its exit code.
"""

from __future__ import annotations

import ctypes
import gc
import inspect  # noqa: F401 (every child needs these two)
import json
import os
import socket
import sys
import threading  # noqa: F401
import types
from importlib.machinery import SourceFileLoader
from typing import NoReturn

_LANDLOCK_RESTRICT_SELF = 446  # the number of that system call
_MOST_DESCRIPTORS = 5


def main() -> None:
    """Load `child.py`, whose path is the argument, and fork it whenever that is asked."""
    child = types.ModuleType("child")
    child.__file__ = sys.argv[1]
    SourceFileLoader(child.__name__, child.__file__).exec_module(child)
    gc.freeze()  # or each fork's collector would walk, and so copy, all that is loaded
    with socket.socket(fileno=os.dup(0)) as control, control.makefile("rb") as lines:
        while True:
            byte, descriptors, _, _ = socket.recv_fds(control, 1, _MOST_DESCRIPTORS)
            if not byte:
                return
            request = json.loads(lines.readline())
            if "ended" in request:
                answer = os.waitstatus_to_exitcode(os.waitpid(request["ended"], 0)[1])
            elif not (answer := os.fork()):
                os.close(control.detach())
                _become_child(child, descriptors, **request)
            for each in descriptors:
                os.close(each)
            control.sendall(b"%d\n" % answer)


def _become_child(
    child: types.ModuleType,
    descriptors: list[int],
    script: str,
    folder: str,
    env: dict[str, str],
    cores: list[int],
) -> NoReturn:
    try:
        os.setsid()
        if cores:
            os.sched_setaffinity(0, cores)
        stdin, stdout, stderr, lifeline, *rulesets = descriptors
        for target, descriptor in enumerate((stdin, stdout, stderr)):
            os.dup2(descriptor, target)
            os.close(descriptor)
        # Only the watcher holds it, and not the miner or anything that the miner starts.
        os.register_at_fork(after_in_child=os.fdopen(lifeline, "wb").close)
        for ruleset in rulesets:
            _restrict_to(ruleset)
        os.chdir(folder)
        os.environ.update(env)
        sys.argv[1:] = [script]
        child.main()
    except Exception as error:  # noqa: BLE001 (shown as it would be at the end of `child.py`)
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(1)  # it must never return to the template's loop


def _restrict_to(ruleset: int) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.syscall(*map(ctypes.c_long, (_LANDLOCK_RESTRICT_SELF, ruleset, 0))):
        raise OSError(ctypes.get_errno(), "The miner could not be confined")
    os.close(ruleset)


if __name__ == "__main__":
    main()
