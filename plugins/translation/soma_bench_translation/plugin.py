"""What this package registers."""

from __future__ import annotations

from collections.abc import Iterable

from soma_bench import Backend, Settings, Translation, Translator, hookimpl
from soma_bench_translation import _options
from soma_bench_translation._choice import is_translated


class MessagesToChat:
    """`--translate`."""

    name = "messages-to-chat"
    summary = "Anthropic Messages to Chat Completions and back, as on the SOMA network."
    options = _options.ALL

    def translator(self, backend: Backend, settings: Settings) -> Translator | None:
        from soma_bench_translation._translator import MessagesTranslator

        return MessagesTranslator(settings) if is_translated(backend, settings) else None


@hookimpl
def soma_bench_translations() -> Iterable[Translation]:
    """Offer the translation."""
    return [MessagesToChat()]
