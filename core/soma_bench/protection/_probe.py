"""Finding out, at no cost, that a miner would do nothing with an API's own form."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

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
    sidecar: Sidecar | ForwardingSidecar, wire: Wire, settings: Settings, offers: Offers
) -> bool:
    """Whether the miner would be shown this API's own form, but works on a sample only as Chat.

    It gets sessions of its own, whose logs are thrown away. It is offered the services in
    `offers`, and asking one counts as work, but none is ever called.
    """
    is_chat = APIS[wire].view([], as_chat=settings[options.MINER_VIEW] == "chat").form == "chat"
    if is_chat or isinstance(sidecar, ForwardingSidecar):
        return False
    rule = settings[options.PROTECT]
    if _works_on_sample(sidecar, wire, rule, "native", offers):
        return False
    return _works_on_sample(sidecar, wire, rule, "chat", offers)


def _works_on_sample(sidecar: Sidecar, wire: Wire, rule: str, view: str, offers: Offers) -> bool:
    api, services = APIS[wire], _UnansweredServices(offers)
    with (
        tempfile.TemporaryDirectory(prefix="soma-probe-") as folder,
        sidecar.session(Path(folder)) as session,
    ):
        for history in api.samples():
            request = ModelRequest(
                wire=wire, path=api.path, messages=history, services=services if offers else None
            )
            try:
                if compress(session, request, rule, view) != history:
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
