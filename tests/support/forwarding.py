"""A forwarding compressor that runs in the test's own process, and acts as a function says."""

import contextlib
import http.client
import json
import shlex
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import soma_bench
from soma_bench import Miner, MinerError, Option, Registry, Role, hookimpl
from soma_bench.testing._running import settings_for
from support import ROOT

_EXAMPLE = shlex.join([sys.executable, str(ROOT / "examples/proxy/cut_proxy.py")])
CUT_PROXY = f"{_EXAMPLE} --port {{port}} --upstream {{upstream}}"
"""The example's command, for `--miner-proxy`."""
_NOT_PASSED = ("host", "content-length", "connection", "transfer-encoding", "date", "server")
PROXIES = Option[tuple[str, ...]](
    "test_proxy", str, (), "A way to forward.", multiple=True, role=Role.COMPRESSION
)


class Exchange(BaseHTTPRequestHandler):
    """One request of the agent's, with all that a proxy might do about it."""

    def log_message(self, *args):
        pass

    def do_POST(self):
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.body = json.loads(raw) if raw else None
        self.server.seen.append(self)
        self.number = len(self.server.seen)
        self.server.act(self)

    do_GET = do_POST

    def send(self, body, path=None, headers=None, method=None):
        """To the meter. It passes on no header but the key, so nothing else can link the two."""
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        if headers is None:
            headers = {"authorization": f"Bearer {self.server.meter.token}"}
        meter = http.client.HTTPConnection("127.0.0.1", self.server.meter.port)
        self.server.connections.append(meter)
        meter.request(method or self.command, path or self.path, data, headers)
        return meter.getresponse()

    def ask(self, body, path=None):
        return json.load(self.send(body, path))

    def relay(self, response):
        """As it comes. A reply that breaks off just ends, as behind most small proxies."""
        self.send_response(response.status)
        for name, value in response.getheaders():
            if name.lower() not in _NOT_PASSED:
                self.send_header(name, value)
        self.end_headers()
        with contextlib.suppress(http.client.HTTPException, OSError):
            while chunk := response.read1():
                self.wfile.write(chunk)

    def forward(self, **changes):
        headers = {k: v for k, v in self.headers.items() if k.lower() not in _NOT_PASSED}
        self.relay(self.send(self.body and self.body | changes, headers=headers))

    def answer(self, content, status=200):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def crash(self):
        self.server.ending = "It exited with 3. Its log ends:\nout of luck"

    def hang(self):
        self.server.stopped.wait()


class Server(ThreadingHTTPServer):
    daemon_threads = True
    last_lines = "a line of its log"

    def __init__(self, act, meter, timeout):
        super().__init__(("127.0.0.1", 0), Exchange)
        self.act, self.meter, self.timeout = act, meter, timeout
        self.port, self.metadata = self.server_port, {"test_proxy_port": self.server_port}
        self.seen, self.connections, self.ending = [], [], None
        self.stopped = threading.Event()

    def crash(self):
        return self.ending

    def verify_request(self, request, address):
        return self.ending is None


class Proxies:
    """The compressor and its plugin. An arm whose function is None does not start."""

    name = "test-proxies"
    summary = "Forwards in the test's process."
    options = (PROXIES,)

    def __init__(self, acts, timeout=None):
        self.acts, self.timeout = acts, timeout
        self.servers = []

    @hookimpl
    def soma_bench_compressors(self):
        return [self]

    def miners(self, settings):
        return [Miner(name, b"", name, compressor=self.name) for name in settings[PROXIES]]

    def open(self, miner, context):
        return contextlib.nullcontext(Starter(self, self.acts[miner.name]))


class Starter:
    def __init__(self, proxies, act):
        self.proxies, self.act = proxies, act

    @contextlib.contextmanager
    def forwarder(self, folder, meter, stop):
        if self.act is None:
            raise MinerError("It never listened. Its log ends:\nno such flag")
        with Server(self.act, meter, self.proxies.timeout) as server:
            self.proxies.servers.append(server)
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            try:
                yield server
            finally:
                server.stopped.set()
                server.shutdown()
                for connection in server.connections:
                    connection.close()


def run_proxies(proxies, folder, model, **flags):
    """Run an arm for each of them, in this process. `tasks` is among the flags."""
    registry = Registry.discover()
    registry.register(proxies, "test-proxies")
    usual = {"output_dir": folder / "out", "test_proxy": list(proxies.acts), "retry_delay": 0}
    plan = soma_bench.Plan.of(registry, settings_for(usual | flags, model))
    return soma_bench.execute(registry, plan, notify=print)
