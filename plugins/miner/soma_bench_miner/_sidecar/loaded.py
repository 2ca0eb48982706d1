"""Our side of the protocol that `child.py` speaks."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from soma_bench import (
    InfrastructureError,
    Message,
    Miner,
    MinerError,
    MinerServices,
    ModelRequest,
    ServiceAnswer,
    ServiceCall,
)
from soma_bench.messages import shared_prefix
from soma_bench_miner import _options
from soma_bench_miner._exchange import EntryPoint
from soma_bench_miner._faults import MinerFault
from soma_bench_miner._sidecar.pipe import CONTAINER_GIB, GARBLED, Pipe

_START_SECONDS = 120
_LONGEST_CAUSE = 5000
_NOTHING_PRINTED = {"stdout": "", "stderr": ""}
# Its command, or a field of what it reads or prints.
_OLDER_PROTOCOL = re.compile(
    rb"""["'](?:assemble|estimatedTokens|baseMiner|sourceHook)["']|\.py assemble|_assemble\("""
)
# Such a miner may also have a helper with the name of an entry point.
_FAULTS_OF_THE_OLDER_PROTOCOL = ("load", "entry-point", "signature", "return-type")
_FOR_THE_OLDER_PROTOCOL = (
    "It looks written for the older `python miner.py assemble` protocol. Put its work in "
    "`compress_messages(messages)`, which returns the list and reads no stdin. The messages are "
    "in the model API's form, as `soma-bench miner new` shows, and not in OpenClaw's."
)


class NoPython(InfrastructureError):
    """The child did not get as far as reading the miner."""


class LoadedMiner:
    """A miner in one child process. After a hang or a death, it must be replaced."""

    def __init__(self, pipe: Pipe, miner: Miner, timeout: float) -> None:
        self.pipe = pipe
        self.miner = miner
        self.is_usable = False
        self.entry_point = EntryPoint("", asks_for_services=False)
        self.printed = _NOTHING_PRINTED
        """In its latest call, by the stream's name."""
        self._timeout = timeout
        self._last_request: list[Message] = []
        self._last_task: str | None = None
        self._last_reply: list[Any] = []

    def load(self) -> None:
        """Wait for Python to start, which is not on the miner's time, and then for its import."""
        try:
            self.pipe.receive(_START_SECONDS)
        except (MinerFault, TimeoutError):
            self.pipe.close()
            raise NoPython(f"Python did not start for the miner. {self.pipe.printed}") from None
        reply = self._receive(max(4 * self._timeout, 10), "import")
        self._raise_if_fault(reply)
        self.entry_point = EntryPoint(str(reply.get("entry_point")), bool(reply.get("services")))
        self.is_usable = True

    def call(self, request: ModelRequest) -> list[Message]:
        """What the miner returns. Only new and changed messages cross the pipe."""
        messages, services = request.messages, request.services
        keep = shared_prefix(self._last_request, messages, exact=True)
        self._last_request = list(messages)
        new_task = {} if request.task == self._last_task else {"task": request.task}
        self._last_task = request.task
        earlier, self._last_reply = self._last_reply, []
        self.is_usable = False  # a late answer would be taken for the next call's
        self.printed = _NOTHING_PRINTED
        self.pipe.send(
            {
                "keep": keep,
                "add": messages[keep:],
                "path": request.path,
                **new_task,
                "offers": services.offers if services else {},
            }
        )
        reply = self._receive(self._timeout, "answer")
        while services and "ask" in reply:
            answers = _answers(services, reply["ask"])
            self.pipe.send({"answers": answers, "round": reply.get("round")})
            reply = self._receive(self._timeout, "answer")
        self.printed = {name: str(reply.get(name, "")) for name in _NOTHING_PRINTED}
        self.is_usable = True
        self._raise_if_fault(reply)
        try:
            self._last_reply = list(_expanded(reply["messages"], messages, earlier))
        except (LookupError, TypeError):
            self.is_usable = False
            raise MinerFault("crash", GARBLED) from None
        for index, message in enumerate(self._last_reply):
            if not isinstance(message, dict):
                cause = f"returned a list whose item {index} is {message!r:.60}, not a message"
                raise MinerFault("return-type", cause)
        return list(self._last_reply)

    def _receive(self, timeout: float, verb: str) -> dict[str, Any]:
        try:
            return self.pipe.receive(timeout)
        except TimeoutError:
            remedy = f"If it is only slow, raise {_options.TIMEOUT.flag}."
            fault = MinerFault("time", f"did not {verb} within {timeout:g} s. {remedy}")
        except MinerFault as raised:
            fault = raised
        self.pipe.close()  # so that all that it printed has arrived
        cause = fault.cause
        if self.pipe.facts.get("oom_kills"):
            limit = f"its container's fixed limit of {CONTAINER_GIB} GiB of memory"
            cause = f"passed {limit}, and {cause}"
        raise self._explained(fault.rule, f"{cause}\n{self.pipe.printed}".rstrip())

    def _raise_if_fault(self, reply: dict[str, Any]) -> None:
        match reply:
            case {"fault": [str(rule), str(cause)]}:
                raise self._explained(rule, cause)

    def _explained(self, rule: str, cause: str) -> MinerFault:
        """The fault as the user should read it, with their own file in place of the copy."""
        # The miner's error may quote half a surrogate pair, which could not be printed.
        cause = cause[:_LONGEST_CAUSE].encode(errors="backslashreplace").decode()
        if "Permission denied" in cause:
            cause += (
                "\nA miner cannot open connections, and can read only its own code. "
                f"{_options.READ.flag} PATH lets it read a path, and {_options.UNCONFINED} "
                "removes all limits."
            )
        if rule in _FAULTS_OF_THE_OLDER_PROTOCOL and _OLDER_PROTOCOL.search(self.miner.source):
            cause += f"\n{_FOR_THE_OLDER_PROTOCOL}"
        return MinerFault(rule, cause.replace(self.pipe.script, self.miner.origin))


def _answers(services: MinerServices, asked: Any) -> list[ServiceAnswer]:
    try:
        calls = [ServiceCall(each["service"], each["op"], dict(each["request"])) for each in asked]
    except (LookupError, TypeError, ValueError):
        raise MinerFault("crash", GARBLED) from None
    try:
        return services.ask(calls)
    except MinerError as error:
        raise MinerFault("services", str(error)) from None


def _expanded(items: Any, request: list[Message], last_reply: list[Any]) -> Iterator[Any]:
    """The child spells out only the messages that we do not have."""
    for position, item in enumerate(items):
        if isinstance(item, int):
            yield request[item]
        elif item is None:
            yield last_reply[position]
        else:
            yield item[0]
