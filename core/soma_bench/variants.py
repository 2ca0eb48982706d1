"""How a miner's variants and later versions are spelt: `trim[KEEP=10]` and `trim@1a2b3c4d`."""

from __future__ import annotations

import re
from collections.abc import Mapping

from soma_bench._errors import UsageError

__all__ = [
    "name_without_version",
    "read_constants",
    "split_values",
    "split_variant",
    "variant_name",
    "version_name",
]

_VARIANT = re.compile(r"(.+?)(\[\w+=.*\])", re.DOTALL)
# A quote inside a word is an apostrophe, unless the word is a prefix such as the r of r"\d".
_TOKEN = re.compile(r"""(?<!\w)[a-zA-Z]?(["'])(?:\\.|(?!\1)[^\\])*\1|\\[^,]|.""", re.DOTALL)
_HASH_LENGTH = 8


def version_name(miner: str, sha256: str) -> str:
    """The name of an edited miner's arm."""
    return f"{miner}@{sha256[:_HASH_LENGTH]}"


def name_without_version(arm: str) -> str:
    """The name that the user gave the arm's miner."""
    return re.sub(rf"@[0-9a-f]{{{_HASH_LENGTH}}}\Z", "", arm)


def variant_name(miner: str, constants: Mapping[str, str]) -> str:
    """The name of the miner with these values."""
    return f"{miner}[{','.join(f'{name}={value}' for name, value in constants.items())}]"


def split_variant(text: str) -> tuple[str, str]:
    """The miner, and the brackets behind it. Those are empty if the text names no variant."""
    found = _VARIANT.fullmatch(text)
    return (found[1], found[2]) if found else (text, "")


def read_constants(brackets: str) -> dict[str, str]:
    """The values in the brackets of a variant's name."""
    constants: dict[str, str] = {}
    for assignment in split_values(brackets[1:-1]):
        name, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals or name in constants:
            raise UsageError(
                f"{brackets} must give each constant one value, as in [KEEP=10,HEAD=5].",
                remedy="--set KEEP=5,10 gives several variants.",
            )
        constants[name] = value
    return constants


def split_values(text: str) -> list[str]:
    """Cut at each comma that is outside quotes and brackets."""
    values, depth = [""], 0
    for found in _TOKEN.finditer(text):
        token = found[0]
        if token == "," and not depth:
            values.append("")
            continue
        values[-1] += token
        if token in ("(", "[", "{"):
            depth += 1
        elif token in (")", "]", "}"):
            depth = max(0, depth - 1)
    if depth:
        raise UsageError(
            f"{values[-1]} opens a bracket and does not close it.",
            remedy="If it is text, put it in quotes that the shell keeps, as in 'NAME=\"[a\"'.",
        )
    return [value.strip() for value in values]
