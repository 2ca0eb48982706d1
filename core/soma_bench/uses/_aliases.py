"""Short names for paths, which one revision of the competition's rules permits."""

from __future__ import annotations

import re
from collections.abc import Iterable

from attrs import frozen

from soma_bench._model.work import Message
from soma_bench.messages import prompt_text

_DEFINITION = re.compile(r"\[\[MACRO (¶\d+)\]\] ?([^\s\[]\S*?) ?\[\[/MACRO \1\]\]")
_NAME = re.compile(r"¶\d+")


@frozen
class Aliases:
    """Those that a miner defined in one call."""

    paths: dict[str, str]
    """By name."""

    @classmethod
    def of(cls, shown: list[Message], returned: list[Message]) -> Aliases:
        """One that stands for anything but a path that the miner was shown is just added text."""
        defined = _DEFINITION.findall(prompt_text(returned))
        text = prompt_text(shown) if defined else ""
        return cls({name: path for name, path in defined if path in text and name not in text})

    @classmethod
    def defined_in(cls, texts: Iterable[str]) -> Aliases:
        """All of them, whatever they stand for."""
        return cls(dict(each for text in texts for each in _DEFINITION.findall(text)))

    def written_out(self, text: str) -> str:
        """The text as it would be without them."""
        if not self.paths:
            return text
        lines = [line for line in text.split("\n") if not self._only_defines(line)]
        named = _DEFINITION.sub(self._as_name, "\n".join(lines))
        return _NAME.sub(lambda name: self.paths.get(name[0], name[0]), named)

    def _only_defines(self, line: str) -> bool:
        found = _DEFINITION.findall(line)
        is_bare = bool(found) and not _DEFINITION.sub("", line).strip()
        return is_bare and all(self.paths.get(name) == path for name, path in found)

    def _as_name(self, definition: re.Match[str]) -> str:
        name, path = definition.groups()
        return name if self.paths.get(name) == path else definition[0]
