"""`soma-bench miner replay`."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack

from attrs import evolve

from soma_bench import (
    Context,
    ExitCode,
    Miner,
    Registry,
    Settings,
    UsageError,
    asks_for_services,
    protection,
    service_use_of,
    terminal,
)
from soma_bench import options as core
from soma_bench_lab import _options, _views
from soma_bench_lab._context import lab_context, some_miners
from soma_bench_lab._progress import with_progress
from soma_bench_lab._replay import figures, tables
from soma_bench_lab._replay.answers import Answers, require_model
from soma_bench_lab._replay.billing import Prices
from soma_bench_lab._replay.cores import cores_for, kept_on, process_count
from soma_bench_lab._replay.counting import TokenCounter
from soma_bench_lab._replay.jobs import Job, by_conversation, jobs_for, listing
from soma_bench_lab._replay.lineup import Lineup
from soma_bench_lab._replay.page import Page
from soma_bench_lab._replay.pool import Pool, Setup
from soma_bench_lab._replay.pricing import price_all
from soma_bench_lab._replay.ranking import Ranking
from soma_bench_lab._sources import runs
from soma_bench_lab._sources.reading import Sources
from soma_bench_miner import FORK

_MANY_CALLS = 2000
_SECONDS_ALONE = 2


def replay(registry: Registry, settings: Settings) -> int:
    """Replay the conversations through each miner, and print what it would have saved."""
    miners = _by_name(some_miners(registry, settings[_options.MINERS], settings))
    prices = Prices(settings)
    html = settings[_options.HTML]
    page = Page(html) if html else None
    with lab_context(registry, settings.override({FORK: True})) as context:
        once = functools.cache(context.notify)  # each process would say the same of a miner
        result = _replay_all(miners, evolve(context, notify=once), prices, page)
    if settings[core.JSON]:
        terminal.print_json(result)
    else:
        print(tables.as_text(result))
    if page:
        page.write(result)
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
    conversations = listing(sources)
    if settings[_options.HOLD_OUT] and len(conversations) < 2:
        raise UsageError(f"{_options.HOLD_OUT.flag} needs two conversations or more, and got one.")
    counter = TokenCounter.of(settings)
    records = []
    tokenized: set[bytes] = set()
    with ExitStack() as stack:
        lineup = Lineup(miners, counter, context, stack)
        sidecars = {name: lineup.sidecar(name) for name in miners}
        asking = [name for name, sidecar in sidecars.items() if asks_for_services(sidecar)]
        answers = None
        if settings[core.SERVICES] and asking:
            for name in asking:
                require_model(name, service_use_of(sidecars[name]).needed, settings)
            answers = lineup.answers = Answers(runs.service_recordings(settings), context, stack)
        processes = process_count(context, sidecars.values(), has_services=answers is not None)
        jobs = jobs_for(conversations, list(miners), processes)
        pool = Pool(jobs, lambda: page is not None and page.has_room, context.notify)
        stack.callback(pool.close)
        setup = Setup(
            miners=miners,
            # Neither its parsed options nor `os.environ` could be pickled.
            settings=evolve(settings, environment=dict(settings.environment)),
            folder=context.folder,
            counted_with=counter.method,
        )
        stack.enter_context(kept_on(_start_workers(pool, jobs, processes, setup)))
        outcomes = by_conversation(pool.outcomes(lineup))
        total = len(conversations)
        for done in with_progress(outcomes, lambda n: f"Replayed {n} of {total} conversations"):
            records.append(done.record)
            tokenized |= done.tokenized
            if page:
                page.add(done.job.conversation.id, done.job.miners, done.cuts)
        pool.stop()
        priced = price_all(records, prices, counter.method)
        replayed = priced.by_miner
        view_notes = [
            f"{name} {protection.CHAT_ONLY}, so it saves nothing on those calls. {_views.REMEDY}."
            for name, sidecar in sidecars.items()
            if _views.needs_chat_view(sidecar, figures.changed_by_api(replayed[name]), settings)
        ]
    ranking = Ranking(replayed, settings)
    return {
        "estimated": True,
        "counted_with": counter.method,
        "texts_tokenized": len(tokenized),
        "miners": [
            {
                "name": name,
                "sha256": hashlib.sha256(miner.source).hexdigest(),
                **figures.summary(replayed[name]),
                **ranking.of_miner(name),
                "by_arm": figures.by_arm(replayed[name]),
                "conversations": [figures.detail(each) for each in replayed[name]],
            }
            for name, miner in miners.items()
        ],
        "ranking": ranking.to_json(),
        **priced.json,
        "service_answers": answers and answers.to_json(),
        "notes": [
            *sources.notes,
            *view_notes,
            *priced.notes,
            priced.cost_note,
            *figures.method_notes(replayed),
            *_service_notes(asking, answers),
            *dict.fromkeys(note for each in conversations for note in each.notes),
            figures.CAVEAT,
        ],
    }


def _service_notes(asking: Sequence[str], answers: Answers | None) -> Iterator[str]:
    if answers:
        yield from answers.notes()
    elif asking:
        yield f"Services are off, though {', '.join(asking)} declares them."


def _start_workers(pool: Pool, jobs: Sequence[Job], processes: int, setup: Setup) -> int | None:
    """Returns the core that is left for this process, if each has its own."""
    processes = min(processes, len(jobs))
    calls = sum(job.conversation.calls * len(job.miners) for job in jobs)
    if calls < _MANY_CALLS and not setup.settings[_options.JOBS]:
        # A small replay is over before they could help, unless its miner turns out to be slow.
        pool.start_workers([setup] * (processes - 1), delay=_SECONDS_ALONE)
        return None
    own_core, *others = cores_for(processes)
    pool.start_workers([evolve(setup, core=core) for core in others], delay=0)
    return own_core
