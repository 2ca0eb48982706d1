"""One loaded miner in one child."""

from __future__ import annotations

from typing import Any

from soma_bench import Miner
from soma_bench_miner import _options
from soma_bench_miner.messages import Message, common_prefix
from soma_bench_miner.sidecar.faults import MinerFault
from soma_bench_miner.sidecar.pipe import NoPython, Pipe

_START_SECONDS = 120


class Worker:
    """After a hang or a death it is no longer `usable`, and must be replaced."""

    def __init__(self, pipe: Pipe, miner: Miner, timeout: float) -> None:
        self.pipe = pipe
        self.usable = False
        self.entry_point = ""
        self._miner = miner
        self._timeout = timeout
        self._held: list[Message] = []

    def load(self) -> None:
        try:
            self.pipe.receive(_START_SECONDS)
        except (MinerFault, TimeoutError):
            self.pipe.close()
            raise NoPython(f"Python did not start for the miner. {self.pipe.last_words}") from None
        reply = self._receive(max(4 * self._timeout, 10), "import")
        self._raise_if_fault(reply)
        self.entry_point = str(reply.get("entry_point"))
        self.usable = True

    def call(self, messages: list[Message], path: str) -> list[Message]:
        # Only what is new crosses the pipe, in either direction.
        keep = common_prefix(self._held, messages)
        self._held = list(messages)
        self.usable = False
        self.pipe.send(
            {"keep": keep, "add": messages[keep:], "path": path, "timeout": self._timeout}
        )
        reply = self._receive(self._timeout, "answer")
        self.usable = True
        self._raise_if_fault(reply)
        try:
            returned = [
                messages[each] if isinstance(each, int) else each[0] for each in reply["messages"]
            ]
        except (LookupError, TypeError):
            self.usable = False
            raise MinerFault("crash", "broke the pipe that carries its replies") from None
        for index, message in enumerate(returned):
            if not isinstance(message, dict):
                cause = f"returned a list whose item {index} is {message!r:.60}, not a message"
                raise MinerFault("return-type", cause)
        return returned

    def _receive(self, timeout: float, task: str) -> dict[str, Any]:
        try:
            return self.pipe.receive(timeout)
        except TimeoutError:
            rule, cause = "time", f"did not {task} within {timeout:g} s"
        except MinerFault as fault:
            rule, cause = fault.rule, fault.cause
        self.pipe.close()  # so that all that it printed has arrived
        raise self._fault(rule, f"{cause}\n{self.pipe.last_words}".rstrip())

    def _raise_if_fault(self, reply: dict[str, Any]) -> None:
        match reply:
            case {"fault": [str(rule), str(cause)]}:
                raise self._fault(rule, cause)

    def _fault(self, rule: str, cause: str) -> MinerFault:
        cause = cause[:5000].encode(errors="backslashreplace").decode()
        if "Permission denied" in cause:
            cause += (
                f"\nA miner has no network, and reads only its code. {_options.READ.flag} PATH "
                "grants a path, and --no-confine-miner everything."
            )
        return MinerFault(rule, cause.replace(self.pipe.script, self._miner.origin))
