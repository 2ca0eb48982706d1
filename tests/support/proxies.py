"""Forwarding proxies as real programs: the example, variations of it, and third parties'."""

import hashlib
import shlex
import sys
from contextlib import contextmanager

import psutil
from filelock import FileLock

from soma_bench import Context, MeterAccess, Settings, Stop
from soma_bench.host import cache_dir
from support import ROOT, clean_env
from support.miner import registry
from support.wheels import uv

EXAMPLE = ROOT / "examples/proxy/cut_proxy.py"
PYTHON = shlex.quote(sys.executable)
PLACES = "--port {port} --upstream {upstream}"
CUT = f"{PYTHON} {shlex.quote(str(EXAMPLE))} {PLACES}"
TOKEN = "soma-attempt-0123456789"


def variation(path, changes):
    """The example, with code that runs before it starts. Returns its command."""
    main = 'if __name__ == "__main__":'
    path.write_text(EXAMPLE.read_text().replace(main, f"{changes}\n{main}"))
    return f"{PYTHON} {shlex.quote(str(path))} {PLACES}"


def chosen(command, **flags):
    """The miner of `--miner-proxy 'mine=COMMAND'`, its compressor and the settings."""
    settings = Settings({"miner_proxy": [f"mine={command}"], **flags}, clean_env())
    (miner,) = registry().chosen_miners([], settings)
    return miner, registry().compressor_of(miner, settings), settings


@contextmanager
def sidecar_of(command, folder, **flags):
    miner, compressor, settings = chosen(command, **flags)
    context = Context(
        registry=registry(), settings=settings, run_id="test", folder=folder, notify=print
    )
    with compressor.open(miner, context) as sidecar:
        yield sidecar


def started(sidecar, folder, meter_port, stop=None):
    return sidecar.forwarder(folder, MeterAccess(port=meter_port, token=TOKEN), stop or Stop())


def marked(mark):
    """The processes that have this word in their command line."""
    found = psutil.process_iter(["cmdline"])
    return [each for each in found if str(mark) in (each.info["cmdline"] or ())]


def environment_with(*requirements):
    """A virtual environment of its own, which is made once for this machine."""
    key = hashlib.sha256(repr((requirements, sys.base_prefix)).encode()).hexdigest()[:12]
    folder = cache_dir(Settings({}, clean_env())) / "test-environments" / key
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / "ready").exists():
            uv("venv", "--quiet", "--clear", "--python", sys.executable, folder)
            uv("pip", "install", "--quiet", "--python", folder / "bin/python", *requirements)
            (folder / "ready").touch()
    return folder
