"""The program that hosts a miner: `python child.py MINER_FILE`.

It runs under the user's interpreter or image, so it needs only the standard library of Python
3.8. It reads one JSON request a line and writes one JSON reply a line; whatever the miner prints
goes to stderr.

The miner runs in a fork. The first process only watches: a miner stuck in C code could not
notice that its input has closed, which is how it learns that the run was killed.
"""

from __future__ import annotations

import contextlib
import faulthandler
import json
import os
import signal
import sys
import types
from collections.abc import Callable

TYPE_CHECKING = False
if TYPE_CHECKING:  # importing typing would slow the start of every session
    from typing import Any, NoReturn

ENTRY_POINTS = ("compress_messages", "compress_payload", "process_request", "transform_payload")
MODULE = "soma_compressor_miner"
WITHHELD = "SOMA_WITHHELD_VARIABLES"


class Fault(Exception):
    """Its arguments are the broken rule and the cause."""


class Host:
    """A loaded miner, and the messages of its last call, which the next one extends."""

    def __init__(self, file: str) -> None:
        module = sys.modules[MODULE] = types.ModuleType(MODULE)
        module.__file__ = file
        self.missed = watch_variables(os.path.dirname(file))  # noqa: PTH120
        try:
            with open(file, "rb") as source:  # noqa: PTH123 (pathlib is slow to import)
                exec(compile(source.read(), file, "exec", dont_inherit=True), vars(module))
        except BaseException as error:  # noqa: BLE001 (the miner's own)
            raise Fault("load", "does not import:\n" + trace(error)) from None
        self.refuse_missed_variables()
        names = [name for name in ENTRY_POINTS if callable(getattr(module, name, None))]
        if not names:
            raise Fault("entry-point", "has no entry point. Define " + " or ".join(ENTRY_POINTS))
        self.name = names[0]
        self.function = getattr(module, self.name)
        self.keywords = keywords_of(self.name, self.function)
        self.history: list[Any] = []

    def call(self, request: dict[str, Any]) -> list[Any]:
        """Each message that the miner returns: its old index if unchanged, else `[message]`."""
        self.history[request["keep"] :] = request["add"]
        messages = copied(self.history)
        places = {id(message): index for index, message in enumerate(messages)}
        path = request["path"]
        offered = {"messages": messages, "path": path, "metadata": {"path": path}}
        try:
            if self.keywords:
                answer = self.function(**{name: offered[name] for name in self.keywords})
            else:
                answer = self.function(messages)
        except BaseException as error:  # noqa: BLE001 (the miner's own)
            summary = f"raised {type(error).__name__}: {str(error)[:300]}"
            raise Fault("exception", f"{summary}\n{trace(error)}") from None
        self.refuse_missed_variables()
        if isinstance(answer, dict) and isinstance(answer.get("messages"), list):
            answer = answer["messages"]
        if not isinstance(answer, list):
            found = "None" if answer is None else f"a value of type {type(answer).__name__}"
            raise Fault("return-type", f"returned {found}; it must return the list of messages")
        replies: list[Any] = []
        for position, message in enumerate(answer):
            index = places.get(id(message), position)
            replies.append(index if self.history[index : index + 1] == [message] else [message])
        return replies

    def refuse_missed_variables(self) -> None:
        """It has gone on with a default, and so is not the miner that the user meant."""
        if self.missed:
            cause = f"reads the variable {self.missed[0]}, which is set but was not passed to it"
            raise Fault(
                "variable",
                f"{cause}. One is passed if it is no secret and the miner's source has its name",
            )


def watch_variables(folder: str) -> list[str]:
    """A list that gains each withheld variable that code in the folder asks for."""
    withheld, missed = set(json.loads(os.environ.pop(WITHHELD, "[]"))), []

    class Watched(type(os.environ)):  # type: ignore[misc]
        def __getitem__(self, name: str) -> Any:
            if name in withheld and name not in list(self):
                caller = sys._getframe(1)
                while caller.f_back and caller.f_globals.get("__name__") in (
                    "os",
                    "collections.abc",
                ):
                    caller = caller.f_back
                if caller.f_code.co_filename.startswith(folder):
                    missed.append(name)
            return super().__getitem__(name)

    os.environ.__class__ = Watched
    return missed


def copied(value: Any) -> Any:
    """A deep copy that shares its strings, which also makes comparing with it quick."""
    if type(value) is dict:
        return {key: v if type(v) is str else copied(v) for key, v in value.items()}
    return [copied(each) for each in value] if type(value) is list else value


def keywords_of(name: str, function: Callable[..., Any]) -> list[str]:
    """The arguments to pass by keyword. With none, the list is passed by position."""
    import inspect

    if inspect.iscoroutinefunction(function):
        raise Fault("signature", f"declares {name} async, but it is never awaited")
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return []
    keywords = [each for each in ("messages", "path", "metadata") if each in signature.parameters]
    try:
        signature.bind(*([] if keywords else [None]), **dict.fromkeys(keywords))
    except TypeError as error:
        cause = f"has {name}{signature}, which cannot be called: {error}"
        raise Fault("signature", f"{cause}. Declare only messages, path and metadata") from None
    return keywords


def trace(error: BaseException) -> str:
    import traceback

    below_ours = error.__traceback__ and error.__traceback__.tb_next
    return "".join(traceback.format_exception(type(error), error, below_ours)).rstrip()[-4000:]


def write(descriptor: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(descriptor, view) :]


def reply(descriptor: int, **fields: Any) -> None:
    write(descriptor, json.dumps(fields, allow_nan=False).encode() + b"\n")


def serve(file: str, requests: int, replies: int) -> None:
    faulthandler.enable()
    try:
        host = Host(file)
    except Fault as fault:
        reply(replies, fault=fault.args)
        return
    reply(replies, entry_point=host.name)
    for line in os.fdopen(requests, "rb"):
        request = json.loads(line)
        faulthandler.dump_traceback_later(0.9 * request["timeout"], file=2)
        try:
            reply(replies, messages=host.call(request))
        except Fault as fault:
            reply(replies, fault=fault.args)
        except (TypeError, ValueError, RecursionError) as error:
            reply(replies, fault=("return-type", f"returned messages that are not JSON: {error}"))
        faulthandler.cancel_dump_traceback_later()


def watch(worker: int, requests: int, replies: int) -> NoReturn:
    """Relay the input to the worker, and end everything when either of them ends."""
    import threading

    def relay() -> None:
        with contextlib.suppress(OSError):
            while chunk := os.read(0, 1 << 20):
                write(requests, chunk)
            os.kill(worker, signal.SIGKILL)

    threading.Thread(target=relay, daemon=True).start()
    status = os.waitpid(worker, 0)[1]
    if os.WIFSIGNALED(status):
        ending = f"signal {os.WTERMSIG(status)} ({signal.strsignal(os.WTERMSIG(status))})"
    else:
        ending = f"exit code {os.WEXITSTATUS(status)}"
    try:
        write(replies, b"\n")  # it may have died in the middle of a line
        reply(replies, died=ending)
    except OSError:  # nobody is listening: the run was killed and cannot tidy up
        if os.getpgrp() == os.getpid():
            os.killpg(0, signal.SIGKILL)
    os._exit(0)


def main() -> NoReturn:
    (file,) = sys.argv[1:]
    sys.path[:] = [each for each in sys.path if each != os.path.dirname(os.path.realpath(__file__))]  # noqa: PTH120
    sys.path.append(os.path.dirname(file))  # noqa: PTH120 (the miner's helpers are there)
    replies = os.dup(1)
    os.dup2(2, 1)
    reply(replies, python="{}.{}".format(*sys.version_info))
    reading, writing = os.pipe()
    if worker := os.fork():
        os.close(reading)
        watch(worker, writing, replies)
    os.close(writing)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    sys.argv[:] = [file]
    serve(file, reading, replies)
    os._exit(0)


if __name__ == "__main__":
    main()
