"""Estimating the tokens of messages."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from attrs import frozen

from soma_bench import Settings, UsageError, files
from soma_bench.messages import blocks, outline
from soma_bench_lab import options
from soma_bench_miner.messages import MEDIA, Message, text_of

_PER_MESSAGE = 4  # the role and delimiters of a chat template
_PER_IMAGE = 1000


@frozen
class Counted:
    digest: bytes
    """Equal for messages that a model reads alike."""
    tokens: int
    blocks: int = 1
    marked: bool = False
    """It has a `cache_control` marker."""


class TokenCounter:
    """Tokenizes each distinct message once."""

    def __init__(self, count: Callable[[str], int], method: str) -> None:
        self.method = method
        self.tokenized = 0
        self._count = count
        self._known: dict[bytes, int] = {}

    @classmethod
    def of(cls, settings: Settings) -> TokenCounter:
        name, origin = settings[options.TOKENIZER], settings.origin(options.TOKENIZER)
        if name == "none":
            return cls(_by_size, "4 bytes a token")
        try:
            return cls(_tokenizer(name), f"the tokenizer {name}")
        except UsageError as error:
            if origin:
                raise UsageError(f"{origin}: {error}") from None
            return cls(_by_size, f"4 bytes a token, since the tokenizer {name} is not at hand")

    def message(self, message: Message) -> Counted:
        parts = blocks(message)
        nested = parts + [inner for part in parts for inner in blocks(part)]
        media = [part for part in nested if part.get("type") in MEDIA]
        unmarked = [{**part, "cache_control": None} for part in media]
        identity = (outline(message), unmarked)
        digest, tokens = self._text(text_of(message), repr(identity))
        return Counted(
            digest,
            tokens + _PER_MESSAGE + _PER_IMAGE * len(media),
            max(len(parts) + len(blocks(message, field="tool_calls")), 1),
            any(each.get("cache_control") for each in (message, *nested)),
        )

    def fixed(self, load: Sequence[Any]) -> Counted:
        """Tool schemas and a top-level system prompt."""
        items = [item for each in load for item in (each if isinstance(each, list) else [each])]
        text = "\n".join(map(_schema_or_text, items))
        marked = any(isinstance(item, dict) and item.get("cache_control") for item in items)
        return Counted(*self._text(text, ""), marked=marked)

    def _text(self, text: str, identity: str) -> tuple[bytes, int]:
        data = text.encode(errors="replace")
        digest = hashlib.sha256(data).digest()[:16]
        if digest not in self._known:
            self._known[digest] = self._count(data.decode())
            self.tokenized += 1
        named = digest + identity.encode(errors="replace")
        return hashlib.sha256(named).digest()[:16], self._known[digest]


class Lane:
    """Counts a list that mostly repeats the last one, without reading the repeats again."""

    def __init__(self, counter: TokenCounter) -> None:
        self._counter = counter
        self._messages: list[Message] = []
        self._load: Sequence[Any] = []
        self._counts = [counter.fixed([])]

    def count(self, load: Sequence[Any], messages: list[Message]) -> list[Counted]:
        """The fixed load, then each message."""
        counts = [self._counts[0] if load == self._load else self._counter.fixed(load)]
        counts += [
            counted if new is old or new == old else self._counter.message(new)
            for new, old, counted in zip(messages, self._messages, self._counts[1:], strict=False)
        ]
        counts += map(self._counter.message, messages[len(self._messages) :])
        self._load, self._messages, self._counts = load, messages, counts
        return counts


def _schema_or_text(item: object) -> str:
    if not isinstance(item, dict) or item.get("type") == "text":
        return text_of(item)
    return json.dumps({k: v for k, v in item.items() if k != "cache_control"}, ensure_ascii=False)


def _by_size(text: str) -> int:
    return (len(text.encode()) + 2) // 4


def _tokenizer(name: str) -> Callable[[str], int]:
    from tokenizers import Tokenizer

    path = Path(name).expanduser()
    if path.is_dir():
        path /= "tokenizer.json"
    elif not path.exists() and path.suffix != ".json":
        path = _download(name)
    try:
        compiled = Tokenizer.from_str(files.read_text(path)).compile()
    except UsageError:
        raise
    except Exception as error:  # noqa: BLE001 (the library raises the bare class)
        raise UsageError(f"{path} is not a tokenizer.json: {error}") from None
    whole = {"add_special_tokens": False, "padding": None, "truncation": None}
    return lambda text: len(compiled.encode(text, **whole).ids)


def _download(name: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(name, "tokenizer.json")
        return Path(cached if isinstance(cached, str) else hf_hub_download(name, "tokenizer.json"))
    except Exception as error:  # noqa: BLE001 (its HTTP client's errors share no base with its own)
        cause = str(error).strip().partition("\n")[0]
        raise UsageError(
            f"could not get {name}/tokenizer.json from the Hugging Face Hub ({cause}). "
            "Give a local tokenizer.json, or none."
        ) from None
