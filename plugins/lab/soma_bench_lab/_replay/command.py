"""`soma-bench miner replay`."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from attrs import evolve

from soma_bench import (
    Context,
    ExitCode,
    ForwardingSidecar,
    Message,
    Miner,
    Registry,
    Settings,
    Sidecar,
    asks_for_services,
    files,
    protection,
    service_use_of,
    terminal,
)
from soma_bench import options as core
from soma_bench.terminal import say
from soma_bench_lab import _options, _views
from soma_bench_lab._context import lab_context, some_miners
from soma_bench_lab._forwarded.session import ProxySession
from soma_bench_lab._replay import figures, tables
from soma_bench_lab._replay.answers import Answers, require_model
from soma_bench_lab._replay.billing import Prices
from soma_bench_lab._replay.counting import TokenCounter
from soma_bench_lab._replay.forwarded import ProxyArm
from soma_bench_lab._replay.page import Page
from soma_bench_lab._replay.pricing import price_all
from soma_bench_lab._replay.replayer import ReplayArm, replay_conversation
from soma_bench_lab._sources import runs
from soma_bench_lab._sources.conversations import Conversation, Request
from soma_bench_lab._sources.reading import Sources

_PROGRESS_SECONDS = 5
_OUTGOING = "messages-out.jsonl"


def replay(registry: Registry, settings: Settings) -> int:
    """Replay the conversations through each miner, and print what it would have saved."""
    miners = _by_name(some_miners(registry, settings[_options.MINERS], settings))
    prices = Prices(settings)
    html = settings[_options.HTML]
    page = Page(html) if html else None
    with lab_context(registry, settings) as context:
        result = _replay_all(miners, context, prices, page)
    if settings[core.JSON]:
        terminal.print_json(result)
    else:
        print(tables.as_text(result))
    if page:
        page.write(result)
        say(f"Wrote {page.path}")
    if any(each["failed"] for each in result["miners"]):
        return ExitCode.INCOMPLETE
    return ExitCode.OK


def _by_name(miners: Sequence[Miner]) -> dict[str, Miner]:
    """Miners that share a name go by their paths."""
    names = [miner.name for miner in miners]
    return {each.origin if names.count(each.name) > 1 else each.name: each for each in miners}


def _replay_all(
    miners: Mapping[str, Miner], context: Context, prices: Prices, page: Page | None
) -> figures.Json:
    settings = context.settings
    sources = Sources(settings)
    total = sources.count()
    counter = TokenCounter.of(settings)
    records = []
    source_notes = []
    with ExitStack() as stack:
        sidecars = {
            name: stack.enter_context(
                context.registry.compressor_of(miner, settings).open(miner, context)
            )
            for name, miner in miners.items()
        }
        asking = [name for name, sidecar in sidecars.items() if asks_for_services(sidecar)]
        answers = None
        if settings[core.SERVICES] and asking:
            for name in asking:
                require_model(name, service_use_of(sidecars[name]).needed, settings)
            answers = Answers(runs.service_recordings(settings), context, stack)
        for conversation in _with_progress(sources, total):
            if conversation.note and conversation.note not in source_notes:
                source_notes.append(conversation.note)
            with ExitStack() as sessions:
                arms = {
                    name: sessions.enter_context(_arm(name, sidecar, conversation, context, page))
                    for name, sidecar in sidecars.items()
                }
                if answers:
                    for name, arm in arms.items():
                        if name in asking and isinstance(arm, ReplayArm):
                            arms[name] = evolve(arm, rounds=answers.rounds_for(conversation))
                records.append(replay_conversation(conversation, arms, settings, counter))
        priced = price_all(records, prices, counter.method)
        replayed = priced.by_miner
        view_notes = [
            f"{name} {protection.CHAT_ONLY}, so it saves nothing on those calls. {_views.REMEDY}."
            for name, sidecar in sidecars.items()
            if _views.needs_chat_view(sidecar, figures.changed_by_api(replayed[name]), settings)
        ]
    return {
        "estimated": True,
        "counted_with": counter.method,
        "texts_tokenized": counter.tokenized,
        "miners": [
            {
                "name": name,
                "sha256": hashlib.sha256(miner.source).hexdigest(),
                **figures.summary(replayed[name]),
                "conversations": [figures.detail(each) for each in replayed[name]],
            }
            for name, miner in miners.items()
        ],
        **priced.json,
        "service_answers": answers and answers.to_json(),
        "notes": [
            *view_notes,
            *priced.notes,
            *figures.method_notes(replayed),
            *_service_notes(asking, answers),
            *source_notes,
            figures.CAVEAT,
        ],
    }


def _service_notes(asking: Sequence[str], answers: Answers | None) -> Iterator[str]:
    if answers:
        yield from answers.notes()
    elif asking:
        yield f"Services are off, though {', '.join(asking)} declares them."


@contextmanager
def _arm(
    miner: str,
    sidecar: Sidecar | ForwardingSidecar,
    conversation: Conversation,
    context: Context,
    page: Page | None,
) -> Iterator[ReplayArm | ProxyArm]:
    """A fresh session, whose calls go to the page and to `--output-dir` if those are wanted."""
    keeps_files = context.settings[_options.KEEP] is not None
    folder = context.folder / files.safe_name(miner)
    if keeps_files:  # otherwise each log replaces the last, which spares the disk
        folder /= files.safe_name(conversation.id)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _OUTGOING).unlink(missing_ok=True)

    def observe(call: int, request: Request, sent: list[Message]) -> None:
        if page:
            page.add(miner, conversation.id, call, request.messages, sent)
        if keeps_files:
            row = {"request_id": str(call), "path": request.for_miner.path, "messages": sent}
            with (folder / _OUTGOING).open("ab") as file:
                file.write(files.json_lines([row]))

    if isinstance(sidecar, ForwardingSidecar):
        with ProxySession.open(sidecar, folder, context) as proxy:
            yield ProxyArm(proxy, observe)
    else:
        with sidecar.session(folder) as session:
            yield ReplayArm(session, observe)


def _with_progress(sources: Sources, total: int) -> Iterator[Conversation]:
    shown = time.monotonic()
    # A run that is still going may have gained conversations since they were counted.
    for done, conversation in zip(range(total), sources, strict=False):
        if time.monotonic() - shown > _PROGRESS_SECONDS:
            shown = time.monotonic()
            say(f"Replayed {done} of {total} conversations")
        yield conversation
