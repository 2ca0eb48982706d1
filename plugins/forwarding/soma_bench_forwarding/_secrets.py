"""The secrets in a proxy's command: the key, which it may not have, and its own."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

from soma_bench import Settings, UsageError
from soma_bench import options as core
from soma_bench.redaction import MARK, Redactor, fingerprint, is_secret, passed_values
from soma_bench.variables import model_keys
from soma_bench_forwarding._command import PORT, UPSTREAM, Command, split_flag

_LARGEST_FILE_SEARCHED = 1 << 20
_NEEDS_NO_KEY = (
    "Take it out. A proxy gets the attempt's token instead, in each request and in OPENAI_API_KEY "
    "and ANTHROPIC_API_KEY."
)


def redactor_of(command: Command) -> Redactor:
    """For the secrets that the user gives this proxy, such as a licence."""
    return Redactor(_secrets_of(command))


def stored_form(command: Command) -> bytes:
    """The command as a line, with a hash in place of each secret so that a change still shows."""
    words = [*(f"{name}={value}" for name, value in command.variables.items()), *command.words]
    for name, secret in sorted(_secrets_of(command), key=lambda pair: -len(pair[1])):
        mark = f"{MARK.decode()}#{fingerprint(name, secret)}"
        words = [re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", mark, word) for word in words]
    return f"{shlex.join(words)}\n".encode(errors="surrogateescape")


def refuse_the_key(
    command: Command, named_files: Iterable[Path], settings: Settings, origin: str
) -> None:
    """With the key, a proxy could put it in its log, or spend past the meter."""
    keys = [(core.API_KEY.name, key) for key in model_keys(settings)]
    keys += [pair for pair in passed_values(core.HEADER, settings).items() if is_secret(*pair)]
    redactor = Redactor(keys)
    if any(redactor.text(text) != text for text in command.texts):
        raise UsageError(
            "the model's key is in the command or its variables.",
            where=origin,
            remedy=_NEEDS_NO_KEY,
        )
    for path in named_files:
        if path.is_file() and path.stat().st_size < _LARGEST_FILE_SEARCHED:
            content = path.read_bytes()
            if redactor.data(content) != content:
                raise UsageError(
                    f"the model's key is in {path}, which the proxy would read.",
                    where=origin,
                    remedy=_NEEDS_NO_KEY,
                )


def _secrets_of(command: Command) -> list[tuple[str, str]]:
    named = [*command.variables.items(), *_arguments(list(command.words))]
    return [
        (name, value)
        for name, value in named
        if is_secret(name, value) and value not in (PORT, UPSTREAM)
    ]


def _arguments(words: list[str]) -> Iterator[tuple[str, str]]:
    """Each value under the name of its flag, also inside a word that is a shell's script."""
    for before, word in zip(["", *words], words, strict=False):
        flag, value = split_flag(word)
        if flag:
            yield _as_variable(flag.removesuffix("=")), value
        elif not word.startswith("-"):
            yield _as_variable(before) if before.startswith("-") else "", word
        if len(inner := word.split()) > 1:
            yield from _arguments([each.strip("'\";") for each in inner])


def _as_variable(name: str) -> str:
    return name.lstrip("-").replace("-", "_").replace("=", "_")
