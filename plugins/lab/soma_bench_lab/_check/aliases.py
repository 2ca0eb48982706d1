"""Short names for paths, which one revision of the competition's rules permits."""

from __future__ import annotations

import re
from collections.abc import Iterator

from attrs import frozen

from soma_bench import Message
from soma_bench.messages import prompt_text
from soma_bench_lab._check.findings import Finding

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

    def findings(self) -> Iterator[Finding]:
        """One warning, if there are any."""
        if self.paths:
            cause = (
                "used a path alias, which one revision of the rules permits and a later account "
                "lacks; ask the organisers"
            )
            excerpt = ", ".join(f"{name} for {path}" for name, path in self.paths.items())
            yield Finding(rule="markers", severity="warning", cause=cause, excerpt=excerpt)

    def written_out(self, text: str) -> str:
        """The text as it would be without them, to be judged by the other rules."""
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
