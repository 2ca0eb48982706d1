"""Putting each request of the agent's together with what it became at the meter."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from attrs import evolve

from soma_bench._model.findings import Failure
from soma_bench._model.usage import Usage
from soma_bench._providers.errors import Meaning, ProviderError
from soma_bench._proxy.account import Account
from soma_bench._proxy.forwarding.difference import Difference, changed_parts
from soma_bench._proxy.forwarding.matching import Asked, Ending, Forwarded, Match, Said
from soma_bench._proxy.outcome import ProviderFault
from soma_bench._proxy.recovery import REFUSALS
from soma_bench.recording import Call

_GAVE_UP = ProviderFault(
    error=ProviderError(Meaning.PASSING, "The forwarding proxy gave up on a failing provider.")
)


class Pairing:
    """One attempt's requests at both ends. It is used only from the account's thread.

    The account charges each call at once. Its record waits here until it is known whose it was.
    """

    def __init__(self, account: Account, miner: str) -> None:
        self.difference = Difference(miner)
        self._account = account
        self._asked: list[Asked] = []
        self._forwarded: dict[int, Forwarded] = {}
        """Both hold only those that are not yet recorded."""
        self._paid_for: set[Hashable] = set()
        self._agents_calls = 0
        self._recorded = 0
        account.hand_calls_to(self._note_try)

    # What the inlet sees.

    def admit(self, asked: Asked) -> Failure | None:
        """Open the agent's request, which `end` must close, or say why it may make no more."""
        if failure := self._account.refusal(agents_calls=self._agents_calls):
            self._account.halt(failure)
            self._write(evolve(asked.call, sent=None, error=failure.message))
            return failure
        self._agents_calls += 1
        self._asked.append(asked)
        return None

    def note_failure(self, asked: Asked) -> None:
        """The forwarder has just failed to answer it, for a cause that is not yet known."""
        asked.gave_up_on = [each for each in asked.meanwhile if not each.has_ended]

    def is_relayed(self, asked: Asked) -> bool:
        """Whether that failure began at the meter or the provider, and not in the forwarder."""
        last = _last_meant_for(asked)
        if last is None:
            return False
        if last.has_failed:
            # No control can test a request on another API, and it is all the forwarder's work.
            is_refused = last.fault is not None and last.fault.error.meaning in REFUSALS
            return not (is_refused and last.call.wire != asked.call.wire)
        return last in asked.gave_up_on and len(last.tries) > 1

    def end(self, asked: Asked, ending: Ending) -> None:
        """The agent has its answer or its error."""
        asked.ending = ending
        self._record_what_is_known()

    # What the outlet sees.

    def arrive(self, call: Call, instead_of: Asked | None) -> None:
        """A request has reached the meter. With `instead_of`, the inlet itself sent it."""
        assert call.forwarded is not None
        forwarded = self._forwarded[call.forwarded] = Forwarded(call)
        if instead_of:
            instead_of.sent_directly = forwarded
            return
        open_ones = [each for each in self._asked if not (each.ending or each.sent_directly)]
        for asked in open_ones:
            asked.meanwhile.append(forwarded)
        if len(open_ones) > 1:
            open_ones.sort(key=lambda each: (-each.likeness(forwarded), len(each.its_own)))
        forwarded.meant_for = next(iter(open_ones), None)

    def paired(self, call: Call) -> Call:
        """The call, by now translated, with the agent's own request behind it as a miner's has.

        Cache marks go by that request, and a control sends it.
        """
        forwarded = self._forwarded[call.forwarded or 0]
        forwarded.call = call
        asked = forwarded.meant_for
        if asked is None or asked.call.wire != call.wire or not changed_parts(asked.call, call):
            return call
        return evolve(call, request=asked.call.request, miner="changed")

    def note_fault(self, call: Call, fault: ProviderFault) -> None:
        """The forwarder may get over a fault, so most count only once the agent is told of them."""
        self._forwarded[call.forwarded or 0].fault = fault
        if fault.ends_attempt and not fault.caused_by_miner:
            self._account.note_fault(fault)

    def leave(self, call: Call) -> None:
        """The meter has done with a request."""
        self._forwarded[call.forwarded or 0].has_ended = True
        self._record_what_is_known()

    def _note_try(self, call: Call) -> None:
        self._forwarded[call.forwarded or 0].tries.append(call)

    # The recording.

    def _record_what_is_known(self) -> None:
        for asked in self._asked.copy():
            if asked.ending and not _must_wait(asked, asked.ending):
                self._asked.remove(asked)
                self._record(asked, asked.ending)
        self._record_own_calls(self._forwarded.values())

    def _record(self, asked: Asked, ending: Ending) -> None:
        answer = ending.answer
        self.difference.add_seconds(ending.seconds)
        if ending.forwarders_fault:
            self._record_failure(asked, ending.forwarders_fault)
        elif answer.error:
            self._record_error(asked, ending)
        elif source := _source_of(asked, answer):
            self._record_answer(asked, answer, source)
        else:
            self._record_without_source(asked, answer)

    def _record_failure(self, asked: Asked, error: str) -> None:
        self.difference.note_failed(asked.call, error)
        self._record_own_calls(asked.meanwhile)
        call, direct = evolve(asked.call, miner="failed"), asked.sent_directly
        if direct is None or direct.last_try is None:
            self._write(evolve(call, sent=None, error=error))
            return
        if not direct.has_failed:
            self._account.note_reply(direct.last_try)
        elif direct.fault:
            self._account.note_fault(direct.fault)
        self._agents_calls -= not direct.last_try.usage.calls
        direct.tries = [evolve(each, error=each.error or error) for each in direct.tries]
        self._write_tries(call, direct)

    def _record_error(self, asked: Asked, ending: Ending) -> None:
        last = _last_meant_for(asked)
        if last and not ending.is_outdated:
            if last.fault:
                self._account.note_fault(last.fault)
            elif last in asked.gave_up_on and not last.has_failed:
                self._account.note_fault(_GAVE_UP)
        if last is None or last.last_try is None or last.is_recorded:
            self._agents_calls -= 1
            self._write(ending.answer)
            return
        self._agents_calls -= not last.last_try.usage.calls
        self._record_as_forwarded(asked, last)

    def _record_answer(self, asked: Asked, answer: Call, source: Forwarded) -> None:
        assert source.last_try
        if not source.has_failed:
            self._account.note_reply(source.last_try)
            words = Said.in_reply_to(answer).words
            self._paid_for.add((words, asked.digest))
        # A forwarder that serves a tool of its own continues the request that it first sent.
        earlier = (each for each in asked.its_own if each.has_ended and not each.has_failed)
        first = next(
            (each for each in earlier if not each.is_recorded and source.continues(each)), source
        )
        first.tries = [
            evolve(each, reply=answer.reply) if each is first.last_try else each
            for each in first.tries
        ]
        self._record_as_forwarded(asked, first)

    def _record_without_source(self, asked: Asked, answer: Call) -> None:
        """It began afresh, so an honest cache holds only replies that the meter has given it."""
        self._record_own_calls(asked.meanwhile)
        said = Said.in_reply_to(answer)
        if self._paid_for & {(said.words, asked.digest), (said.words, repr(said.id))}:
            self.difference.note_cached(asked.call)
            answer = evolve(answer, miner="cached")
        else:
            self.difference.note_unmetered()
            answer = evolve(answer, miner="unmetered", usage=Usage.unknown(calls=0))
        self._account.note_reply(answer)
        self._write(answer)

    def _record_as_forwarded(self, asked: Asked, forwarded: Forwarded) -> None:
        self._record_own_calls(asked.meanwhile[: asked.meanwhile.index(forwarded)])
        self._write_tries(self.difference.note_forwarded(asked.call, forwarded.call), forwarded)

    def _record_own_calls(self, among: Iterable[Forwarded]) -> None:
        """Those that have ended, and that no open request of the agent's can lay claim to."""
        for forwarded in list(among):
            is_wanted = any(
                forwarded in asked.meanwhile or forwarded is asked.sent_directly
                for asked in self._asked
            )
            if forwarded.has_ended and not (forwarded.is_recorded or is_wanted):
                self.difference.add_own_call(forwarded.tries)
                self._write_tries(evolve(forwarded.call, by_miner=True), forwarded)

    def _write_tries(self, call: Call, forwarded: Forwarded) -> None:
        """Each try at the meter, with `call` as the request that it stands for."""
        forwarded.is_recorded = True
        del self._forwarded[forwarded.call.forwarded or 0]
        for each in forwarded.tries:
            if (said := Said.in_reply_to(each)).id and each.usage.calls:
                self._paid_for.add((said.words, repr(said.id)))
            self._write(
                evolve(
                    each,
                    wire=call.wire,
                    sent_wire=None if each.wire == call.wire else each.wire,
                    path=call.path,
                    request=call.request,
                    repeated=call.repeated,
                    miner=call.miner,
                    prefix_break=call.prefix_break,
                    by_miner=call.by_miner,
                    relayed=each.relayed and not call.by_miner,
                )
            )

    def _write(self, call: Call) -> None:
        self._recorded += 1
        self._account.write(evolve(call, number=self._recorded))


def _must_wait(asked: Asked, ending: Ending) -> bool:
    """Whether a request that is still open at the meter may have a part in this one's record."""
    if asked.sent_directly or ending.forwarders_fault:
        return asked.sent_directly is not None and not asked.sent_directly.has_ended
    if all(each.has_ended for each in asked.meanwhile):
        return False
    source = None if ending.answer.error else _source_of(asked, ending.answer)
    return source not in asked.its_own


def _source_of(asked: Asked, answer: Call) -> Forwarded | None:
    """The request at the meter whose reply the agent's answer was made from."""
    said = Said.in_reply_to(answer)
    ended = (each for each in asked.meanwhile if each.has_ended and not each.is_recorded)
    matches = {each: match for each in ended if (match := each.match(asked, said)) > Match.NONE}
    if len(matches) < 2:
        return next(iter(matches), None)
    return max(matches, key=lambda each: (matches[each], not each.has_failed, each.likeness(asked)))


def _last_meant_for(asked: Asked) -> Forwarded | None:
    """Failing that, one that failed: a forwarder may send one request for several."""
    candidates = asked.its_own or [each for each in asked.meanwhile if each.has_failed]
    return candidates[-1] if candidates else None
