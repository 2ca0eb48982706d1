"""The one way of a history: through its view and protection to a compressor, and back."""

from __future__ import annotations

from attrs import evolve, frozen

from soma_bench._model.protocols import CompressorSession
from soma_bench._model.work import Message, ModelRequest
from soma_bench._wires import APIS
from soma_bench._wires.view import View
from soma_bench.protection._hiding import Protection
from soma_bench.protection._task import find_task, opening, task_text


def compress(
    session: CompressorSession,
    request: ModelRequest,
    rule: str,
    view: str = "native",
    prompt: str | None = None,
) -> list[Message]:
    """The history to send for a whole request. The arguments are those of `Showing.of`."""
    showing = Showing.of(request, rule, view, prompt)
    return showing.restore(session.compress(showing.request))


@frozen
class Showing:
    """One request on its way to a compressor."""

    _whole: ModelRequest
    _view: View
    _path: str
    _task: str
    protection: Protection
    """Of the messages of the view."""

    @classmethod
    def of(
        cls, request: ModelRequest, rule: str, view: str = "native", prompt: str | None = None
    ) -> Showing:
        """`request` has the whole history, in its API's own form.

        `rule` and `view` are values of `--protect` and `--miner-view`. `prompt` is the text that
        the agent was given, if that is known.
        """
        api = APIS[request.wire]
        seen = api.view(request.messages, as_chat=view == "chat")
        # A miner may tell the form of its messages by the path, so the two must agree.
        is_as_sent = view == "native" and seen.form == request.wire
        path = request.path if is_as_sent else APIS[seen.form].path
        place = find_task(seen.messages, prompt)
        of_task = opening(seen.messages, place, whole=api.opens_with_instructions)
        protection = Protection.of(seen.messages, rule, task=of_task, sealed=seen.sealed)
        task = task_text(seen.messages, place) if request.task is None else request.task
        return cls(request, seen, path, task, protection)

    @property
    def request(self) -> ModelRequest:
        """As the compressor is shown it."""
        return evolve(
            self._whole,
            wire=self._view.form,
            provider_wire=self._whole.wire,
            path=self._path,
            messages=self.protection.shown,
            restore=self.restore,
            task=self._task,
        )

    @property
    def is_native(self) -> bool:
        """Whether the compressor is shown the form that the provider gets."""
        return self._view.form == self._whole.wire

    def place_of(self, index: int) -> int:
        """Where a shown message is in the request's own history."""
        return self._view.places[self.protection.places[index]]

    def restore(self, returned: list[Message]) -> list[Message]:
        """The history to send for the compressor's answer. Raises `Unsendable`."""
        if returned == self.protection.shown:
            return list(self._whole.messages)
        hidden = {each.index for each in self.protection.hidden}
        return self._view.restore(self.protection.restore(returned), hidden)
