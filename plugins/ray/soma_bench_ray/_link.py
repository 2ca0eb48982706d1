"""The driver's end of one node: calls and files go out, questions and files come back."""

from __future__ import annotations

import contextlib
import os
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import ray
from attrs import evolve
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import soma_bench
from soma_bench import (
    Attempt,
    Context,
    Environment,
    InfrastructureError,
    Ledger,
    Result,
    SomaBenchError,
    Task,
    UsageError,
    options,
)
from soma_bench_ray import _archives
from soma_bench_ray._briefing import Briefing, Parcel, task_on
from soma_bench_ray._node import Node

# Seconds to wait for a thread. Ray ends the process if one is still inside it at shutdown.
THREAD_PATIENCE = 30.0
_CHECKPOINT_POLL = 1.0
_THREADS_BESIDE_ATTEMPTS = 8


class NodeLost(InfrastructureError):
    pass


class Link:
    def __init__(
        self, node: Mapping[str, Any], context: Context, ledger: Ledger, briefing: Briefing
    ) -> None:
        self.id: str = node["NodeID"]
        self.host: str = node["NodeManagerHostname"]
        self.name = f"{self.host} ({self.id[:8]})"
        self.cpus: float = node["Resources"]["CPU"]
        self.gone = False
        """Lost or closed: what it asks is no longer answered."""
        self._context = context
        self._ledger = ledger
        self._briefing = briefing
        self._root: Path | None = None
        self._sent: dict[Parcel, Path] = {}
        self._sending: dict[Parcel, threading.Lock] = {}
        self._answering = threading.Lock()
        self._answerer = threading.Thread(target=self._answer, daemon=True)
        self._collecting = threading.Lock()
        actor: Any = ray.remote(Node)
        self._actor = actor.options(
            name=f"soma-bench-{context.run_id}-{os.urandom(4).hex()}",
            namespace="soma-bench",
            lifetime="detached",
            num_cpus=0,
            max_concurrency=2 * context.settings[options.CONCURRENCY] + _THREADS_BESIDE_ATTEMPTS,
            scheduling_strategy=NodeAffinitySchedulingStrategy(self.id, soft=False),
            enable_task_events=False,
        ).remote()

    def open(self, attempts: Sequence[Attempt]) -> None:
        """Make sure that the node can run these attempts, and with the very same agents."""
        self._lifeline = self._begin("wait_forever")
        self._root, version = self._call("claim", [self._lifeline])
        if version != soma_bench.__version__:
            raise UsageError(f"it has SOMA Bench {version}. Install {soma_bench.__version__}.")
        self._answerer.start()
        settings = self._briefing.settings_on(self._send)
        self._call("open", self._context.run_id, settings, self._briefing.variables)
        for arm in {a.arm.name: a.arm for a in attempts if a.patch is None}.values():
            there = self._call("describe", self._briefing.arm_on(arm, self._send))
            for parcel, path in self._sent.items():
                there = there.replace(str(path), str(parcel.path))
            if there != (here := self._briefing.agents[arm.name]):
                raise UsageError(
                    f"the agent of the arm {arm.name} is not the same there. Give the node the "
                    f"same packages, and the files that do not travel.\nHere:  {here}\n"
                    f"There: {there}"
                )
        for attempt in attempts:
            self._send_folder_of(attempt)
        self._call("check", [self._briefing.attempt_on(each, self._send) for each in attempts])

    def prefetch(self, task: Task) -> None:
        self._call("prefetch", task_on(task, self._send))

    def discard(self, environment: Environment) -> None:
        build = environment.build and self._sent.get(Parcel(environment.build.resolve()))
        if environment.image or build:  # otherwise this node never built it
            self._call("discard", evolve(environment, build=build, files=None))

    def run(self, attempt: Attempt) -> Result:
        self._send_folder_of(attempt)
        running = self._begin("run", self._briefing.attempt_on(attempt, self._send))
        try:
            self._save_checkpoint_early(attempt, running)
            result: Result = self._get(running)
        finally:  # after an interrupt too, as the calls in it were paid for
            if not self.gone:
                self._collect(attempt)
                self._call("forget", attempt.folder)
                self._collect_shared()
        return self._rebased(result)

    def stop(self) -> None:
        self._begin("stop")

    def close(self) -> None:
        try:
            if self._root and not self.gone:
                self._call("finish")
                self._collect_shared()
                self._call("remove_files")
                self.gone = True
                ray.kill(self._actor)  # Ray would report an exit of its own as a crash
        except (SomaBenchError, OSError) as error:
            self._context.notify(f"The node {self.name} did not close cleanly: {error}")
        finally:
            self.abandon()
            if self._root is None:
                ray.kill(self._actor)  # so that `open` stops waiting for it
            if self._answerer.is_alive():
                self._answerer.join(THREAD_PATIENCE)

    def abandon(self) -> None:
        with self._answering:  # a late charge must not land on the attempt's next try
            was_gone, self.gone = self.gone, True
        if not was_gone:
            ray.wait([self._begin("leave")], timeout=_CHECKPOINT_POLL)

    def _begin(self, method: str, *arguments: object) -> Any:
        return self._actor.call.remote(method, *arguments)

    def _call(self, method: str, *arguments: object) -> Any:
        return self._get(self._begin(method, *arguments))

    def _get(self, pending: Any) -> Any:
        try:
            answer = ray.get(pending)
        except RayTaskError as error:  # the arguments could not be unpickled
            raise UsageError(f"The node {self.name} lacks a package: {error.cause}") from None
        except RayError as error:
            self.abandon()
            if self._root is None:
                last_line = str(error).strip().splitlines()[-1]
                raise NodeLost(f"no worker started. Is SOMA Bench installed? {last_line}") from None
            raise NodeLost(f"The node {self.name} was lost ({type(error).__name__}).") from None
        if isinstance(answer, Exception):
            if self._root:  # a log that it names will be brought here
                there, here = str(self._root / "run"), str(self._context.folder)
                answer.args = (str(answer).replace(there, here),)
            raise answer
        return answer

    def _answer(self) -> None:
        handlers: dict[str, Any] = {
            "admit": self._ledger.admit,
            "charge": self._ledger.charge,
            "pin": self._ledger.pin,
            "notify": lambda line: self._context.notify(f"{self.name}: {line}"),
        }
        answers: dict[int | None, object] = {}
        with contextlib.suppress(SomaBenchError), contextlib.ExitStack() as unanswered:
            unanswered.callback(self.abandon)  # or the node's model calls would wait for ever
            while not self.gone:
                questions, answers = self._call("exchange", answers), {}
                with self._answering:
                    for number, method, arguments in () if self.gone else questions:
                        try:
                            answers[number] = handlers[method](*arguments)
                        except Exception as error:  # noqa: BLE001 (raised where it was asked)
                            answers[number] = error
                answers.pop(None, None)

    def _save_checkpoint_early(self, attempt: Attempt, running: Any) -> None:
        """Grading takes long, and losing the node meanwhile must not lose the agent's work."""
        while not ray.wait([running], timeout=_CHECKPOINT_POLL)[0]:
            if self._call("has_checkpoint", attempt.folder):
                # If this fails, the attempt must still be waited for; its end collects again.
                with contextlib.suppress(SomaBenchError, OSError):
                    self._collect(attempt)
                return

    def _rebased(self, result: Result) -> Result:
        """With the paths of the driver's folder, in messages too."""
        there, here = str(result.run_dir), str(self._context.folder)
        result = Result.from_row(result.to_row(), here)
        failure, evaluation = result.failure, result.evaluation
        reason = evaluation.reason and evaluation.reason.replace(there, here)
        return evolve(
            result,
            failure=failure and evolve(failure, message=failure.message.replace(there, here)),
            evaluation=evolve(evaluation, reason=reason),
            warnings=tuple(each.replace(there, here) for each in result.warnings),
            metadata={**result.metadata, "ray_node": {"id": self.id, "host": self.host}},
        )

    def _send(self, parcel: Parcel) -> Path:
        assert self._root
        with self._sending.setdefault(parcel, threading.Lock()):
            if parcel not in self._sent:
                target = self._root / "inputs" / os.urandom(6).hex() / parcel.path.name
                contents = parcel.contents(self._context.folder.resolve())
                self._upload(parcel.path, contents, target, follow_links=parcel.is_program)
                self._sent[parcel] = target
            return self._sent[parcel]

    def _send_folder_of(self, attempt: Attempt) -> None:
        """What earlier tries left, and so a checkpoint if the agent has finished."""
        assert self._root
        if (folder := self._context.folder / attempt.folder).is_dir():
            self._upload(folder, _archives.walk(folder), self._root / "run" / attempt.folder)

    def _upload(
        self, path: Path, contents: Iterable[Path], target: Path, *, follow_links: bool = False
    ) -> None:
        transfer = os.urandom(8).hex()
        with tempfile.TemporaryFile() as archive:
            try:
                _archives.pack(archive, path.parent, contents, follow_links=follow_links)
            except OSError as error:
                message = f"Could not pack {path} for a node: {error}"
                raise InfrastructureError(message, retryable=False) from error
            archive.seek(0)
            while chunk := archive.read(_archives.CHUNK):
                self._call("append", transfer, chunk)
        self._call("unpack", transfer, target)

    def _collect(self, attempt: Attempt) -> None:
        transfer = os.urandom(8).hex()
        self._call("pack_attempt", transfer, attempt.folder)
        with self._downloaded(transfer) as archive:
            _archives.replace(archive, self._context.folder / attempt.folder)

    def _collect_shared(self) -> None:
        transfer = os.urandom(8).hex()
        with self._collecting:
            if self._call("pack_shared", transfer):
                with self._downloaded(transfer) as archive:
                    _archives.unpack(archive, self._context.folder)

    @contextlib.contextmanager
    def _downloaded(self, transfer: str) -> Iterator[IO[bytes]]:
        with tempfile.TemporaryFile() as archive:
            while archive.write(self._call("read", transfer, archive.tell())) == _archives.CHUNK:
                pass
            yield archive
