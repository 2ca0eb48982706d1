"""`miner serve` as a process, and requests to it."""

import contextlib
import json
import subprocess
import urllib.error
import urllib.request

from support import SOMA_BENCH, clean_env


@contextlib.contextmanager
def served(source, folder, *flags):
    """The address of a server with this miner."""
    (folder / "mine.py").write_text(source)
    argv = [SOMA_BENCH, "miner", "serve", "mine.py", "--port=0", *flags]
    with subprocess.Popen(
        argv, cwd=folder, env=clean_env(), stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()
    assert server.returncode == 0


def fetch(url, body=None, headers=None):
    data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(url, data, headers or {})) as response:
            return response.status, json.load(response)
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)
