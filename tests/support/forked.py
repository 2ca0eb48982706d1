"""Running the installed command without paying for its imports, which are most of a short run.

Each run is still a process of its own. It differs from a new one in that the modules are loaded,
that all runs hash strings alike, and that /proc shows the server's arguments and variables.
"""

import json
import os
import select
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from support import clean_env

_READ_AT_START = ("PYTHON", "LANG", "LC_", "SSL_", "TZ")
_SERVERS_ENV = clean_env()
_idle_servers = []


def can_run(env):
    """Only a new Python reads some variables."""
    return _read_at_start(env) == _read_at_start(_SERVERS_ENV)


def run(argv, cwd, env, timeout):
    """Like `subprocess.run`, with no input and the output captured as text."""
    server = _idle_servers.pop() if _idle_servers else _start_server()
    with tempfile.NamedTemporaryFile() as stdout, tempfile.NamedTemporaryFile() as stderr:
        outputs = [stdout.name, stderr.name]
        request = {"argv": argv, "cwd": str(cwd), "env": env, "streams": [os.devnull, *outputs]}
        server.stdin.write(json.dumps(request).encode() + b"\n")
        pid = int(server.stdout.readline())
        try:
            if not select.select([server.stdout], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired(argv, timeout)
        except BaseException:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
            raise
        finally:
            code = int(server.stdout.readline())
            _idle_servers.append(server)
        texts = [Path(each).read_text(errors="replace") for each in outputs]
    return subprocess.CompletedProcess(argv, code, *texts)


def _read_at_start(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}


def _start_server():
    """It ends when this process does, since its input is then closed."""
    argv = [sys.executable, "-P", Path(__file__).with_name("fork_server.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    return subprocess.Popen(argv, env=_SERVERS_ENV, **pipes)
