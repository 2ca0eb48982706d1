"""Finding out, at no cost, that a miner would do nothing with an API's own form."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from soma_bench._errors import MinerError
from soma_bench._model.miner_services import ServiceAnswer, ServiceCall
from soma_bench._model.protocols import Sidecar
from soma_bench._model.work import ModelRequest, Wire
from soma_bench._wires import APIS
from soma_bench.protection._showing import compress

CHAT_ONLY = (
    "changes a sample conversation in the Chat form but never in Anthropic's own form, where "
    "tool results are `tool_result` blocks in `user` messages"
)
"""What `needs_chat_view` means, in words that continue "The miner ..."."""


Offers = Mapping[str, Mapping[str, Any]]


def is_shown_natively(wire: Wire, view: str) -> bool:
    """Whether miners get this API's calls in a form other than Chat's, under `--miner-view`."""
    return APIS[wire].view([], as_chat=view == "chat").form != "chat"


def needs_chat_view(sidecar: Sidecar, wire: Wire, rule: str, offers: Offers) -> bool:
    """Whether the miner works on a sample of this API's calls only when it is shown as Chat.

    It gets sessions of its own, whose logs are thrown away. It is offered the services in
    `offers`, and asking one counts as work, but none is ever called.
    """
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
