"""Finding out, at no cost, that a miner would do nothing with an API's own form."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from attrs import evolve

from soma_bench import options
from soma_bench._errors import MinerError
from soma_bench._model.forwarding import ForwardingSidecar
from soma_bench._model.miner_services import ServiceAnswer, ServiceCall
from soma_bench._model.protocols import Sidecar
from soma_bench._model.settings import Settings
from soma_bench._model.work import ModelRequest, Wire
from soma_bench._wires import APIS
from soma_bench.protection._showing import compress

CHAT_ONLY = (
    "changes a sample conversation in the Chat form but never in Anthropic's own form, where "
    "tool results are `tool_result` blocks in `user` messages"
)
"""What `needs_chat_view` means, in words that continue "The miner ..."."""


Offers = Mapping[str, Mapping[str, Any]]


def needs_chat_view(
    sidecar: Sidecar | ForwardingSidecar,
    wire: Wire,
    settings: Settings,
    offers: Offers,
    path: str | None = None,
) -> bool:
    """Whether the miner would be shown this API's own form, but works on a sample only as Chat.

    It gets sessions of its own, whose logs are thrown away. It is offered the services in
    `offers`, and asking one counts as work, but none is ever called. `path` is what the miner
    is told of the agent's calls, if that is not the API's own.
    """
    is_chat = APIS[wire].view([], as_chat=settings[options.MINER_VIEW] == "chat").form == "chat"
    if is_chat or isinstance(sidecar, ForwardingSidecar):
        return False
    rule = settings[options.PROTECT]
    sample = [
        ModelRequest(wire=wire, path=path or APIS[wire].path, messages=history)
        for history in APIS[wire].samples()
    ]
    if _works_on(sample, sidecar, rule, "native", offers):
        return False
    return _works_on(sample, sidecar, rule, "chat", offers)


def _works_on(
    sample: list[ModelRequest], sidecar: Sidecar, rule: str, view: str, offers: Offers
) -> bool:
    services = _UnansweredServices(offers)
    with (
        tempfile.TemporaryDirectory(prefix="soma-probe-") as folder,
        sidecar.session(Path(folder)) as session,
    ):
        for each in sample:
            request = evolve(each, services=services if offers else None)
            try:
                if compress(session, request, rule, view) != request.messages:
                    return True
            except MinerError:
                break
    return services.was_asked


class _UnansweredServices:
    def __init__(self, offers: Offers) -> None:
        self.offers = offers
        self.was_asked = False

    def ask(self, calls: Sequence[ServiceCall]) -> list[ServiceAnswer]:
        self.was_asked = True
        raise MinerError("asked for a service while it was only being tried")
