"""Running a miner over conversations, and judging each call."""

from __future__ import annotations

import time
from collections import Counter

from attrs import evolve

from soma_bench import Message, ModelRequest, Wire, jev, miner_model
from soma_bench.miner_services import Asked, Rounds, Tally
from soma_bench.protection import Showing, compress
from soma_bench_lab._check import contract, fields, harm, network, scripted_jev, scripted_model
from soma_bench_lab._check.competition import CompetitionRules
from soma_bench_lab._check.findings import Finding, Findings
from soma_bench_lab._check.state import StateProbe
from soma_bench_lab._sources.conversations import Conversation, Request
from soma_bench_miner import CheckedSession, MinerFault

_SCRIPTED = {jev.NAME: scripted_jev.answer_all, miner_model.NAME: scripted_model.answer_all}


class Checker:
    """Collects the findings and the totals of one miner."""

    def __init__(self, timeout: float, protect: str, view: str, *, offers_services: bool) -> None:
        self.findings = Findings()
        self.calls = 0
        self.changed = Counter[Wire]()
        """Calls, for each API of which the miner answered any."""
        self.slowest = 0.0
        self.has_failed = False
        self.has_hung = False
        self.services = Tally()
        self._offers_services = offers_services
        self._timeout = timeout
        self._protect = protect
        self._view = view

    def check(
        self, conversation: Conversation, session: CheckedSession, twin: CheckedSession
    ) -> None:
        """`twin` is the same miner in another process. The first fault ends the conversation."""
        rules = CompetitionRules()
        probe = StateProbe()
        apis_before = len(self.changed)
        for call, request in conversation.numbered():
            self.calls += 1
            try:
                sent, found = self._judge(request, session, twin, rules)
            except MinerFault as fault:
                finding = contract.of_fault(fault)
                self.findings.add(evolve(finding, conversation=conversation.id, call=call))
                self.has_failed = True
                if fault.rule == "time":
                    self.has_hung = True
                return
            for finding in found:
                self.findings.add(evolve(finding, conversation=conversation.id, call=call))
            probe.note(call, request, sent)
        if any(map(self.findings.has, ("determinism", "state"))):
            return
        at_length = len(self.changed) > apis_before  # once for each API is enough
        if not at_length and not probe.saw_a_change:
            return
        if of_state := probe.finding(twin, self._sent_by, at_length=at_length):
            self.findings.add(evolve(of_state, conversation=conversation.id))

    def _sent_by(self, twin: CheckedSession, request: Request) -> list[Message]:
        asked = self._for_miner(request, [])
        return compress(twin, asked, self._protect, self._view, request.prompt)

    def _judge(
        self,
        request: Request,
        session: CheckedSession,
        twin: CheckedSession,
        rules: CompetitionRules,
    ) -> tuple[list[Message], list[Finding]]:
        """What the miner sent, and what is wrong with it."""
        asked: list[Asked] = []
        manner = (self._protect, self._view, request.prompt)
        showing = Showing.of(self._for_miner(request, asked), *manner)
        started = time.perf_counter()
        exchange = session.exchange(showing.request)
        seconds = time.perf_counter() - started
        sent_by_twin = self._sent_by(twin, request)

        for each in asked:
            self.services.add(each)
        self.slowest = max(self.slowest, seconds)
        found = [
            *contract.slowness(seconds, self._timeout),
            *contract.determinism(request.messages, exchange.sent, sent_by_twin),
            *contract.growth(request.messages, exchange.sent),
            *contract.prefix(exchange),
            *contract.service_errors(asked),
            *network.model_calls(asked),
        ]
        if showing.is_native:  # the SOMA network has no other view
            found += network.placement(request.wire, showing.protection, exchange.sent)
        among_shown: list[Finding] = []
        is_changed = exchange.sent != request.messages
        self.changed[request.wire] += is_changed
        if is_changed:
            among_shown += contract.lost_cache_marks(exchange.shown, exchange.returned)
            for rule in (fields.lost_fields, harm.arguments, harm.errors):
                found += rule(request.messages, exchange.sent)
        # Also if nothing changed in the end: a run drops an added system message in silence.
        among_shown += rules.breaches(exchange.shown, exchange.returned)
        return exchange.sent, found + [_placed_in_request(each, showing) for each in among_shown]

    def _for_miner(self, request: Request, asked: list[Asked]) -> ModelRequest:
        """With scripted services, whose calls are added to `asked`."""
        if not self._offers_services:
            return request.for_miner
        return evolve(request.for_miner, services=Rounds(_SCRIPTED, asked.append))


def _placed_in_request(finding: Finding, showing: Showing) -> Finding:
    """The user counts the protected messages too, which the miner was not shown."""
    if finding.message is None:
        return finding
    return evolve(finding, message=showing.place_of(finding.message))
