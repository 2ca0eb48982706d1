"""A proxy's command line, which no shell reads."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence

from attrs import evolve, field, frozen

from soma_bench import UsageError

PORT = "{port}"
UPSTREAM = "{upstream}"

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL | re.ASCII)
_OPERATOR = re.compile(r"&&?|\|\|?|;|\d?>>?(&\d|/\S+)?|<")
_REFERENCE = re.compile(r"\$\{?[A-Z_][A-Z\d_]*\}?(/.*)?")


@frozen
class Command:
    """A program with its arguments, and the variables that are set for it."""

    words: Sequence[str] = field(repr=False)
    variables: Mapping[str, str] = field(repr=False)

    @classmethod
    def parse(cls, text: str, origin: str) -> Command:
        """Split it as a shell would, with `VAR=value` words in front."""
        try:
            words = shlex.split(re.sub(r"\\\r?\n", "", text))
        except ValueError:
            raise UsageError("a quote in the command is not closed.", where=origin) from None
        if words[:1] == ["env"] and len(words) > 1 and not words[1].startswith("-"):
            del words[0]  # so that the real program is the one that is looked at
        variables = {}
        while words and (assignment := _ASSIGNMENT.fullmatch(words[0])):
            variables[assignment[1]] = assignment[2]
            del words[0]
        if not words:
            raise UsageError("the command names no program.", where=origin)
        for word in (*words, *variables.values()):
            if _OPERATOR.fullmatch(word) or _REFERENCE.fullmatch(word):
                raise UsageError(
                    f"no shell reads the command, so {word} would be passed on as it is.",
                    where=origin,
                    remedy='Write it out, or use sh -c "...".',
                )
        return cls(words, variables)

    @property
    def texts(self) -> list[str]:
        """Every word, and every variable's value."""
        return [*self.words, *self.variables.values()]

    def over(self, variables: Mapping[str, str]) -> Command:
        """With these variables too, unless it sets them itself."""
        return evolve(self, variables={**variables, **self.variables})

    def map(self, change: Callable[[str], str]) -> Command:
        """With each of its texts changed."""
        variables = {name: change(value) for name, value in self.variables.items()}
        return Command(list(map(change, self.words)), variables)

    def filled(self, port: int, upstream: str) -> Command:
        """For one attempt. Other braces stay as they are."""
        return self.map(lambda text: text.replace(PORT, str(port)).replace(UPSTREAM, upstream))


def split_flag(word: str) -> tuple[str, str]:
    """`--rules=a.txt` as `--rules=` and `a.txt`. Any other word is all value."""
    flag, equals, value = word.partition("=")
    if equals and re.fullmatch(r"[\w-]+", flag):
        return flag + equals, value
    return "", word


def with_users_home(word: str) -> str:
    """As a shell would have it, and not the proxy's own home."""
    flag, value = split_flag(word)
    if value.startswith("~/"):
        return flag + os.path.expanduser(value)  # noqa: PTH111 (keeps the rest as it is)
    return word
