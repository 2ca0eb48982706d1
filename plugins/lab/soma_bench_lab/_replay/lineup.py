"""A replay's miners as one process has them open, and its way through a job."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path

from attrs import evolve

from soma_bench import (
    Context,
    ForwardingSidecar,
    InfrastructureError,
    Miner,
    Sidecar,
    asks_for_services,
    files,
)
from soma_bench_lab import _options
from soma_bench_lab._forwarded.session import ProxySession
from soma_bench_lab._replay.answers import Answers
from soma_bench_lab._replay.counting import TokenCounter
from soma_bench_lab._replay.forwarded import ProxyArm
from soma_bench_lab._replay.jobs import Done, Job, Reader
from soma_bench_lab._replay.page import CutFinder
from soma_bench_lab._replay.replayer import ReplayArm, replay_conversation
from soma_bench_lab._sources.conversations import Conversation, Request
from soma_bench_lab._sources.reading import Sources

_OUTGOING = "messages-out.jsonl"


class Lineup:
    """Opens each miner when it is first needed, and keeps it open until `cleanup` ends."""

    def __init__(
        self,
        miners: Mapping[str, Miner],
        counter: TokenCounter,
        context: Context,
        cleanup: ExitStack,
    ) -> None:
        self.answers: Answers | None = None
        """For the miners that ask for services. None if they get none."""
        self._miners = miners
        self._counter = counter
        self._context = context
        self._cleanup = cleanup
        self._sidecars: dict[str, Sidecar | ForwardingSidecar] = {}
        sources = Sources(context.settings)
        self._readers = {name: Reader(sources) for name in miners}
        """By a job's first miner, so that none goes back for a conversation's second job."""

    def sidecar(self, name: str) -> Sidecar | ForwardingSidecar:
        """That of the miner of this name. Raises `UsageError` if it does not load."""
        if name not in self._sidecars:
            miner, context = self._miners[name], self._context
            compressor = context.registry.compressor_of(miner, context.settings)
            self._sidecars[name] = self._cleanup.enter_context(compressor.open(miner, context))
        return self._sidecars[name]

    def replay(self, job: Job, *, finds_cuts: bool) -> Done:
        """Do the job, and with `finds_cuts` gather what the page shows of it."""
        found = self._readers[job.miners[0]].find(job.conversation)
        conversation = evolve(found, requests=self._requests(found, job.conversation.calls))
        finders = {name: CutFinder() for name in job.miners if finds_cuts}
        with ExitStack() as sessions:
            arms = {
                name: sessions.enter_context(self._arm(name, conversation, finders.get(name)))
                for name in job.miners
            }
            record = replay_conversation(conversation, arms, self._context.settings, self._counter)
        cuts = {name: finder.cuts for name, finder in finders.items()}
        return Done(job, record, cuts, self._counter.take_tokenized())

    def _requests(self, conversation: Conversation, calls: int) -> Iterator[Request]:
        """Only those that were listed, so that every miner gets the same."""
        for request in islice(conversation.requests, calls):
            if self._context.stop.is_set():
                raise InfrastructureError("The replay was stopped.")
            yield request

    @contextmanager
    def _arm(
        self, miner: str, conversation: Conversation, finder: CutFinder | None
    ) -> Iterator[ReplayArm | ProxyArm]:
        """A fresh session, whose calls go to the page and to `--output-dir` if those are wanted."""
        sidecar = self.sidecar(miner)
        keeps_files = self._context.settings[_options.KEEP] is not None
        # Otherwise each log replaces this process's last, which spares the disk.
        folder = self._folder(miner, conversation.id if keeps_files else self._context.run_id)

        def observe(call: int, request: Request, sent: Request) -> None:
            if finder:
                finder.add(call, request, sent)
            if keeps_files:
                path = request.for_miner.path
                row = {"request_id": str(call), "path": path, "messages": sent.messages}
                with (folder / _OUTGOING).open("ab") as file:
                    file.write(files.json_lines([row]))

        if isinstance(sidecar, ForwardingSidecar):
            with ProxySession.open(sidecar, folder, self._context) as proxy:
                yield ProxyArm(proxy, observe)
            return
        rounds = None
        if self.answers and asks_for_services(sidecar):
            rounds = self.answers.rounds_for(conversation)
        with sidecar.session(folder) as session:
            yield ReplayArm(session, observe, rounds)

    def _folder(self, miner: str, name: str) -> Path:
        folder = self._context.folder / files.safe_name(miner) / files.safe_name(name)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _OUTGOING).unlink(missing_ok=True)
        return folder
