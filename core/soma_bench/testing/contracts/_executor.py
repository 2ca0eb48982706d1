"""The suite for executors."""

from __future__ import annotations

import contextlib
import shlex
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest
from attrs import evolve, frozen

import soma_bench
from soma_bench import (
    GOLD_ARM,
    NOOP_ARM,
    Arm,
    Attempt,
    AttemptKey,
    Environment,
    Executor,
    Grading,
    InfrastructureError,
    Registry,
    Task,
    Usage,
    UsageError,
)
from soma_bench.layout import AttemptFolder
from soma_bench.testing import TINY_AGENT, Conversation, Provider, Say, ScriptedModel, Shell, Step
from soma_bench.testing._running import context_for, settings_for, write_files
from soma_bench.testing.contracts._component import ComponentContract

_TASKS = ("one", "two")
_HOST = "Contract"
# The suite's own plugins could not be had on another machine, so it uses one that is installed.
_AGENT = Arm("baseline", "command", options={"command": shlex.join(TINY_AGENT)})

Execute = Callable[..., "soma_bench.Run"]


@frozen
class _FinishedRun:
    run: soma_bench.Run
    model: ScriptedModel
    attempts_met: bool


class _OpenLedger:
    """Admits every call."""

    def admit(self, key: AttemptKey) -> bool:
        return True

    def charge(self, key: AttemptKey, usage: Usage) -> None:
        pass

    def pin(self, key: AttemptKey, host: str | None) -> str | None:
        return host


def _task(folder: Path, name: str) -> Task:
    files = write_files(folder / name, {"notes.txt": f"only in {name}\n"})
    return Task(
        instance_id=name,
        prompt=f"Contract task: {name}.",
        environment=Environment(files=files),
        grading=Grading(grader="none"),
    )


def _copying_the_notes(talk: Conversation) -> Step:
    return Say() if talk.turn else Shell("cp notes.txt answer")


class ExecutorContract(ComponentContract):
    """Its machines need the `command` backend, and must reach this machine's loopback."""

    kind = "executor"

    @pytest.fixture(scope="class")
    @classmethod
    def execute(
        cls, registry: Registry, flags: Mapping[str, Any], tmp_path_factory: pytest.TempPathFactory
    ) -> Execute:
        """Runs attempts on the executor, in a new folder."""

        def run(
            attempts: Sequence[Attempt], model: ScriptedModel | None = None, **more: Any
        ) -> soma_bench.Run:
            settings = settings_for({**flags, "executor": cls.name, "grade": False, **more}, model)
            plan = soma_bench.Plan(attempts, settings, tmp_path_factory.mktemp("run"))
            return soma_bench.execute(registry, plan, notify=print)

        return run

    @pytest.fixture(scope="class")
    @classmethod
    def finished(cls, execute: Execute, tmp_path_factory: pytest.TempPathFactory) -> _FinishedRun:
        """One run of two attempts, whose first calls wait for each other."""
        meeting = threading.Barrier(len(_TASKS))

        def script(talk: Conversation) -> Step:
            if not talk.turn:
                with contextlib.suppress(threading.BrokenBarrierError):
                    meeting.wait(cls.patience)
            return _copying_the_notes(talk)

        folder = tmp_path_factory.mktemp("tasks")
        attempts = [Attempt(_task(folder, name), _AGENT) for name in _TASKS]
        with ScriptedModel(script, provider=Provider(hosts={_HOST: 1})) as model:
            run = execute(attempts, model, concurrency=len(_TASKS))
        return _FinishedRun(run, model, attempts_met=not meeting.broken)

    def test_each_attempt_gives_one_row(self, finished: _FinishedRun) -> None:
        rows = [(result.instance_id, result.failure) for result in finished.run.results]
        assert sorted(rows, key=str) == [(name, None) for name in _TASKS]

    def test_each_attempts_files_are_in_the_runs_folder(self, finished: _FinishedRun) -> None:
        for result in finished.run.results:
            folder = AttemptFolder(finished.run.attempt_folder(result))
            assert result.capture.patch_path == str(folder.patch)
            assert folder.patch.is_file() and folder.calls.is_file()
            assert f"+only in {result.instance_id}\n" in folder.patch.read_text()

    def test_attempts_run_at_the_same_time(self, finished: _FinishedRun) -> None:
        assert finished.attempts_met

    def test_every_call_is_charged_to_the_ledger(self, finished: _FinishedRun) -> None:
        spent, billed = finished.run.summary()["total_spent"], finished.model.billed()
        assert (spent["model_calls_count"], spent["known_tokens"]) == (4, billed.known_tokens)

    def test_the_first_host_is_pinned_through_the_ledger(self, finished: _FinishedRun) -> None:
        assert finished.run.setup.arms[_AGENT.name].host == _HOST

    def test_a_call_that_the_ledger_refuses_is_not_made(
        self, execute: Execute, tmp_path: Path
    ) -> None:
        with ScriptedModel(_copying_the_notes, cost_per_call=1) as model:
            attempts = [Attempt(_task(tmp_path, "one"), _AGENT)]
            execute(attempts, model, max_cost=0.5, prices="input=1,output=1")
        assert len(model.exchanges) == 1

    def test_attempts_that_cannot_run_are_refused_before_any_is_started(
        self, execute: Execute, tmp_path: Path
    ) -> None:
        in_an_image = evolve(_task(tmp_path, "one"), environment=Environment(image="contract"))
        with pytest.raises(UsageError):
            execute([Attempt(in_an_image, NOOP_ARM)], sandbox="local")

    def test_a_stop_ends_an_attempt_promptly(
        self, component: Executor, registry: Registry, flags: Mapping[str, Any], tmp_path: Path
    ) -> None:
        context = context_for(registry, {**flags, "grade": False}, tmp_path / "run")
        write_files(context.folder, {})
        task = evolve(_task(tmp_path, "one"), gold_script=f"sleep {3 * self.patience}")
        attempt = Attempt(task, GOLD_ARM)
        with ThreadPoolExecutor(1) as pool, component.open(context, _OpenLedger()) as workers:
            workers.check([attempt])
            running = pool.submit(workers.run, attempt)
            context.stop.wait(1)  # time for the attempt to begin
            context.stop.set()
            with contextlib.suppress(TimeoutError):
                running.exception(self.patience)
            assert running.done(), "the attempt went on"
            assert isinstance(running.exception(), InfrastructureError), "it left a row"
