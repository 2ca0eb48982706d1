"""A compressor that is a server, and forwards the agent's calls to the meter itself.

agent -> our inlet -> the forwarder -> our meter -> the provider
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from attrs import field, frozen

from soma_bench._model.stop import Stop


@frozen(kw_only=True)
class MeterAccess:
    """Where a forwarder sends its calls, for one attempt."""

    port: int
    """On this host's loopback."""
    token: str = field(repr=False)
    """The attempt's, which stands in for the key."""


@runtime_checkable
class ForwardingSidecar(Protocol):
    """What a compressor opens in place of a `Sidecar`, if its miners are servers."""

    def forwarder(
        self, folder: Path, meter: MeterAccess, stop: Stop
    ) -> AbstractContextManager[Forwarder]:
        """Start one afresh, with its log in `folder`, and wait until it listens or `stop` is set.

        Raises `MinerError` if it never does. Leaving the block ends all of its processes.
        """


class Forwarder(Protocol):
    """A server that is ready for one attempt. It may also have these four.

    `warnings` join the row's. `last_lines` are those of its log so far, as one text, which a row
    shows beside an error of its making. `timeout` is the seconds that it may take over one call,
    beside the time that it waits for the meter; without it, `--call-timeout` applies.
    `timeout_flag` is the flag that sets `timeout`, which a row names when the time runs out.
    """

    @property
    def port(self) -> int:
        """Where it is reached on this host's loopback."""

    @property
    def metadata(self) -> Mapping[str, Any]:
        """As `CompressorSession.metadata`."""

    def crash(self) -> str | None:
        """How it ended, with the last lines of its log. None while it runs."""
