"""What a miner may ask for while it works on a request, since it has no network of its own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from attrs import field, frozen


@frozen
class ServiceCall:
    """One call of a miner's, unchecked."""

    service: str
    op: str
    request: Mapping[str, Any] = field(repr=False)


@frozen(kw_only=True)
class ServiceAnswer:
    """A reply, or the error that the miner gets in its place."""

    response: Mapping[str, Any] | None = field(default=None, repr=False)
    code: str | None = None
    """The error's name, such as `timeout`. None for a reply."""
    message: str = ""
    status: int | None = None
    """The provider's HTTP status, if it gave one."""


@frozen(kw_only=True)
class ServiceUse:
    """The services that a miner's source shows it to use, by name. The defaults know nothing."""

    needed: frozenset[str] = frozenset()
    """It calls them without asking whether they are on offer."""
    optional: frozenset[str] = frozenset()
    """It asks first."""
    may_call_model: bool = True
    """If not, `--miner-model` cannot affect its arm."""


class MinerServices(Protocol):
    """What is on offer during one request of the agent's."""

    @property
    def offers(self) -> Mapping[str, Mapping[str, Any]]:
        """The limits of each service, by its name."""

    def ask(self, calls: Sequence[ServiceCall]) -> list[ServiceAnswer]:
        """Make one round of calls, and answer each in its place.

        Raises `MinerError` if the miner goes on asking long after every limit has passed.
        """
