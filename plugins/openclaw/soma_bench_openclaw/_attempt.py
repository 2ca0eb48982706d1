"""One attempt: a single turn of a fresh agent, and the files that it leaves."""

from __future__ import annotations

import re
import shutil
import time
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import closing
from pathlib import Path
from typing import Any

from soma_bench import Ending, Failure, InfrastructureError, Job, Stop, log_to, options
from soma_bench.files import dumps
from soma_bench.layout import AttemptFolder
from soma_bench_openclaw import _options
from soma_bench_openclaw._config import SETUP_REVISION
from soma_bench_openclaw._engine_session import EngineSession
from soma_bench_openclaw._gateway import Gateway
from soma_bench_openclaw._peer import CallFailed, Handler, PeerEnded, wait_for
from soma_bench_openclaw._setup import Setup
from soma_bench_openclaw._tools import Tools

# It comes first so that OpenClaw never takes a task that begins with a slash for a command.
_PREFACE = (
    "Your working directory is the repository for the task below. Give the file tools paths "
    "relative to it. Nobody will answer questions, so work until the task is done.\n\n"
)
_LONGEST_MESSAGE = 4 << 20  # as `openclaw agent` has it
_LONGEST_TRANSCRIPT = 256 << 20
# An error in these words is about the gateway's own files, and so no verdict on the agent.
_OWN_STORAGE = re.compile(r"\b(database|sqlite|lease|worker task|ENOSPC|EMFILE)\b", re.IGNORECASE)
_ABORT_SECONDS = 15
_TRANSCRIPT_SECONDS = 30


class Turn:
    """OpenClaw's word for one message and all the work that answers it. A task is one turn."""

    def __init__(self, job: Job, setup: Setup, gateway: Gateway, agent: str, halt: Stop) -> None:
        assert job.model
        self.session = {
            "agentId": agent,
            "sessionId": agent,
            "sessionKey": f"agent:{agent}:explicit:{agent}",
        }
        self._job = job
        self._model = job.model
        self._setup = setup
        self._gateway = gateway
        self._agent = agent
        self._halt = halt
        self._files = AttemptFolder(job.folder)
        self._message_path = job.folder / "message.txt"
        self._request_path = job.folder / "request.json"
        self._transcript_path = job.folder / "transcript.jsonl"
        self._warnings: list[str] = []
        self._timed_out = False

    def run(self, engine: EngineSession | None) -> Ending:
        """Send the task, serve the agent's tool calls until it answers, and read how it ended."""
        request = self._request()
        self._model.limit_prompts(self._setup.longest_prompt)
        job = self._job
        with closing(
            Tools(job.sandbox, job.task.environment, self._gateway.peer, self._halt)
        ) as tools:
            handlers: dict[str, Handler] = {**tools.handlers, "warn": self._warn}
            if engine:
                handlers["assemble"] = engine.assemble
            self._gateway.attempts[self._agent] = handlers
            answer = self._converse(request, has_engine=engine is not None)
        _write_json(self._files.stdout, answer)
        has_transcript = self._keep_transcript()
        if tools.fault:
            raise tools.fault
        return self._ending(answer, engine, has_transcript)

    def _request(self) -> dict[str, Any]:
        """What `openclaw agent` would send. It is saved too."""
        message = (_PREFACE + self._job.prompt).encode(errors="replace")
        if len(message) > _LONGEST_MESSAGE:
            cause = "The task's text is over OpenClaw's limit of 4 MiB."
            raise InfrastructureError(cause, retryable=False)
        if self._setup.timeout > self._job.timeout:
            self._warn(
                f"{_options.COMMAND.flag} allows {self._setup.timeout} s, but the attempt is "
                f"limited to {self._job.timeout:g} s. Raise {options.TIMEOUT.flag} too."
            )
        request = {
            **self.session,
            "idempotencyKey": self._agent,
            "deliver": False,
            "timeout": self._setup.timeout,
        }
        if self._setup.thinking:
            request["thinking"] = self._setup.thinking
        request["message"] = message.decode()
        self._message_path.write_bytes(message)
        self._files.prompt.write_bytes(message)
        _write_json(self._request_path, request)
        return request

    def _warn(self, text: str) -> None:
        self._warnings.append(text)

    def _converse(self, request: Mapping[str, Any], *, has_engine: bool) -> dict[str, Any]:
        attempt = {
            "workdir": self._job.sandbox.workdir,
            "baseUrl": f"{self._gateway.expose(self._model.port)}/v1",
            "token": self._model.token,
            "engine": has_engine,
            "preface": _PREFACE.strip(),
        }
        # OpenClaw's own clock would count the proxy's waiting, so the limit is kept here.
        answer = self._gateway.peer.call("run", attempt=attempt, request={**request, "timeout": 0})
        if not self._wait_for(answer) and not self._abort(answer):
            return {"status": "aborted"}
        try:
            return dict(answer.result())
        except (PeerEnded, CallFailed) as error:
            last_line = str(error).rpartition("\n")[2]
            message = f"OpenClaw's gateway died ({last_line}). See {self._gateway.log}."
            raise InfrastructureError(message) from None

    def _wait_for(self, answer: Future[Any]) -> bool:
        """Whether it came before the attempt was stopped or its `--timeout` ran out."""
        if not self._setup.timeout:
            return wait_for(answer, self._halt)
        deadline = time.monotonic() + self._setup.timeout
        while True:
            left = deadline + self._model.waited() - time.monotonic()
            if left <= 0:
                self._timed_out = True
                return False
            if wait_for(answer, self._halt, max(left, 0.1)) or self._halt.is_set():
                return answer.done()

    def _abort(self, answer: Future[Any]) -> bool:
        """Tell OpenClaw to end the turn. Returns whether its answer then came."""
        peer = self._gateway.peer
        for _ in range(_ABORT_SECONDS):  # again and again: a run that is still starting is missed
            peer.call("abort", sessionKey=self.session["sessionKey"], runId=self._agent)
            if wait_for(answer, peer.ended, 1):
                return True
        return False

    def _keep_transcript(self) -> bool:
        """Fetch it from the gateway. Losing it costs a warning, and not the attempt."""
        export = self._gateway.peer.call("transcript", **self.session)
        try:
            argv = ["sh", "-c", 'cat "$1" && rm "$1"', "sh", export.result(_TRANSCRIPT_SECONDS)]
            with log_to(self._transcript_path, limit=_LONGEST_TRANSCRIPT) as sink:
                done = self._gateway.sandbox.run(argv, stdout=sink, timeout=_TRANSCRIPT_SECONDS)
            if done.exit_code != 0:  # a part of it would give too few summaries
                raise CallFailed("it could not be copied in full")
        except (PeerEnded, CallFailed, TimeoutError, InfrastructureError) as error:
            self._warn(f"OpenClaw's transcript was lost: {str(error) or 'no answer'}")
            return False
        # Also where OpenClaw's older releases kept it, for tools that read it there.
        copy = self._gateway.log.parent / f"agents/{self._agent}/sessions/{self._agent}.jsonl"
        copy.parent.mkdir(parents=True, exist_ok=True)
        try:
            copy.hardlink_to(self._transcript_path)
        except OSError:
            shutil.copyfile(self._transcript_path, copy)
        return True

    def _ending(
        self, answer: Mapping[str, Any], engine: EngineSession | None, has_transcript: bool
    ) -> Ending:
        replies = self._model.replies()
        failure = engine.failure(replies) if engine else None
        if failure is None:
            failure = self._failure(answer)
        stderr = f"{failure.message}\n" if failure else ""
        self._files.stderr.write_bytes(stderr.encode(errors="replace"))

        metadata = self._metadata()
        summaries = None
        if has_transcript:
            metadata["trajectory_path"] = str(self._transcript_path)
            summaries = self._count_summaries()
        metadata["agent_steps"] = replies
        metadata["plugin"] = {"enabled": False}
        compression = None
        if engine:
            metadata["plugin"] = engine.metadata
            compression = engine.compression
            self._warnings += engine.warnings
        return Ending(
            exit_code=None if self._job.stop.is_set() else int(failure is not None),
            failure=failure,
            if_no_call=self._not_started(failure),
            compression=compression,
            summaries=summaries,
            agent_setup=SETUP_REVISION,
            output_cap_flag=_options.MAX_OUTPUT.flag,
            warnings=tuple(self._warnings),
            metadata=metadata,
        )

    def _count_summaries(self) -> int:
        """One summary may take several model calls, so the transcript's entries are counted."""
        with self._transcript_path.open("rb") as transcript:
            return sum(line.startswith(b'{"type":"compaction"') for line in transcript)

    def _failure(self, answer: Mapping[str, Any]) -> Failure | None:
        """OpenClaw may say `ok` of a turn that failed or was aborted, so every sign is read."""
        meta = answer.get("result", {}).get("meta", {})
        details = answer.get("error") or meta.get("error") or {}
        error = details.get("message")
        status = answer.get("status")
        if status == "ok" and not error and not meta.get("aborted"):
            return None
        if self._job.stop.is_set():
            return Failure("agent", "run", "OpenClaw was stopped.")
        if self._timed_out:
            message = f"OpenClaw reached its --timeout of {self._setup.timeout} s."
            return Failure("budget", "run", message, limit="timeout")
        cause = str(error or answer.get("summary") or status)[:600]
        if _OWN_STORAGE.search(cause):
            message = f"OpenClaw's storage failed: {cause}. See {self._gateway.log}."
            return Failure("infrastructure", "run", message, retryable=True)
        return Failure("agent", "run", f"OpenClaw failed: {cause}")

    def _not_started(self, failure: Failure | None) -> Failure:
        """Should it never have called the model. Another try may find its gateway less busy."""
        said = f"{failure.message}. " if failure else ""
        message = f"OpenClaw never called the model. {said}See {self._gateway.log}."
        return Failure("infrastructure", "run", message, retryable=True)

    def _metadata(self) -> dict[str, Any]:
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
            "state_dir": str(self._gateway.log.parent),
            "config_path": str(self._gateway.config_path),
            "request_path": str(self._request_path),
            "message_path": str(self._message_path),
            "stdout_log": str(self._files.stdout),
            "stderr_log": str(self._files.stderr),
        }


def _write_json(path: Path, value: object) -> None:
    path.write_bytes(dumps(value, indent=True) + b"\n")
