"""JSON that comes back as it went in, whatever an agent or a dataset has put in it."""

import json
from typing import Any


class _NonFinite(float):
    """NaN or infinity from someone else's JSON, which must be written back as it came."""


def loads(text: bytes | str) -> Any:
    """Parse JSON quickly, with integers of any size. Raises `ValueError`."""
    import msgspec

    try:
        try:
            return msgspec.json.decode(text)
        except ValueError:
            # Agents write NaN, and those in JavaScript cut strings inside a surrogate pair.
            return json.loads(text, parse_constant=_NonFinite)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def dumps(value: object, *, indent: bool = False) -> bytes:
    """Write anything that `loads` can return, on one line unless `indent`."""
    import msgspec

    try:
        line = msgspec.json.encode(value)
    except (TypeError, UnicodeError):
        separators = None if indent else (",", ":")
        return json.dumps(value, indent=2 if indent else None, separators=separators).encode()
    return msgspec.json.format(line) if indent else line
