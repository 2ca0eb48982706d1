"""What a plugin offers so that an agent can use a model on another API than its own."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Protocol

from attrs import field, frozen

from soma_bench._model.protocols import Backend, Component
from soma_bench._model.settings import Settings
from soma_bench._model.usage import Usage
from soma_bench._model.work import Wire


@frozen
class Translated:
    """A request or a reply in the other API's form."""

    body: Mapping[str, Any] = field(repr=False)
    losses: frozenset[str] = frozenset()
    """Each kind of thing that had no place in that form, such as `image`. The row counts them."""
    warnings: tuple[str, ...] = ()
    """Added to the row's warnings, each once."""


class Translation(Component, Protocol):
    """Turns an agent's calls into another API's, before the miner sees them."""

    def translator(self, backend: Backend, settings: Settings) -> Translator | None:
        """A translator for one attempt, if these settings switch it on for this backend."""


class Translator(Protocol):
    """Converts bodies, and changes none in place. The proxy sends, retries, meters and records."""

    @property
    def agent_wire(self) -> Wire:
        """The API whose calls it takes. Calls on any other go on as they are."""

    @property
    def provider_wire(self) -> Wire:
        """The API in which the miner, the provider and the recording get them."""

    @property
    def ping(self) -> bytes:
        """An event that keeps the agent's stream open while it waits."""

    def request(self, request: Mapping[str, Any]) -> Translated:
        """The provider's form of the agent's request, or a `UsageError` if it can have none."""

    def reply(
        self, reply: Mapping[str, Any], request: Mapping[str, Any], usage: Usage
    ) -> Translated:
        """The agent's form of the provider's whole reply to the agent's `request`.

        `usage` is what the proxy read from the reply, in whichever dialect the provider has.
        """

    def error(self, status: int, message: str) -> Mapping[str, Any]:
        """The body by which the agent's API reports an error with this HTTP status."""

    def stream(self, body: Mapping[str, Any]) -> bytes:
        """A reply or an error of the agent's API as server-sent events."""
