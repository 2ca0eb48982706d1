"""The way that the chosen agent's calls would take."""

from __future__ import annotations

from attrs import frozen

from soma_bench import Arm, Backend, Registry, Settings, SpeaksOneApi, UsageError, options
from soma_bench._model.capabilities import calls_model
from soma_bench._proxy.translating import TranslationStage
from soma_bench._proxy.upstream import Upstream
from soma_bench._run.extra_body import check_extra_body
from soma_bench._run.model_choice import pricing_of
from soma_bench._run.translation_choice import translation_of
from soma_bench._wires import APIS
from soma_bench._wires.api import Api
from soma_bench.prices import Pricing


@frozen(kw_only=True)
class Route:
    """From an agent's API, through any translation, to the endpoint."""

    agent: str | None
    """The backend's name, if it says which API its agent speaks."""
    api: Api
    translation: TranslationStage | None
    upstream: Upstream
    pricing: Pricing | None

    @classmethod
    def of(cls, registry: Registry, settings: Settings, backend: Backend | None) -> Route:
        """Where the agent's API is not known, it is taken to be the endpoint's usual one."""
        upstream = Upstream.of(settings)
        assert upstream
        agent, wire, translation = None, upstream.provider.usual_wire, None
        if backend:
            if not calls_model(backend):
                remedy = f"Give the {options.BACKEND.flag} of an agent, or drop --call."
                raise UsageError(f"The {backend.name} backend calls no model.", remedy=remedy)
            chosen = translation_of(registry, settings, Arm("doctor", backend.name))
            check_extra_body(upstream, backend, settings, chosen)
            if chosen:
                translation = TranslationStage(chosen.name, chosen.translator)
                wire = chosen.translator.agent_wire
            if isinstance(backend, SpeaksOneApi):
                agent, wire = backend.name, backend.wire(settings)
        if translation and translation.translator.agent_wire != wire:
            translation = None
        pricing = pricing_of(settings, upstream)
        return cls(
            agent=agent,
            api=APIS[wire],
            translation=translation,
            upstream=upstream,
            pricing=pricing if pricing.known else None,
        )

    @property
    def providers_api(self) -> Api:
        """The one on which the calls reach the endpoint."""
        return APIS[self.translation.translator.provider_wire] if self.translation else self.api

    def __str__(self) -> str:
        way = self.api.path
        if self.translation:
            way += f", translated to {self.providers_api.path}"
        if self.agent:
            return f"{way}, as for {self.agent}"
        return f"{way} (assumed: choose an agent whose API is known with {options.BACKEND.flag})"
