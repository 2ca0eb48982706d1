"""Estimating the tokens of messages."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from attrs import frozen

from soma_bench import Message, Settings, UsageError, files
from soma_bench.messages import blocks, media, outline, prompt_text
from soma_bench_lab import _options

_PER_MESSAGE = 4  # the role and delimiters of a chat template
_PER_IMAGE = 1000
_ENCRYPTION_OVERHEAD = 650  # bytes, as Codex reckons
_MOST_RECENT = 1000


@frozen
class Counted:
    """What the cache model needs of one message."""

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
        self._count = count
        self._known: dict[bytes, int] = {}
        self._tokenized: set[bytes] = set()
        self._recent: dict[int, tuple[Message, Counted]] = {}
        """By the `id` of each message, which stays its own while the entry holds on to it."""

    @classmethod
    def of(cls, settings: Settings) -> TokenCounter:
        """With the tokenizer that the user names. Only the default may be missing."""
        name = settings[_options.TOKENIZER]
        if name == "none":
            return cls(_by_size, "4 bytes a token")
        try:
            return cls(_tokenizer(name), f"the tokenizer {name}")
        except UsageError as error:
            if origin := settings.origin(_options.TOKENIZER):
                raise UsageError(str(error), where=origin) from None
            return cls(_by_size, f"4 bytes a token, since the tokenizer {name} is not available")

    def take_tokenized(self) -> set[bytes]:
        """The digests of the texts that were tokenized since this was last asked."""
        taken, self._tokenized = self._tokenized, set()
        return taken

    def message(self, message: Message) -> Counted:
        """Count one message. All miners pass on the same objects, which are read only once."""
        known = self._recent.get(id(message))
        if known is None:
            if len(self._recent) >= _MOST_RECENT:
                self._recent.clear()
            known = self._recent[id(message)] = (message, self._read(message))
        return known[1]

    def _read(self, message: Message) -> Counted:
        attached = media(message)
        unmarked = [{**part, "cache_control": None} for part in attached]
        # A Responses request may have its tool schemas in an item of the history.
        texts = [prompt_text(message), *map(_schema_or_text, blocks(message, field="tools"))]
        encrypted = str(message.get("encrypted_content") or "")
        identity = repr((outline(message), unmarked)) + encrypted
        digest, tokens = self._text("\n".join(texts), identity)
        parts = blocks(message)
        inner = [block for part in parts for block in blocks(part)]
        return Counted(
            digest,
            tokens + _PER_MESSAGE + _PER_IMAGE * len(attached) + _encrypted_tokens(encrypted),
            blocks=max(len(parts) + len(blocks(message, field="tool_calls")), 1),
            marked=any(each.get("cache_control") for each in (message, *parts, *inner)),
        )

    def preamble(self, fields: Sequence[Any]) -> Counted:
        """Count tool schemas and a top-level system prompt, as if they were one message."""
        items = []
        for each in fields:
            items += each if isinstance(each, list) else [each]
        digest, tokens = self._text("\n".join(map(_schema_or_text, items)), "")
        marked = any(isinstance(item, dict) and item.get("cache_control") for item in items)
        return Counted(digest, tokens, marked=marked)

    def _text(self, text: str, identity: str) -> tuple[bytes, int]:
        """A digest of the text with whatever else tells its message apart, and its tokens."""
        data = text.encode(errors="replace")  # a tokenizer refuses half a surrogate pair
        digest = hashlib.sha256(data).digest()[:16]
        if digest not in self._known:
            self._known[digest] = self._count(data.decode())
            self._tokenized.add(digest)
        named = digest + identity.encode(errors="replace")
        return hashlib.sha256(named).digest()[:16], self._known[digest]


class PromptCounter:
    """Counts prompts that mostly repeat the last one, without reading the repeats again."""

    def __init__(self, counter: TokenCounter) -> None:
        self._counter = counter
        self._preamble: Sequence[Any] = []
        self._counted_preamble = counter.preamble([])
        self._messages: list[Message] = []
        self._counts: list[Counted] = []

    def count(self, preamble: Sequence[Any], messages: list[Message]) -> list[Counted]:
        """The preamble, then each message."""
        if preamble != self._preamble:
            self._preamble = preamble
            self._counted_preamble = self._counter.preamble(preamble)
        counts = self._counts[: len(messages)]
        for index, (new, old) in enumerate(zip(messages, self._messages, strict=False)):
            if new is not old and new != old:
                counts[index] = self._counter.message(new)
        counts += map(self._counter.message, messages[len(counts) :])
        self._messages = messages
        self._counts = counts
        return [self._counted_preamble, *counts]


def _schema_or_text(item: object) -> str:
    if not isinstance(item, dict) or item.get("type") == "text":
        return prompt_text(item)
    # With the standard library's spacing, as chat templates write a schema.
    return json.dumps({k: v for k, v in item.items() if k != "cache_control"}, ensure_ascii=False)


def _encrypted_tokens(base64: str) -> int:
    """Reasoning is billed again with each prompt, though only its size can be seen."""
    return max(len(base64) * 3 // 4 - _ENCRYPTION_OVERHEAD, 0) // 4


def _by_size(text: str) -> int:
    return (len(text.encode()) + 2) // 4


def _tokenizer(name: str) -> Callable[[str], int]:
    from tokenizers import Tokenizer

    path = files.user_path(name)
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
    # A tokenizer.json may ask for padding or truncation, which would falsify the count.
    whole = {"add_special_tokens": False, "padding": None, "truncation": None}
    return lambda text: len(compiled.encode(text, **whole).ids)


def _download(name: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(name, "tokenizer.json")
        if isinstance(cached, str):  # a download would ask the Hub even then
            return Path(cached)
        return Path(hf_hub_download(name, "tokenizer.json"))
    except Exception as error:  # noqa: BLE001 (its HTTP client's errors share no base with its own)
        cause = str(error).strip().partition("\n")[0]
        raise UsageError(
            f"could not get {name}/tokenizer.json from the Hugging Face Hub ({cause}). "
            "Give a local tokenizer.json, or none."
        ) from None
