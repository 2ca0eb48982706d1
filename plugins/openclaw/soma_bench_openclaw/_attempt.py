"""One attempt: a single turn of a fresh agent, and the files that it leaves."""

from __future__ import annotations

import re
import shutil
import time
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import closing
from typing import Any

from soma_bench import Ending, Failure, InfrastructureError, Job, Stop, log_to
from soma_bench.files import dumps
from soma_bench_openclaw import _options
from soma_bench_openclaw._engine_session import EngineSession
from soma_bench_openclaw._gateway import Gateway
from soma_bench_openclaw._peer import Gone, Refused, settled
from soma_bench_openclaw._setup import Setup
from soma_bench_openclaw._tools import Tools

# It comes first so that OpenClaw never takes a task that begins with a slash for a command.
_PREFACE = (
    "Your working directory is the repository for the task below. Give the file tools paths "
    "relative to it. Nobody will answer questions, so work until the task is done.\n\n"
)
# Goes up when a change to our configuration alters what OpenClaw does, so that arms differ.
_SETUP_REVISION = 2
_LONGEST_MESSAGE = 4 << 20  # as `openclaw agent` has it
_LONGEST_TRANSCRIPT = 256 << 20
_OWN_STORAGE = re.compile(r"\b(database|sqlite|lease|worker task|ENOSPC|EMFILE)\b", re.IGNORECASE)
_ABORT_SECONDS = 15
_TRANSCRIPT_SECONDS = 30


class Turn:
    def __init__(self, job: Job, setup: Setup, gateway: Gateway, agent: str, halt: Stop) -> None:
        assert job.model
        self.session = {
            "agentId": agent,
            "sessionId": agent,
            "sessionKey": f"agent:{agent}:explicit:{agent}",
        }
        self._job, self._model = job, job.model
        self._setup = setup
        self._gateway = gateway
        self._agent = agent
        self._halt = halt
        self._warnings: list[str] = []
        self._timed_out = False

    def run(self, engine: EngineSession | None) -> Ending:
        request = self._request()
        self._model.limit_prompts(self._setup.longest_prompt)
        with closing(Tools(self._job, self._gateway.peer, self._halt)) as tools:
            self._gateway.attempts[self._agent] = {
                "shell": tools.shell,
                "exec": tools.exec,
                "input": tools.input,
                "cancel": tools.cancel,
                **({"assemble": engine.assemble} if engine else {}),
            }
            answer = self._converse(request, engine=engine is not None)
        (self._job.folder / "stdout.log").write_bytes(dumps(answer, indent=True) + b"\n")
        transcript = self._keep_transcript()
        if tools.fault:
            raise tools.fault
        usage, replies = self._model.usage(), self._model.replies()
        failure = engine.failure(replies) if engine else None
        failure = failure or self._failure(answer, usage.calls + usage.failed_calls)
        (self._job.folder / "stderr.log").write_bytes(
            f"{failure.message}\n".encode(errors="replace") if failure else b""
        )
        return Ending(
            exit_code=None if self._job.stop.is_set() else int(failure is not None),
            failure=failure,
            compression=engine.compression if engine else None,
            summaries=self._count_summaries() if transcript else None,
            agent_setup=_SETUP_REVISION,
            output_cap_flag=_options.MAX_OUTPUT.flag,
            warnings=(*self._warnings, *(engine.warnings if engine else ())),
            metadata={
                **self._metadata(),
                **transcript,
                "agent_steps": replies,
                "plugin": engine.metadata if engine else {"enabled": False},
            },
        )

    def _request(self) -> dict[str, Any]:
        message = (_PREFACE + self._job.prompt).encode(errors="replace")
        if len(message) > _LONGEST_MESSAGE:
            raise InfrastructureError("The task's text is over OpenClaw's limit of 4 MiB.", False)
        if self._setup.timeout > self._job.timeout:
            self._warnings.append(
                f"--openclaw-command allows {self._setup.timeout} s, but the attempt is limited "
                f"to {self._job.timeout:g} s. Raise --timeout too."
            )
        request = {
            **self.session,
            "idempotencyKey": self._agent,
            "deliver": False,
            "timeout": self._setup.timeout,
            **({"thinking": self._setup.thinking} if self._setup.thinking else {}),
            "message": message.decode(),
        }
        for name in ("message.txt", "prompt.txt"):
            (self._job.folder / name).write_bytes(message)
        (self._job.folder / "request.json").write_bytes(dumps(request, indent=True) + b"\n")
        return request

    def _converse(self, request: Mapping[str, Any], *, engine: bool) -> dict[str, Any]:
        peer = self._gateway.peer
        attempt = {
            "workdir": self._job.sandbox.workdir,
            "baseUrl": f"{self._gateway.expose(self._model.port)}/v1",
            "token": self._model.token,
            "engine": engine,
        }
        # OpenClaw's own clock would count the proxy's waiting, so the limit is kept here.
        answer = peer.call("run", attempt=attempt, request={**request, "timeout": 0})
        if not self._wait_for(answer) and not self._abort(answer):
            return {"status": "aborted"}
        try:
            return dict(answer.result())
        except (Gone, Refused) as error:
            cause = str(error).rpartition("\n")[2]
            message = f"OpenClaw's gateway died ({cause}). See {self._gateway.log}."
            raise InfrastructureError(message) from None

    def _wait_for(self, answer: Future[Any]) -> bool:
        """Whether it came before the attempt was stopped or its `--timeout` ran out."""
        if not self._setup.timeout:
            return settled(answer, self._halt)
        deadline = time.monotonic() + self._setup.timeout
        while (left := deadline + self._model.waited() - time.monotonic()) > 0:
            if settled(answer, self._halt, max(left, 0.1)) or self._halt.is_set():
                return answer.done()
        self._timed_out = True
        return False

    def _abort(self, answer: Future[Any]) -> bool:
        for _ in range(_ABORT_SECONDS):  # again and again: a run that is still starting is missed
            self._gateway.peer.call(
                "abort", sessionKey=self.session["sessionKey"], runId=self._agent
            )
            if settled(answer, self._gateway.peer.ended, 1):
                return True
        return False

    def _keep_transcript(self) -> dict[str, str]:
        path = self._job.folder / "transcript.jsonl"
        export = self._gateway.peer.call("transcript", **self.session)
        try:
            argv = ["sh", "-c", 'cat "$1" && rm "$1"', "sh", export.result(_TRANSCRIPT_SECONDS)]
            with log_to(path, limit=_LONGEST_TRANSCRIPT) as sink:
                self._gateway.sandbox.run(argv, stdout=sink, timeout=_TRANSCRIPT_SECONDS)
        except (Gone, Refused, TimeoutError, InfrastructureError) as error:
            self._warnings.append(f"OpenClaw's transcript was lost: {str(error) or 'no answer'}")
            return {}
        sessions = self._gateway.log.parent / "agents" / self._agent / "sessions"
        sessions.mkdir(parents=True, exist_ok=True)
        try:
            (sessions / f"{self._agent}.jsonl").hardlink_to(path)
        except OSError:
            shutil.copyfile(path, sessions / f"{self._agent}.jsonl")
        return {"trajectory_path": str(path)}

    def _count_summaries(self) -> int:
        """One summary may take several model calls, so the transcript's entries are counted."""
        with (self._job.folder / "transcript.jsonl").open("rb") as transcript:
            return sum(line.startswith(b'{"type":"compaction"') for line in transcript)

    def _failure(self, answer: Mapping[str, Any], calls: int) -> Failure | None:
        meta = answer.get("result", {}).get("meta", {})
        error = (answer.get("error") or meta.get("error") or {}).get("message")
        status = answer.get("status")
        if status == "ok" and not error and not meta.get("aborted") and calls:
            return None
        if self._job.stop.is_set():
            return Failure("agent", "run", "OpenClaw was stopped.")
        if self._timed_out:
            message = f"OpenClaw reached its --timeout of {self._setup.timeout} s."
            return Failure("budget", "run", message, limit="timeout")
        cause = str(error or answer.get("summary") or status)[:600]
        if not calls or _OWN_STORAGE.search(cause):
            what = "'s storage failed" if calls else " never called the model"
            message = f"OpenClaw{what}: {cause}. See {self._gateway.log}."
            return Failure("infrastructure", "run", message, retryable=True)
        return Failure("agent", "run", f"OpenClaw failed: {cause}")

    def _metadata(self) -> dict[str, Any]:
        folder, state = self._job.folder, self._gateway.log.parent
        return {
            "openclaw_version": self._setup.version,
            "context_window": self._setup.context_window,
            "gateway_name": self._gateway.name,
            "gateway_image": self._gateway.sandbox.facts.get("image"),
            "gateway_log": str(self._gateway.log),
            "benchmark_image": self._job.sandbox.facts.get("image"),
            "agent_id": self._agent,
            "session_id": self._agent,
            "repo_path": self._job.sandbox.workdir,
            "state_dir": str(state),
            "config_path": str(self._gateway.log.with_suffix(".json")),
            "request_path": str(folder / "request.json"),
            "message_path": str(folder / "message.txt"),
            "stdout_log": str(folder / "stdout.log"),
            "stderr_log": str(folder / "stderr.log"),
        }
