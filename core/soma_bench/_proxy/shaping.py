"""The stage that makes a request fit for the endpoint. It treats every arm alike."""

from __future__ import annotations

from attrs import field, frozen

from soma_bench._providers import hosts, requests
from soma_bench._providers.requests import Repair
from soma_bench._proxy.upstream import Upstream
from soma_bench._wires.api import Api, Body, Json
from soma_bench._wires.cache_marks import has_marks
from soma_bench._wires.extra_fields import with_extra_fields


@frozen(kw_only=True)
class OutgoingRequest:
    """A request after the miner, with all else that decides what is sent."""

    api: Api
    upstream: Upstream
    body: Body = field(repr=False)
    agents_body: Body = field(repr=False)
    host: str | None

    def shaped(self, repairs: frozenset[Repair]) -> Json:
        """The body to send with these repairs."""
        api, upstream = self.api, self.upstream
        body = _without(self.body, hosts.OTHER_MODEL_FIELDS) | {"model": upstream.model}
        body = api.with_usage_asked(body)
        # By the agent's request: if a miner drops the agent's marks, its arm must pay for that.
        wants_marks = upstream.adds_cache_marks and Repair.NO_CACHE_MARKS not in repairs
        if wants_marks and not has_marks(self.agents_body):
            body = requests.with_cache_marks(api, body, upstream.provider, upstream.model)
        body = requests.repaired(api, body, repairs)
        # What the user asked for comes last, so that no repair takes it back.
        if self.host and (upstream.chosen_host or Repair.NO_HOST not in repairs):
            body = requests.with_host(body, self.host)
        if upstream.effort:
            body = requests.with_effort(api, body, upstream.effort, nested=upstream.nests_effort)
        if any(name in upstream.extra_body for name in api.output_cap_fields):
            # The agent's cap may have another name, and would then stay beside the user's.
            body = _without(body, api.output_cap_fields)
        return with_extra_fields(body, upstream.extra_body)

    def is_changed_by(self, repair: Repair, repairs: frozenset[Repair]) -> bool:
        """Whether one more repair would alter the body."""
        return self.shaped(repairs | {repair}) != self.shaped(repairs)

    def repairs_in_effect(self, repairs: frozenset[Repair]) -> set[Repair]:
        """Those of the repairs that alter this body."""
        return {repair for repair in repairs if self.is_changed_by(repair, repairs - {repair})}


def _without(body: Body, names: tuple[str, ...]) -> Json:
    return {name: value for name, value in body.items() if name not in names}
