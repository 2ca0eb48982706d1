"""Jev's answers in a replay: those that were recorded, and those that the user agrees to buy."""

from __future__ import annotations

import functools
import hashlib
import sys
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from soma_bench import Context, ServiceAnswer, Usage, UsageError, files, host, jev, terminal
from soma_bench import options as core
from soma_bench.metering import JEV_WEIGHT
from soma_bench_lab._sources.conversations import Conversation

Body = Mapping[str, Any]

_BUDGET_IF_ASKED = 1.0
_REMEDY = (
    f"Give {core.MAX_COST.flag} USD to pay for new answers, which are kept for later replays. "
    "Or give --no-services, which measures the miner without Jev."
)


class Answers:
    """All that are known, by their request."""

    def __init__(self, recordings: Iterable[Path], context: Context, cleanup: ExitStack) -> None:
        self._known = _answered(asked for path in recordings for asked in jev.read_asked(path))
        self._shop = _Shop(context, cleanup)
        self._recorded = 0

    def rounds_for(self, conversation: Conversation) -> Callable[..., jev.Rounds]:
        """For one miner's pass. The conversation's own answers come first, errors included.

        Jev may answer one question in two ways, and this lets a miner repeat its recorded run.
        """
        recording = conversation.service_calls
        own: defaultdict[str, deque[ServiceAnswer]] = defaultdict(deque)
        for asked in jev.read_asked(recording) if recording else ():
            # The limits are applied anew, so only what the endpoint did is replayed.
            if asked.answer.code in (None, "timeout", "upstream_error"):
                own[_key(asked.request)].append(asked.answer)

        def send(bodies: Sequence[Body], seconds: float) -> list[ServiceAnswer]:
            keys = [_key(body) for body in bodies]
            found = [own[key].popleft() if own[key] else self._known.get(key) for key in keys]
            missing = [body for body, answer in zip(bodies, found, strict=True) if answer is None]
            new = iter(self._shop.get(missing, seconds) if missing else ())
            self._recorded += len(bodies) - len(missing)
            return [answer or next(new) for answer in found]

        return functools.partial(jev.Rounds, send, clock=self._clock)

    @property
    def note(self) -> str:
        """Where the answers came from, in words."""
        counts = self.to_json()
        spent = terminal.cost(Usage().with_cost_of([self._shop.bought.usage]))
        return (
            f"Of Jev's answers, {counts['reused']} were reused and {counts['bought']} bought "
            f"(cost {spent}). The savings count each as a run would pay for it: its cost, and "
            f"{JEV_WEIGHT} weighted tokens for each input token."
        )

    def _clock(self) -> float:
        """For a miner's deadline, which stands still while the user decides."""
        return time.monotonic() - self._shop.seconds_asking

    def to_json(self) -> dict[str, Any]:
        """Where the answers came from, and what this replay itself has paid."""
        bought = self._shop.bought.usage
        return {
            "reused": self._recorded + self._shop.reused,
            "bought": bought.calls,
            "spent": bought.cost,
        }


class _Shop:
    """Buys answers at the model's endpoint, and keeps them, so that none is paid for twice."""

    def __init__(self, context: Context, cleanup: ExitStack) -> None:
        self.bought = jev.Tally()
        self.reused = 0
        self.seconds_asking = 0.0
        self._context = context
        self._cleanup = cleanup
        self._budget = context.settings[core.MAX_COST]
        self._spent = 0.0
        self._client: jev.Client | None = None
        self._kept: dict[str, ServiceAnswer] = {}

    def get(self, bodies: Sequence[Body], seconds: float) -> list[ServiceAnswer]:
        client = self._client or self._open()
        wanted = {_key(body): dict(body) for body in bodies if _key(body) not in self._kept}
        self.reused += len(bodies) - len(wanted)
        new = dict(zip(wanted, self._buy(client, list(wanted.values()), seconds), strict=True))
        return [self._kept.get(key) or new[key] for key in map(_key, bodies)]

    def _open(self) -> jev.Client:
        try:
            self._client = jev.Client(self._context.settings, self._context.stop)
        except UsageError as error:
            cause = f"A question to Jev has no recorded answer, and cannot be asked. {error}"
            raise UsageError(cause, remedy=_REMEDY) from None
        self._cleanup.callback(self._client.close)
        self._kept = _answered(jev.read_asked(self._file(self._client)))
        return self._client

    def _file(self, client: jev.Client) -> Path:
        """One for each endpoint, or a test server's answers would pass for real ones."""
        name = hashlib.sha256(client.url.encode()).hexdigest()[:16]
        return host.cache_dir(self._context.settings) / "jev" / f"{name}.jsonl"

    def _buy(self, client: jev.Client, bodies: list[Any], seconds: float) -> list[ServiceAnswer]:
        if not bodies:
            return []
        self._require_budget(client)
        answers = client.send(bodies, seconds)
        self._spent += sum(map(jev.cost_bound, bodies, answers))
        asked = [jev.Asked(jev.NAME, 1, *pair) for pair in zip(bodies, answers, strict=True)]
        for each in asked:
            self.bought.add(each)
        self._kept |= _answered(asked)
        jev.append_asked(self._file(client), asked)
        if client.refusal:
            raise UsageError(client.refusal)
        # The figures would be those of a miner without Jev.
        if not self.bought.usage.calls and all(map(jev.is_outage, answers)):
            raise UsageError(
                f"Jev gave no answer: {answers[0].message}",
                remedy="Check the endpoint and try again, or give --no-services.",
            )
        return answers

    def _require_budget(self, client: jev.Client) -> None:
        jev.require_served(self._context.settings)
        if self._budget is None:
            began = time.monotonic()
            self._budget = _BUDGET_IF_ASKED if _user_agrees(client.url) else None
            self.seconds_asking = time.monotonic() - began
        if self._budget is None:
            cause = "A question to Jev has no recorded answer, and a new one costs money."
            raise UsageError(cause, remedy=_REMEDY)
        if self._spent >= self._budget:
            cause = f"New answers from Jev have cost ${self._spent:.4f}, which is the limit."
            raise UsageError(cause, remedy=_REMEDY)


def _user_agrees(url: str) -> bool:
    if not sys.stdin.isatty():
        return False
    terminal.say(
        f"Some questions to Jev have no recorded answer. Ask {url}, for up to "
        f"${_BUDGET_IF_ASKED:.2f}? It lists a million tokens at ${jev.PRICE_PER_MILLION}. [y/N]"
    )
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _answered(calls: Iterable[jev.Asked]) -> dict[str, ServiceAnswer]:
    return {_key(each.request): each.answer for each in calls if each.answer.response}


def _key(body: Body) -> str:
    return hashlib.sha256(files.dumps(body)).hexdigest()
