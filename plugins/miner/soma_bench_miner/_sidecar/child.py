"""The program that hosts a miner: `python child.py MINER`, with its file or its project's folder.

It runs under the user's interpreter or image, so it needs only the standard library of Python
3.8. It reads one JSON request a line and writes one JSON reply a line; whatever the miner prints
goes to stderr.

The miner runs in a fork. The first process only watches: a miner stuck in C code could not
notice that its input has closed, which is how it learns that the run was killed.

    at the start    {"python": "3.12"}, and after the import {"entry_point": NAME, "services": BOOL}
    a request       {"keep": N, "add": [...], "path": ..., "task": ..., "offers": ...}
                    Its messages are the first N of the last request's, and then `add`.
                    It lacks `task` if that is the last request's.
    meanwhile       {"ask": [CALL, ...], "round": N}, answered with {"answers": [...], "round": N}
    its reply       {"messages": [...], "stdout": ..., "stderr": ...}
                    Each is a number, for the request's message of that index; or `null`, for what
                    the last reply had in that place; or `[MESSAGE]`.
    at any time     {"fault": [RULE, CAUSE]}, or {"died": HOW}
    to the watcher  {"where": true} has the line that the miner is on printed, and no reply.
"""

from __future__ import annotations

import contextlib
import faulthandler
import io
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
ARGUMENTS = ("messages", "path", "metadata")
HERE = os.path.dirname(os.path.realpath(__file__))  # noqa: PTH120
SERVICES_FILE = f"{HERE}/child_services.py"
OUR_FILES = (__file__, SERVICES_FILE)
PRINTED_CHARACTERS_KEPT = 20_000
WHERE = b'{"where":true}\n'
WHERE_SIGNAL = signal.SIGURG  # it does nothing to a process that has not asked for it
LOOKING_UP = ("os", "collections.abc")
WITHHELD = "SOMA_WITHHELD_VARIABLES"
"""Lists, as JSON, the names of the user's variables that the miner was not passed."""
PROJECT = "SOMA_MINER_PROJECT"
"""For a project, as JSON: its entry's `module`, and the `path` to import from, in its folder."""


class Fault(Exception):
    """Its arguments are the broken rule and the cause."""


class Printed(io.TextIOWrapper):
    """Stands in for stdout or stderr, and keeps the start of what one call prints."""

    kept = ""

    def write(self, text: str) -> int:
        self.kept += text[: PRINTED_CHARACTERS_KEPT - len(self.kept)]
        return super().write(text)


class Channel:
    """The pipe to the run.

    A miner may break off a wait, as with an alarm. The late answers are then passed over.
    """

    def __init__(self, requests: int, replies: int) -> None:
        self.lines = map(json.loads, os.fdopen(requests, "rb"))
        self.requests = (line for line in self.lines if "answers" not in line)
        self.replies = replies
        self.round = 0

    def ask(self, calls: list[Any]) -> Any:
        """The answers to a round of service calls. The miner's time begins anew after them."""
        self.round += 1
        reply(self.replies, ask=calls, round=self.round)
        return next(line["answers"] for line in self.lines if line["round"] == self.round)


class HostedMiner:
    """A loaded miner, and the messages of its last call, which the next one extends."""

    def __init__(self, file: str) -> None:
        project = json.loads(os.environ.pop(PROJECT, "null"))
        self.missed = watch_variables(file if project else os.path.dirname(file))  # noqa: PTH120
        try:
            module = import_project(file, **project) if project else import_file(file)
        except BaseException as error:  # noqa: BLE001 (the miner's own)
            raise Fault("load", "does not import:\n" + trace(error)) from None
        self.refuse_missed_variables()
        names = [name for name in ENTRY_POINTS if callable(getattr(module, name, None))]
        if not names:
            raise Fault("entry-point", "has no entry point. Define compress_messages(messages)")
        self.name = names[0]
        self.function = getattr(module, self.name)
        self.keywords = keywords_of(self.name, self.function)
        self.services_class = load_services() if "services" in self.keywords else None
        self.history: list[Any] = []
        self.task = None
        self.written: dict[int, Any] = {}
        """The messages of its last reply that were not the request's, by their places."""

    def call(self, request: dict[str, Any], channel: Channel) -> list[Any]:
        """The `messages` of the reply."""
        earlier, self.written = self.written, {}  # after a fault, neither side remembers any
        self.history[request["keep"] :] = request["add"]
        self.task = request.get("task", self.task)
        messages = copied(self.history)  # the miner may edit them in place
        places = {id(message): index for index, message in enumerate(messages)}
        answer = self.invoke(messages, request, channel)
        self.refuse_missed_variables()
        if isinstance(answer, dict) and isinstance(answer.get("messages"), list):
            answer = answer["messages"]
        if not isinstance(answer, list):
            found = f"a value of type {type(answer).__name__}"
            if answer is None:
                found = "None"
            raise Fault("return-type", f"returned {found}; it must return the list of messages")
        replies: list[Any] = []
        written = {}
        # Once messages are gone, a copy's place no longer says which of two equal ones it is.
        is_whole = len(answer) >= len(self.history)
        for position, message in enumerate(answer):
            index = places.get(id(message), position if is_whole else len(self.history))
            if index < len(self.history) and self.history[index] == message:
                replies.append(index)
            elif position in earlier and is_same_json(earlier[position], message):
                written[position] = earlier[position]
                replies.append(None)
            else:
                # A copy, since the miner may keep the message and edit it later.
                written[position] = json.loads(json.dumps(message, allow_nan=False))
                replies.append([written[position]])
        self.written = written
        return replies

    def invoke(self, messages: list[Any], request: dict[str, Any], channel: Channel) -> Any:
        """Call the entry point with the arguments that it declares."""
        metadata = {"path": request["path"]}
        if self.task:
            metadata["task"] = self.task
        offered = {"messages": messages, "path": request["path"], "metadata": metadata}
        with contextlib.ExitStack() as afterwards:
            if self.services_class:
                offered["services"] = self.services_class(request["offers"], channel.ask)
                afterwards.callback(offered["services"].withdraw)
            by_keyword = {name: offered[name] for name in self.keywords}
            try:
                return self.function(*by_position(messages, self.keywords), **by_keyword)
            except BaseException as error:  # noqa: BLE001 (the miner's own)
                summary = f"raised {type(error).__name__}: {str(error)[:300]}"
                raise Fault("exception", f"{summary}\n{trace(error)}") from None

    def refuse_missed_variables(self) -> None:
        """It has gone on with a default, and so is not the miner that the user meant."""
        if self.missed:
            cause = f"reads the variable {self.missed[0]}, which is set but was not passed to it"
            raise Fault(
                "variable",
                f"{cause}. Pass it with --miner-env {self.missed[0]}",
            )


def import_file(file: str) -> types.ModuleType:
    """A miner of one file, under the name that the SOMA network gives it."""
    sys.path.append(os.path.dirname(file))  # noqa: PTH120 (for its helpers)
    module = sys.modules[MODULE] = types.ModuleType(MODULE)
    module.__file__ = file
    with open(file, "rb") as source:  # noqa: PTH123 (pathlib is slow to import)
        exec(compile(source.read(), file, "exec", dont_inherit=True), vars(module))
    return module


def import_project(folder: str, module: str, path: list[str]) -> types.ModuleType:
    """As if Python were started in the folder. The copy comes before any installed version."""
    import inspect  # noqa: F401 (we need these later, when the project's names could hide them)
    import traceback  # noqa: F401

    os.chdir(folder)
    sys.path[:0] = [os.path.normpath(f"{folder}/{each}") for each in path]
    sys.path.append(folder)
    __import__(module)  # unlike importlib's function, it leaves no frames in a traceback
    return sys.modules[module]


def watch_variables(folder: str) -> list[str]:
    """A list that gains each withheld variable that code in the folder asks for."""
    withheld = set(json.loads(os.environ.pop(WITHHELD, "[]")))
    missed = []

    class Watched(type(os.environ)):  # type: ignore[misc]
        def __getitem__(self, name: str) -> Any:
            if name in withheld and name not in list(self):
                caller = sys._getframe(1)
                # `os.getenv` and `Mapping.get` only ask on another's behalf.
                while caller.f_back and caller.f_globals.get("__name__") in LOOKING_UP:
                    caller = caller.f_back
                if caller.f_code.co_filename.startswith(folder):
                    missed.append(name)
            return super().__getitem__(name)

    os.environ.__class__ = Watched
    return missed


def copied(value: Any) -> Any:
    """A deep copy that shares its strings, which also makes comparing with it quick."""
    if type(value) is dict:
        # Most values are strings, and this runs over the whole history at every call.
        copy = value.copy()
        for key, each in value.items():
            if type(each) is not str:
                copy[key] = copied(each)
        return copy
    if type(value) is list:
        return [copied(each) for each in value]
    return value


def is_same_json(known: Any, value: Any) -> bool:
    """Stricter than `==`, which overlooks the order of keys and takes 1 for 1.0 and for `True`."""
    if isinstance(value, str):
        return bool(known == value)
    if isinstance(value, dict) and isinstance(known, dict):
        return list(known) == list(value) and all(map(is_same_json, known.values(), value.values()))
    if isinstance(value, list) and isinstance(known, list):
        return len(known) == len(value) and all(map(is_same_json, known, value))
    return type(known) is type(value) and repr(known) == repr(value)


def keywords_of(name: str, function: Callable[..., Any]) -> list[str]:
    """The arguments to pass by keyword."""
    import inspect

    if inspect.iscoroutinefunction(function):
        raise Fault("signature", f"declares {name} async, but it is never awaited")
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return []
    keywords = [each for each in (*ARGUMENTS, "services") if each in signature.parameters]
    try:
        signature.bind(*by_position([], keywords), **dict.fromkeys(keywords))
    except TypeError as error:
        cause = f"has {name}{signature}, which cannot be called: {error}"
        remedy = "Declare only messages, path, metadata and services"
        raise Fault("signature", f"{cause}. {remedy}") from None
    return keywords


def by_position(messages: list[Any], keywords: list[str]) -> list[Any]:
    """The messages, for an entry point that declares none of the usual names."""
    return [] if set(keywords) & set(ARGUMENTS) else [messages]


def load_services() -> Any:
    """The class of `services`. Its file is not on the miner's path, and most miners need none."""
    from importlib.machinery import SourceFileLoader

    module = types.ModuleType("services")
    SourceFileLoader(module.__name__, SERVICES_FILE).exec_module(module)
    return module.Services


def trace(error: BaseException) -> str:
    """The end of an error's traceback, with only the miner's frames."""
    import traceback

    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [each for each in report.stack if each.filename not in OUR_FILES]
    return "".join(report.format()).rstrip()[-4000:]


def write(descriptor: int, data: bytes) -> None:
    """Write all of it: `os.write` may take only a part."""
    view = memoryview(data)
    while view:
        view = view[os.write(descriptor, view) :]


def reply(descriptor: int, **fields: Any) -> None:
    """Send one line of the protocol."""
    write(descriptor, json.dumps(fields, allow_nan=False).encode() + b"\n")


def serve(file: str, requests: int, replies: int) -> None:
    """Load the miner, and answer requests until there are no more."""
    faulthandler.enable()
    faulthandler.register(WHERE_SIGNAL, file=2)
    # Before the import, at which a logger may take hold of one.
    sys.stdout = stdout = Printed(
        sys.stdout.buffer, "utf-8", "backslashreplace", write_through=True
    )
    sys.stderr = stderr = Printed(
        sys.stderr.buffer, "utf-8", "backslashreplace", write_through=True
    )
    try:
        miner = HostedMiner(file)
    except Fault as fault:
        reply(replies, fault=fault.args)
        return
    reply(replies, entry_point=miner.name, services=bool(miner.services_class))

    def answer(**fields: Any) -> None:
        reply(replies, **fields, stdout=stdout.kept, stderr=stderr.kept)

    channel = Channel(requests, replies)
    for request in channel.requests:
        stdout.kept = stderr.kept = ""
        try:
            answer(messages=miner.call(request, channel))
        except Fault as fault:
            answer(fault=fault.args)
        except (TypeError, ValueError, RecursionError) as error:
            answer(fault=("return-type", f"returned messages that are not JSON: {error}"))


def watch(fork: int, requests: int, replies: int) -> NoReturn:
    """Relay the input to the fork, and end everything when either of them ends."""
    import threading

    def relay() -> None:
        with contextlib.suppress(OSError):
            for line in os.fdopen(0, "rb", 1 << 16):
                if line == WHERE:
                    os.kill(fork, WHERE_SIGNAL)
                else:
                    write(requests, line)
            os.kill(fork, signal.SIGKILL)

    threading.Thread(target=relay, daemon=True).start()
    status = os.waitpid(fork, 0)[1]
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
    """Set the descriptors up, and fork into the watcher and the miner."""
    (file,) = sys.argv[1:]
    # The miner may not import the modules that lie beside this file.
    sys.path[:] = [each for each in sys.path if each != HERE]
    # Replies get a descriptor of their own, so that nothing the miner prints is taken for one.
    replies = os.dup(1)
    os.dup2(2, 1)
    reply(replies, python="{}.{}".format(*sys.version_info))
    reading, writing = os.pipe()
    if fork := os.fork():
        os.close(reading)
        watch(fork, writing, replies)
    os.close(writing)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # or `input()` would take a request
    sys.argv[:] = [file]
    serve(file, reading, replies)
    os._exit(0)


if __name__ == "__main__":
    main()
