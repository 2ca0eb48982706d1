"""The rough provider with a Jev beside its model, and a miner that asks it."""

import json
import threading

import pytest

from support import rough_module

DOLLARS_A_TOKEN = 0.042e-6

ASKING_MINER = """
def compress_messages(messages, metadata, services):
    question = {"type": "noul", "instructions": "Is the output needed?"}
    state = {"task": metadata["task"], "length": len(messages)}
    reply = services.jev.decide(state=state, questions={"keep": question})
    keep = reply["answers"]["keep"]["noul"]
    return [m | {"content": "[[CMP]]"} if m["role"] == "tool" and keep < 2 else m for m in messages]
"""


def with_jev(commands, *, reply=None, **behaviour):
    """`.asked` has the headers and body of each question, and `.jev_bill` each reply's usage.

    `reply(body, usual)` may give another status and body than the usual ones.
    """
    provider = rough_module().Provider(commands, **behaviour)
    provider.asked, provider.jev_bill = [], []
    lock = threading.Lock()

    class Handler(rough_module().Handler):
        def do_POST(self):
            if self.path != "/v1/systemone":
                return super().do_POST()
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            tokens = len(json.dumps(body)) // 4
            usage = {"input_tokens": tokens, "cost": tokens * DOLLARS_A_TOKEN}
            answers = {key: {"type": "noul", "noul": 0.25} for key in body["questions"]}
            usual = {"id": "private", "model": body["model"], "answers": answers, "usage": usage}
            with lock:
                provider.asked.append((self.headers, body))
            status, content = reply(body, usual) if reply else (200, usual)
            if content == usual:
                provider.jev_bill.append(usage)
            return self.send(status, content)

    provider.RequestHandlerClass = Handler
    return provider


def billed(usages):
    """As a row's `service_usage`."""
    tokens = sum(each["input_tokens"] for each in usages)
    cost = pytest.approx(sum(each["cost"] for each in usages))
    return {"jev": {"calls": len(usages), "input_tokens": tokens, "cost": cost}}
