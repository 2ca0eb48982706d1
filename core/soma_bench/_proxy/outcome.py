"""What the proxy saw of one attempt. `_run.blame` turns it into a `Failure`."""

from __future__ import annotations

from collections.abc import Mapping

from attrs import field, frozen

from soma_bench._model.findings import Failure
from soma_bench._model.usage import CallFigures, Usage
from soma_bench._providers.errors import Meaning, ProviderError
from soma_bench._providers.requests import Repair

OUTAGES = (Meaning.PASSING, Meaning.UNREACHABLE, Meaning.TIMED_OUT)
"""Errors that waiting may mend."""
HOPELESS = (Meaning.BAD_KEY, Meaning.NO_CREDIT, Meaning.NO_MODEL)
"""Errors that every further call would get too."""


@frozen(kw_only=True)
class ProviderFault:
    """An error that the proxy could not keep from the agent."""

    error: ProviderError
    lasted_retries: int = 0
    """The retries that it outlasted; 0 if none could be made, or the agent gave up first."""
    caused_by_miner: bool = False
    """The provider accepted the same request without the miner's change."""
    pinned_host: str | None = None
    route: str | None = None
    """The path of the API that was called, which an endpoint may lack."""

    @property
    def ends_attempt(self) -> bool:
        """The agent's own retries would only multiply ours."""
        if self.caused_by_miner or self.error.meaning in HOPELESS:
            return True
        return self.error.meaning in OUTAGES and self.lasted_retries > 0


@frozen(kw_only=True)
class CutReply:
    """A reply that ended with the finish reason `length`."""

    cap: int | None
    """The request's limit on output, if the reply reached it. Else the limit was the model's."""
    cap_was_replaced: bool
    """That limit is from `--extra-body`, not the agent's own."""


@frozen(kw_only=True)
class Held:
    """A request that a forwarder had still not answered when the attempt ended."""

    seconds: float
    """Those in which it was not waiting for the meter."""
    log: str


@frozen(kw_only=True)
class Outcome:
    """An attempt's calls, and how the last of them ended."""

    usage: Usage = Usage()
    calls: tuple[CallFigures, ...] = field(default=(), repr=False)
    requests: int = 0
    """How many the agent made, whatever became of them."""
    replies: int = 0
    """How many whole replies the agent got."""
    retries: int = 0
    lost_seconds: float = 0.0
    """Spent on calls that failed, and on waiting to try them again."""
    repairs: frozenset[Repair] = frozenset()
    fallbacks: frozenset[str] = frozenset()
    """What the agent itself changed in a request that was refused."""
    forwarded_counts: int = 0
    """Requests for a count of tokens that the provider answered."""
    estimated_counts: int = 0
    """Those that the proxy answered."""
    refused_routes: Mapping[str, int] = field(factory=dict)
    """How often the agent asked for each route that the proxy does not serve."""
    turned_away: tuple[str, ...] = ()
    """Each kind of request that the proxy itself refused, in words for `limits.explained`."""
    halted_by: Failure | ProviderFault | None = None
    """Why the proxy stopped the attempt."""
    last_fault: ProviderFault | None = None
    """Why the latest request failed, if it did."""
    finish_reason: str | None = None
    """Of the latest reply."""
    cut_reply: CutReply | None = None
    """Set if that is `length`."""
    longest_abandoned: float = 0.0
    """How long a call had been waiting when the attempt's end cut it off."""
    last_call_abandoned: bool = False
    held_by_forwarder: Held | None = None
