"""Refusing extra body fields that the provider would ignore, which would make a second baseline."""

from __future__ import annotations

from soma_bench import options
from soma_bench._errors import UsageError
from soma_bench._model.capabilities import SpeaksOneApi
from soma_bench._model.protocols import Backend
from soma_bench._model.settings import Settings
from soma_bench._proxy.upstream import Upstream
from soma_bench._run.translation_choice import ChosenTranslation
from soma_bench._wires import APIS
from soma_bench._wires.extra_fields import other_api_needed


def check_extra_body(
    upstream: Upstream, backend: Backend, settings: Settings, translation: ChosenTranslation | None
) -> None:
    """By the API that the arm's calls reach the provider on, if its backend can tell."""
    if not isinstance(backend, SpeaksOneApi):
        return
    wire = backend.wire(settings)
    if translation and translation.translator.agent_wire == wire:
        wire = translation.translator.provider_wire
    if needed := other_api_needed(upstream.extra_body, APIS[wire]):
        raise UsageError(
            f"{options.EXTRA_BODY.flag} asks for the context editing of {needed.path}, but the "
            f"provider is called at {APIS[wire].path}. Choose an agent and a model on that API."
        )
