"""Finding the agent's list of regions: in its file, else in what it said."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from soma_bench import recording
from soma_bench.files import loads
from soma_bench.messages import as_chat
from soma_bench_explore._regions import Region

_LIST_OF_OBJECTS = re.compile(r'\[\s*\{\s*"')


def from_file(content: bytes) -> list[Any] | None:
    """The file's list. Agents also wrap it in an object or a code fence."""
    value = _parsed(content)
    if isinstance(value, list):
        return value
    return _last_with_regions(_embedded(content.decode(errors="replace")))


def from_trajectory(attempt_folder: Path) -> list[Any] | None:
    """The last message that is wholly a list of regions, else the last such list within one."""
    texts = _texts(attempt_folder)
    whole = _last_with_regions(_parsed(text) for text in texts)
    return whole or _last_with_regions(found for text in texts for found in _embedded(text))


def _texts(attempt_folder: Path) -> Sequence[str]:
    """Replies and tool results, in order. Not the prompt, and not what a miner made of them."""
    texts: dict[str, None] = {}  # a set that keeps its order
    for call in recording.read_calls(attempt_folder):
        if call.by_miner:
            continue
        for message in as_chat(call.wire, call.request):
            if message.get("role") in ("assistant", "tool"):
                texts.setdefault(message.get("content") or "")
        reply = (call.reply or {}).get("content") or ""
        texts.pop(reply, None)  # a reply that is given again counts as the latest
        texts[reply] = None
    return list(texts)


def _parsed(text: bytes | str) -> object:
    try:
        return loads(text)
    except ValueError:
        return None


def _embedded(text: str) -> Iterator[object]:
    """Each list of objects within other text. `loads` cannot start in the middle of a text."""
    decoder = json.JSONDecoder()
    position = 0
    while found := _LIST_OF_OBJECTS.search(text, position):
        try:
            value, position = decoder.raw_decode(text, found.start())
        except json.JSONDecodeError as error:
            position = max(error.pos, found.end())
        except (ValueError, RecursionError):
            return
        else:
            yield value


def _last_with_regions(values: Iterable[object]) -> list[Any] | None:
    lists = [each for each in values if isinstance(each, list) and any(map(Region.of, each))]
    return lists[-1] if lists else None
