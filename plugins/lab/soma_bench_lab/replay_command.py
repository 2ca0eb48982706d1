"""`soma-bench miner replay`."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from soma_bench import Context, ExitCode, Miner, Registry, Settings, UsageError, files
from soma_bench import options as core
from soma_bench.prices import Pricing
from soma_bench_lab import options
from soma_bench_lab import replay_report as report
from soma_bench_lab.bench import lab_context, notify, print_json
from soma_bench_lab.conversations import Request
from soma_bench_lab.counting import TokenCounter
from soma_bench_lab.page import Page
from soma_bench_lab.replay import Outcome, Replay
from soma_bench_lab.sources import Sources
from soma_bench_miner.messages import Message

_PROGRESS_SECONDS = 5
_TITLE = b"<title>SOMA Bench replay</title>"
_OUTGOING = "messages-out.jsonl"


def run(registry: Registry, settings: Settings) -> int:
    miners = _by_name([registry.miner(each) for each in settings[options.MINERS]])
    Pricing.of(settings)  # refuses bad --prices
    html = settings[options.HTML]
    if html and html.is_dir():
        raise UsageError(f"{options.HTML.flag}: {html} is a folder; name a file.")
    if html and html.is_file() and html.read_bytes() and _TITLE not in html.read_bytes():
        raise UsageError(f"{options.HTML.flag}: {html} is a file of yours. Name another.")
    with lab_context(registry, settings) as context:
        lab = _Lab(context, Page() if html else None)
        result = lab.replay(miners, Sources(settings))
    if settings[core.JSON]:
        print_json(result)
    else:
        report.print_report(result)
    if html and lab.page:
        lab.page.write(html, result)
        notify(f"Wrote {html}")
    failed = any(each["failed"] for each in result["miners"])
    return ExitCode.INCOMPLETE if failed else ExitCode.OK


def _by_name(miners: Sequence[Miner]) -> dict[str, Miner]:
    names = [miner.name for miner in miners]
    return {each.origin if names.count(each.name) > 1 else each.name: each for each in miners}


class _Lab:
    def __init__(self, context: Context, page: Page | None) -> None:
        self.page = page
        self._context = context
        self._keep = bool(context.settings[options.KEEP])
        self._conversation = ""

    def replay(self, miners: dict[str, Miner], sources: Sources) -> report.Json:
        context, settings = self._context, self._context.settings
        total = sources.count()
        counter = TokenCounter.of(settings)
        replay = Replay(settings, counter, self._observe)
        compressor = context.registry.compressors.chosen(settings)
        outcomes: dict[str, list[Outcome]] = {name: [] for name in miners}
        notes: dict[str | None, None] = {}
        with ExitStack() as stack:
            sidecars = {
                n: stack.enter_context(compressor.open(m, context)) for n, m in miners.items()
            }
            for conversation, _ in zip(sources, _progress(total), strict=False):
                self._conversation = conversation.id
                notes[conversation.note] = None
                with ExitStack() as attempt:
                    sessions = {
                        name: attempt.enter_context(sidecar.session(self._fresh_folder(name)))
                        for name, sidecar in sidecars.items()
                    }
                    for name, outcome in replay.conversation(conversation, sessions).items():
                        outcomes[name].append(outcome)
        fullest = max(outcomes.values(), key=lambda each: sum(not o.ended_early for o in each))
        return {
            "estimated": True,
            "counted_with": counter.method,
            "texts_tokenized": counter.tokenized,
            "miners": [
                {
                    "name": name,
                    "sha256": hashlib.sha256(miner.source).hexdigest(),
                    **report.summary(outcomes[name]),
                    "conversations": [report.detail(each) for each in outcomes[name]],
                }
                for name, miner in miners.items()
            ],
            "notes": [
                *report.counting_notes(fullest, counter.method),
                _price_note(replay.priced_as, fullest),
                *filter(None, notes),
                report.CAVEAT,
            ],
        }

    def _folder(self, miner: str) -> Path:
        folder = self._context.folder / files.safe_name(miner)
        return folder / files.safe_name(self._conversation) if self._keep else folder

    def _fresh_folder(self, miner: str) -> Path:
        folder = self._folder(miner)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _OUTGOING).unlink(missing_ok=True)
        return folder

    def _observe(self, miner: str, call: int, request: Request, sent: list[Message]) -> None:
        if self.page:
            self.page.add(miner, self._conversation, call, request.messages, sent)
        if self._keep:
            row = {"request_id": str(call), "path": request.for_miner.path, "messages": sent}
            with (self._folder(miner) / _OUTGOING).open("ab") as file:
                file.write(files.dumps(row) + b"\n")


def _progress(total: int) -> Iterator[None]:
    shown = time.monotonic()
    for done in range(total):
        if time.monotonic() - shown > _PROGRESS_SECONDS:
            shown = time.monotonic()
            notify(f"Replayed {done} of {total} conversations")
        yield


def _price_note(priced_as: set[str], outcomes: Sequence[Outcome]) -> str:
    if not priced_as or any(each.before.cost is None for each in outcomes):
        return "Cost is unknown without a price for each kind of token: give --model or --prices."
    return f"Cost follows {', '.join(sorted(priced_as))}."
