"""The suite for backends. All its tests look at one run, since an agent may be slow to start."""

from __future__ import annotations

import contextlib
import re
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, ClassVar

import pytest
from attrs import define, field, frozen

import soma_bench
from soma_bench import (
    Agent,
    Arm,
    Attempt,
    Backend,
    Context,
    Ending,
    Environment,
    Grading,
    Job,
    Miner,
    ModelRequest,
    Mount,
    Registry,
    Result,
    Sandboxes,
    Settings,
    SomaBenchError,
    Task,
    hookimpl,
)
from soma_bench.messages import as_chat
from soma_bench.testing import (
    Conversation,
    Edit,
    Fault,
    Read,
    Say,
    Script,
    ScriptedModel,
    Shell,
    Step,
    Write,
    by_prompt,
    steps,
)
from soma_bench.testing._running import settings_for, write_files
from soma_bench.testing.contracts._component import ComponentContract, assert_plain_json, happens

_AWKWARD = "--help 'a' \"b\" $(touch run) `touch run` ${HOME} {{ x }} %s \\n café 💡\nline two"
_SOLVED = ("plain", "mined")
_SHORTENED = "[the suite's miner was here]"
_AGENT_SECONDS = 300
_TASKS_TOOLS = "/contract/bin"
_PROGRAM = "contract-program"
# Only the sandbox's own profiles, which lie under $1. The local sandbox's is this machine's /etc.
_RESET_PATH_AT_LOGIN = """for profile in /etc/profile "$HOME/.bash_profile"; do
    case $profile in "$1"*) echo PATH=/usr/local/bin:/usr/bin:/bin >> "$profile" ;; esac
done"""
_FILE_STEPS: tuple[Read | Write | Edit, ...] = (
    Write("made.txt", "first\nold\n"),
    Edit("made.txt", "old", "new"),
    Read("made.txt"),
)


class _MarkingCompressor:
    """A sidecar, its session and its miner in one."""

    name = "contract"
    summary = "Part of the contract suite."
    options = ()
    metadata: ClassVar[dict[str, Any]] = {}

    def open(self, *_: object) -> AbstractContextManager[Any]:
        return nullcontext(self)

    session = open

    def compress(self, request: ModelRequest) -> list[dict[str, Any]]:
        def marked(value: Any) -> Any:
            if isinstance(value, list):
                return [marked(each) for each in value]
            if isinstance(value, dict):
                return {name: marked(each) for name, each in value.items()}
            return value.replace("only in mined", _SHORTENED) if isinstance(value, str) else value

        return list(map(marked, request.messages))


@define(eq=False)
class _WatchedBackend:
    """The backend under test, with a note of how each attempt ended."""

    backend: Backend
    patience: float
    endings: dict[str, Ending] = field(factory=dict)
    endless_began: threading.Event = field(factory=threading.Event)
    seconds_to_stop: float | None = None
    _agent: Any = None
    name = "contract"
    summary = "Part of the contract suite."
    options = ()
    needs_model = True

    @hookimpl
    def soma_bench_backends(self) -> list[Any]:
        return [self]

    @hookimpl
    def soma_bench_compressors(self) -> list[Any]:
        return [_MarkingCompressor()]

    def describe(self, settings: Settings) -> Mapping[str, Any]:
        self.backend.describe(settings)
        return {}

    @contextlib.contextmanager
    def open(self, context: Context, sandboxes: Sandboxes) -> Iterator[Agent]:
        with self.backend.open(context, sandboxes) as self._agent:
            yield self

    def prepare(self, task: Task) -> Sequence[Mount]:
        return tuple(self._agent.prepare(task))

    def solve(self, job: Job) -> Ending:
        job.sandbox.run(["sh", "-c", _RESET_PATH_AT_LOGIN, "sh", job.sandbox.path("/")])
        ended = threading.Event()
        stopper = threading.Thread(target=self._stop_midway, args=(job, ended), daemon=True)
        stopper.start()
        try:
            ending = self.endings[job.task.instance_id] = self._agent.solve(job)
        finally:
            ended.set()
            stopper.join()
        return Ending(exit_code=ending.exit_code, failure=ending.failure, metadata=ending.metadata)

    def _stop_midway(self, job: Job, ended: threading.Event) -> None:
        if job.task.instance_id != "endless":
            return
        happens(lambda: ended.is_set() or self.endless_began.is_set(), _AGENT_SECONDS)
        with contextlib.suppress(SomaBenchError):
            began = happens(lambda: job.sandbox.read("began") is not None, self.patience)
            stopped = time.monotonic()
            job.stop.set()
            ended.wait(self.patience)
            self.seconds_to_stop = time.monotonic() - stopped if began else None
            job.sandbox.stop_processes()


@frozen
class _FinishedRun:
    folder: Path
    results: Mapping[str, Result]
    model: ScriptedModel
    watched: _WatchedBackend

    def seen_in(self, task: str) -> str:
        return "\n".join(each.text for each in self.model.exchanges if _tag(task) in each.text)

    def tool_results(self, task: str) -> list[str]:
        last = [each for each in self.model.exchanges if _tag(task) in each.text][-1]
        return Conversation(last.wire, last.body, as_chat(last.wire, last.body)).tool_results

    def patch(self, task: str) -> str:
        result = self.results[task]
        assert result.capture.patch_path, result.failure
        return Path(result.capture.patch_path).read_text(errors="replace")


def _tag(task: str) -> str:
    return f"Contract task: {task}."


class BackendContract(ComponentContract):
    """For an agent that calls a model and offers it a shell tool."""

    kind = "backend"
    last_step: ClassVar[Step] = Say()
    """The reply that makes the agent finish."""
    image: ClassVar[str | None] = None
    """The tasks' image, with git and bash, if `options` choose a sandbox that needs one."""
    file_tools: ClassVar[bool] = False
    """Also have the agent write, edit and read a file. An agent without a tool needs python3."""
    searches: ClassVar[Sequence[Step]] = ()
    """With `file_tools`: calls of its search tools, each of which must find `notes.txt`."""

    @classmethod
    def shell(cls, command: str) -> Step:
        """Override this with a `ToolCall` if the scripted model does not know the shell tool."""
        return Shell(command)

    @classmethod
    def file_step(cls, step: Read | Write | Edit) -> Step:
        """Likewise for the agent's file tools."""
        return step

    @pytest.fixture(scope="class")
    @classmethod
    def finished(
        cls,
        component: Backend,
        registry: Registry,
        flags: Mapping[str, Any],
        tmp_path_factory: pytest.TempPathFactory,
    ) -> _FinishedRun:
        folder, watched = (
            tmp_path_factory.mktemp("backend"),
            _WatchedBackend(component, cls.patience),
        )
        registry.register(watched, "contract")

        def endless(talk: Conversation) -> Step:
            watched.endless_began.set()
            return cls.last_step if talk.turn else cls.shell("touch began; sleep 600")

        look = cls.shell(f'cat notes.txt; {_PROGRAM}; echo "path[$PATH]"; env')
        solving = [look, cls.shell("cp notes.txt answer")]
        on_files = [*map(cls.file_step, _FILE_STEPS), *cls.searches] if cls.file_tools else []
        scripts: dict[str, Script] = {
            "plain": steps(*solving, cls.last_step),
            "mined": steps(*solving, *on_files, cls.last_step),
        }
        scripts["endless"] = endless
        scripts["refused"] = lambda _: Fault(400, "The request is not valid.")

        def attempt(name: str) -> Attempt:
            files = write_files(folder / name, {"notes.txt": f"only in {name}\n"})
            write_files(files, {f"bin/{_PROGRAM}": "#!/bin/sh\necho its own program ran\n"})
            (files / "bin" / _PROGRAM).chmod(0o755)
            task = Task(
                instance_id=name,
                prompt=f"{_AWKWARD}\n{_tag(name)}",
                environment=Environment(
                    image=cls.image,
                    files=files,
                    workdir="/workspace",
                    activation=f'export PATH="{_TASKS_TOOLS}:$PWD/bin:$PATH"',
                ),
                grading=Grading(grader="none"),
                timeout=_AGENT_SECONDS,
            )
            miner = Miner("marking", b"", "marking") if name == "mined" else None
            return Attempt(task, Arm("marking" if miner else "baseline", watched.name, miner))

        with ScriptedModel(by_prompt({_tag(name): scripts[name] for name in scripts})) as model:
            own = {"grade": False, "compressor": _MarkingCompressor.name, "concurrency": 2}
            settings = settings_for({"retry_delay": 0, **flags, **own}, model)
            plan = soma_bench.Plan(list(map(attempt, scripts)), settings, folder / "run")
            run = soma_bench.execute(registry, plan, notify=print)
        return _FinishedRun(
            run.folder, {each.instance_id: each for each in run.results}, model, watched
        )

    def test_the_description_is_plain_and_steady(
        self, component: Backend, flags: Mapping[str, Any]
    ) -> None:
        """A run whose description has changed is not resumed."""
        with ScriptedModel(steps()) as model:
            settings = settings_for(flags, model)
            described = component.describe(settings)
            assert_plain_json(described)
            assert "version" in described
            assert component.describe(settings) == described

    def test_a_good_ending_is_no_failure(self, finished: _FinishedRun) -> None:
        assert [finished.results[name].failure for name in _SOLVED] == [None, None]
        for ending in finished.watched.endings.values():
            assert_plain_json(ending.metadata)

    def test_the_prompt_reaches_the_model_word_for_word(self, finished: _FinishedRun) -> None:
        assert _AWKWARD in finished.seen_in("plain")

    def test_tools_work_in_each_attempts_own_repository(self, finished: _FinishedRun) -> None:
        assert "only in plain" in finished.seen_in("plain")
        for name in _SOLVED:
            assert f"+only in {name}\n" in finished.patch(name)

    def test_commands_find_the_tasks_own_programs_first(self, finished: _FinishedRun) -> None:
        """A login shell, for one, replaces the PATH that the task's activation has set."""
        path = re.search(r"path\[(/.*?)\]", finished.seen_in("plain"))
        assert path and _TASKS_TOOLS in path[1].partition(":/usr/bin")[0].split(":")

    def test_an_activation_outlasts_a_profile_that_resets_the_path(
        self, finished: _FinishedRun
    ) -> None:
        """Without its programs an agent may still resolve the task, and nothing else would show."""
        assert "its own program ran" in finished.seen_in("plain")

    def test_the_agents_own_file_tools_work(self, finished: _FinishedRun) -> None:
        """They may need a program that the image lacks, such as `rg`."""
        if not self.file_tools:
            pytest.skip("set `file_tools = True` to try them")
        assert "+first\n+new\n" in finished.patch("mined")
        read, *found = finished.tool_results("mined")[-1 - len(self.searches) :]
        assert "first" in read
        assert [each for each in found if "notes.txt" not in each] == []

    def test_the_patch_holds_none_of_the_backends_files(self, finished: _FinishedRun) -> None:
        headers = [
            line for line in finished.patch("plain").splitlines() if line.startswith("diff ")
        ]
        assert headers == ["diff --git a/answer b/answer"]

    def test_every_call_goes_through_the_proxy(self, finished: _FinishedRun) -> None:
        used = finished.results["plain"].usage + finished.results["mined"].usage
        billed = finished.model.billed(_tag("plain")) + finished.model.billed(_tag("mined"))
        assert (used.calls, used.total_tokens) == (billed.calls, billed.total_tokens)
        assert used.calls >= 6

    def test_a_miner_is_in_the_loop(self, finished: _FinishedRun) -> None:
        assert _SHORTENED in finished.seen_in("mined")
        assert "only in mined" not in finished.seen_in("mined")

    def test_the_real_key_reaches_no_sandbox_or_file(self, finished: _FinishedRun) -> None:
        key = finished.model.api_key
        assert key not in finished.seen_in("plain")
        files = (path for path in finished.folder.rglob("*") if path.is_file())
        assert not [path for path in files if key.encode() in path.read_bytes()]

    def test_the_agent_returns_promptly_when_it_is_stopped(self, finished: _FinishedRun) -> None:
        assert finished.watched.seconds_to_stop is not None, "its command never began"
        assert finished.watched.seconds_to_stop < self.patience
        assert "endless" in finished.watched.endings, finished.results["endless"].failure

    def test_an_agent_that_the_model_refuses_ends_with_a_failure(
        self, finished: _FinishedRun
    ) -> None:
        result, ending = finished.results["refused"], finished.watched.endings.get("refused")
        assert ending and ending.failure, result.failure
        assert not result.metadata["agent_timed_out"]
