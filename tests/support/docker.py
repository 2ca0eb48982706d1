"""Containers, images and a stand-in engine for the tests of the Docker sandbox."""

import json
import os
import re
import select
import socket
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

from soma_bench import Context, Environment, Registry, SandboxSpec, Settings
from soma_bench_docker._building import met_a_removal
from soma_bench_docker.plugin import DockerProvider
from support import BASE_IMAGE, clean_env, need


def docker(*args, stdin=None):
    done = subprocess.run(["docker", *args], input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def build_image(name, *args, stdin=None):
    """Other workers remove their images meanwhile, so this tries again as the product does."""
    argv = ["docker", "build", "-q", "--network=none", "-t", name, *args]
    for flags in ([], [], ["--no-cache"]):
        done = subprocess.run([*argv, *flags], input=stdin, capture_output=True, text=True)
        if not met_a_removal(done.stderr):
            break
    assert done.returncode == 0, done.stderr


def containers(run_id):
    listed = docker("ps", "-a", "--format={{.Names}}", f"--filter=label=soma-bench.run={run_id}")
    return listed.split()


def unique(prefix="test"):
    return f"{prefix}-{os.urandom(5).hex()}"


def context_for(folder, notes=None, env=None, run_id=None, **options):
    return Context(
        registry=Registry(),
        settings=Settings(options, clean_env(env)),
        run_id=run_id or unique(),
        folder=folder,
        notify=print if notes is None else notes.append,
    )


def opened(folder, **options):
    return DockerProvider().open(context_for(folder, **options))


def spec(image=BASE_IMAGE, workdir="/repo", **fields):
    return SandboxSpec(environment=Environment(image=image, workdir=workdir), **fields)


@contextmanager
def derived_image(lines, name=None):
    name = name or f"soma-test/{unique()}"
    build_image(name, "-", stdin=f"FROM {BASE_IMAGE}\n{lines}")
    try:
        yield name
    finally:
        subprocess.run(["docker", "rmi", name], capture_output=True)


@contextmanager
def small_image(programs, name=None):
    """An image of a few megabytes: these programs of the base image, and what they load."""
    script = """
        paths=$(for program; do type -P "$program"; done)
        libraries=$(ldd $paths | grep -o '/[^ :]* ' | sort -u)
        tar -chf - --hard-dereference $paths $libraries $(perl -Mstrict -e 'print values %INC') \
            --no-recursion /tmp 2>/dev/null
    """
    run = ["docker", "run", "--rm", "--network=none", BASE_IMAGE, "bash", "-c", script, "-"]
    archive = subprocess.run([*run, *programs.split()], capture_output=True, check=True).stdout
    name = name or f"soma-test/{unique()}"
    load = ["docker", "import", "-c", "ENV PATH=/usr/bin:/bin", "-", name]
    subprocess.run(load, input=archive, capture_output=True, check=True)
    try:
        yield name
    finally:
        subprocess.run(["docker", "rmi", name], capture_output=True)


def image_exists(name):
    return subprocess.run(["docker", "inspect", name], capture_output=True).returncode == 0


@contextmanager
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


class Relay:
    """Stands in front of the real engine, so that a test can take it away or answer for it."""

    def __init__(self, tls=None):
        self.requests = []
        self.answers = {}
        """By a pattern for the request's head: a function that gives a status and body, or None."""
        self._tls = tls
        self._folder = tempfile.TemporaryDirectory()
        self._engine = docker("context", "inspect", "-f", "{{.Endpoints.docker.Host}}")
        need(self._engine.startswith("unix://"), "needs a Docker engine on a local socket")
        self._sockets = []

    def __enter__(self):
        self.up()
        return self

    def __exit__(self, *_):
        self.down()
        self._folder.cleanup()

    def up(self):
        if self._tls:
            listener = socket.create_server(("127.0.0.1", 0))
            self.url = f"tcp://127.0.0.1:{listener.getsockname()[1]}"
        else:
            path = Path(self._folder.name, "docker.sock")
            path.unlink(missing_ok=True)
            listener = socket.create_server(str(path), family=socket.AF_UNIX)
            self.url = f"unix://{path}"
        self._sockets.append(listener)
        threading.Thread(target=self._accept, args=(listener,), daemon=True).start()

    def down(self):
        while self._sockets:
            with suppress(OSError), self._sockets.pop(0) as each:
                socket.socket.shutdown(each, socket.SHUT_RDWR)

    def _accept(self, listener):
        with suppress(OSError):
            while True:
                client, _ = listener.accept()
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        with suppress(OSError, ValueError), socket.socket(socket.AF_UNIX) as engine:
            client = self._tls.wrap_socket(client, server_side=True) if self._tls else client
            self._sockets += [client, engine]
            engine.connect(self._engine.removeprefix("unix://"))
            with client:
                while True:
                    source = select.select([client, engine], [], [])[0][0]
                    if not (data := source.recv(1 << 16)):
                        return None
                    if source is client and (answer := self._answer(data)):
                        return client.sendall(answer)
                    (engine if source is client else client).sendall(data)

    def _answer(self, data):
        if not data.startswith((b"GET /", b"POST /", b"DELETE /")):
            return None
        head = data.partition(b"\r\n\r\n")[0].decode()
        self.requests.append(head)
        for pattern, reply in list(self.answers.items()):
            if re.match(pattern, head) and (answer := reply()):
                body = json.dumps(answer[1])
                return (
                    f"HTTP/1.1 {answer[0]} X\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n"
                    f"Content-Type: application/json\r\n\r\n{len(body):x}\r\n{body}\r\n0\r\n\r\n"
                ).encode()
        return None


PULL = r"POST \S*/images/create"
