"""What to try next when a call has failed and the agent has seen nothing of it."""

from __future__ import annotations

import random
from collections.abc import Callable

from attrs import evolve, frozen

from soma_bench._providers.errors import Meaning, ProviderError
from soma_bench._providers.requests import OF_OUR_ADDITIONS, Repair, repairs_named_in

REFUSALS = (Meaning.REFUSAL, Meaning.ROUTERS_REFUSAL)
FEW_RETRIES = 2
_LONGEST_DELAY = 60.0  # seconds
_MOST_DOUBLINGS = 30  # or the power would overflow
_JITTER = 0.1  # so that attempts which were refused together do not return together


@frozen(kw_only=True)
class Try:
    """How to send a request this time."""

    repairs: frozenset[Repair]
    guess: frozenset[Repair] = frozenset()
    """Those among them that no error has asked for."""
    wait: float = 0.0
    control: bool = False
    """Send the agent's own messages, to learn whether the miner's change is what is refused."""


@frozen(kw_only=True)
class RetryPolicy:
    """How often and how soon the user wants a failed call tried again."""

    most: int
    first_delay: float
    notify: Callable[[str], None]


class Recovery:
    """The tries of one request: retries first, then repairs, then the control."""

    def __init__(
        self,
        policy: RetryPolicy,
        *,
        has_answered: bool,
        miner_changed: bool,
        may_need: Callable[[Repair, frozenset[Repair]], bool],
    ) -> None:
        self.retries = 0
        self._allowed = policy.most
        self._delay = policy.first_delay
        self._has_answered = has_answered
        self._needs_control = miner_changed
        self._may_need = may_need
        self._doubtful_retries = 0
        self._waits = 0
        self._repairs_tried: set[Repair] = set()
        self._control_passed = False

    def after(self, last: Try, error: ProviderError | None, *, was_stale: bool) -> Try | None:
        """The next try, or None to give up. Only a control ends without an error."""
        if error is None:
            # The provider may just have recovered, so the miner's request gets one more chance.
            self._control_passed = True
            return Try(repairs=last.repairs)
        refused = error.meaning in REFUSALS and not last.control
        if refused and (named := self._named_repairs(last, error)):
            return Try(repairs=last.repairs | named, guess=last.guess)
        if self._may_retry(error):
            self.retries += 1
            # A stale connection says nothing of the provider's load, and a new one is at hand.
            if was_stale and self.retries - self._waits <= FEW_RETRIES:
                return evolve(last, wait=0.0)
            return evolve(last, wait=self._next_wait(error))
        if last.control:
            return None
        repairs = last.repairs - last.guess  # that guess did not help
        if refused and (guess := self._guessed_repair(repairs)):
            return Try(repairs=repairs | guess, guess=guess)
        if self._needs_control and self._may_be_about_the_request(error):
            self._needs_control = False
            return Try(repairs=repairs, control=True)
        return None

    def blames_miner(self, error: ProviderError) -> bool:
        """Whether the provider took the agent's own messages, and still refuses the miner's."""
        return self._control_passed and self._may_be_about_the_request(error)

    def _may_retry(self, error: ProviderError) -> bool:
        if self.retries >= self._allowed:
            return False
        match error.meaning:
            case Meaning.PASSING | Meaning.ROUTERS_REFUSAL:
                return True
            case Meaning.UNREACHABLE if self._has_answered:
                return True
            case Meaning.BAD_KEY if not self._has_answered:
                return False
            case Meaning.REFUSAL | Meaning.UNREACHABLE | Meaning.TIMED_OUT | Meaning.BAD_KEY:
                # These seldom pass, but they do.
                self._doubtful_retries += 1
                return self._doubtful_retries <= FEW_RETRIES
        return False

    def _next_wait(self, error: ProviderError) -> float:
        doubled = self._delay * 2.0 ** min(self._waits, _MOST_DOUBLINGS)
        self._waits += 1
        delay = min(doubled, max(self._delay, _LONGEST_DELAY)) * random.uniform(1, 1 + _JITTER)
        return max(delay, error.retry_after or 0.0)

    def _named_repairs(self, last: Try, error: ProviderError) -> frozenset[Repair]:
        named = set(repairs_named_in(error.text)) - self._repairs_tried
        self._repairs_tried |= named
        return frozenset(repair for repair in named if self._may_need(repair, last.repairs))

    def _guessed_repair(self, repairs: frozenset[Repair]) -> frozenset[Repair]:
        """One at a time, so that a success shows which was needed."""
        for repair in OF_OUR_ADDITIONS:
            if repair not in self._repairs_tried and self._may_need(repair, repairs):
                self._repairs_tried.add(repair)
                return frozenset({repair})
        return frozenset()

    def _may_be_about_the_request(self, error: ProviderError) -> bool:
        has_lasted = self.retries > 0
        return error.meaning in REFUSALS or (error.may_hide_a_refusal and has_lasted)
