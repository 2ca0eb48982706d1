"""The rough provider with a second, small model, and miners that call it."""

import io
import json
from pathlib import Path

from support import rough_module

SMALL = "scripted-small"
WITH_MODEL = f"--miner-model={SMALL}"
SUMMARISER = Path(__file__).parents[2] / "examples/summariser/summariser.py"

CALLING_MINER = """
def compress_messages(messages, metadata, services):
    text = services.model.complete(f"{metadata['task']} {len(messages)}")["text"]
    return [m | {"content": text[:12]} if m["role"] == "tool" else m for m in messages]
"""


def with_small_model(commands, *, before=None, **behaviour):
    """`.heard` has the route and the headers of each call to the small model.

    `before(body)` sees each such call first, and may give a status and body in its answer's place.
    """
    provider = rough_module().Provider(commands, **behaviour)
    provider.heard = []

    class Handler(rough_module().Handler):
        def do_POST(self):
            data = self.rfile.read(int(self.headers["content-length"]))
            body = json.loads(data)
            if body.get("model") == SMALL:
                provider.heard.append((self.path, self.headers))
                if before and (answer := before(body)):
                    return self.send(*answer)
            connection, self.rfile = self.rfile, io.BytesIO(data)
            try:
                return super().do_POST()
            finally:
                self.rfile = connection

    provider.RequestHandlerClass = Handler
    return provider


def bill_of(provider, *, small):
    """The lines for the small model, or those for the agent's."""
    calls = zip(provider.seen, provider.bill, strict=True)
    return [line for body, line in calls if (body["model"] == SMALL) == small]


def cost_of(lines):
    return sum(line["cost"] for line in lines)
