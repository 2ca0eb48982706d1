"""A stand-in for the HTTP routes of a ROCK server, on loopback. Its sandboxes are containers."""

import email
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from support import has_image
from support.docker import opened, spec


class StandIn(ThreadingHTTPServer):
    def __init__(self, sandboxes):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.sandboxes = sandboxes
        self.running = {}
        self.started = []
        self.heard = []
        self.lost_replies = 0

    def start_async(self, image, **config):
        self.started.append({"image": image, **config})
        name = f"sandbox-{len(self.started)}"
        # The host's network lets a sandbox reach the proxy with nothing listening beyond loopback.
        box = has_image(image) and self.sandboxes.start(spec(image, None, network="host"))
        self.running[name] = box
        return {"sandbox_id": name}

    def get_status(self, sandbox_id, **_):
        if sandbox_id not in self.running:
            raise LookupError(f"Sandbox {sandbox_id} not found")
        alive = bool(self.running[sandbox_id])
        pull = {"status": "success" if alive else "failed", "message": "manifest unknown"}
        return {"sandbox_id": sandbox_id, "is_alive": alive, "status": {"image_pull": pull}}

    def execute(self, sandbox_id, command, timeout, cwd, env):
        done = self.running[sandbox_id].run(command, timeout=timeout, cwd=cwd, env=env)
        out, err = (text.decode(errors="backslashreplace") for text in (done.stdout, done.stderr))
        return {"stdout": out, "stderr": err, "exit_code": done.exit_code}

    def upload(self, sandbox_id, target_path, file):
        self.running[sandbox_id.decode()].write(target_path.decode(), file)
        return {"success": True}

    def stop(self, sandbox_id):
        if box := self.running.pop(sandbox_id):
            box.close()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(dict(parse_qsl(urlsplit(self.path).query)))

    def do_POST(self):
        body, kind = (
            self.rfile.read(int(self.headers["Content-Length"])),
            self.headers["Content-Type"],
        )
        self.server.heard.append((dict(self.headers), body))
        if not kind.startswith("multipart/"):
            return self.answer(json.loads(body or "{}"))
        form = email.message_from_bytes(f"Content-Type: {kind}\r\n\r\n".encode() + body)
        return self.answer(
            {
                part.get_param("name", header="Content-Disposition"): part.get_payload(decode=True)
                for part in form.get_payload()
            }
        )

    def answer(self, fields):
        route = urlsplit(self.path).path.removeprefix("/apis/envs/sandbox/v1/")
        try:
            reply = {"status": "Success", "result": getattr(self.server, route)(**fields)}
        except (LookupError, AttributeError) as error:
            reply = {"status": "Failed", "error": str(error)}
        if route == "execute" and self.server.lost_replies:
            self.server.lost_replies -= 1
            return
        body = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def rock(tmp_path_factory):
    with opened(tmp_path_factory.mktemp("rock")) as sandboxes, StandIn(sandboxes) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
