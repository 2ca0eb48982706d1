"""The program that forks children, so that each need not start Python: see `template.py`.

It never runs a miner itself, so each fork is as fresh as a new `child.py`. Its input is a socket.
It has one child at a time, and ends when that socket closes.

    a request       One byte with the child's stdin, stdout and stderr, and perhaps a Landlock
                    ruleset. Then a line {"script": ..., "folder": ..., "env": ...}.
    its replies     A line with the child's pid, and at the child's end one with its exit code.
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

_LANDLOCK_RESTRICT_SELF = 446  # the number of that system call, on every architecture
_MOST_DESCRIPTORS = 4


def main() -> None:
    """Load `child.py`, whose path is the argument, and fork it for each request."""
    child = types.ModuleType("child")
    child.__file__ = sys.argv[1]
    SourceFileLoader(child.__name__, child.__file__).exec_module(child)
    gc.freeze()  # or each fork's collector would walk, and so copy, all that is loaded
    with socket.socket(fileno=os.dup(0)) as control, control.makefile("rwb", 0) as lines:
        while descriptors := socket.recv_fds(control, 1, _MOST_DESCRIPTORS)[1]:
            request = json.loads(lines.readline())
            pid = os.fork()
            if not pid:
                os.close(control.detach())
                _become_child(child, descriptors, **request)
            for each in descriptors:
                os.close(each)
            lines.write(b"%d\n" % pid)
            lines.write(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _become_child(
    child: types.ModuleType, descriptors: list[int], script: str, folder: str, env: dict[str, str]
) -> NoReturn:
    try:
        os.setsid()
        for target, descriptor in enumerate(descriptors[:3]):
            os.dup2(descriptor, target)
        for ruleset in descriptors[3:]:
            libc = ctypes.CDLL(None, use_errno=True)
            if libc.syscall(*map(ctypes.c_long, (_LANDLOCK_RESTRICT_SELF, ruleset, 0))):
                raise OSError(ctypes.get_errno(), "The miner could not be confined")
        for each in descriptors:
            os.close(each)
        os.chdir(folder)
        os.environ.update(env)
        sys.argv[1:] = [script]
        child.main()
    except Exception as error:  # noqa: BLE001 (shown as it would be at the end of `child.py`)
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(1)  # it must never return to the template's loop


if __name__ == "__main__":
    main()
