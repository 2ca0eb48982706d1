"""JSON that comes back as it went in, whatever an agent or a dataset has put in it.

The standard library does the work. Faster parsers round large integers, or refuse NaN and the
half surrogate pairs that agents in JavaScript leave where they cut a string.
"""

import base64
import contextlib
import dataclasses
import datetime
import decimal
import enum
import json
import math
import uuid
from collections.abc import Mapping
from typing import Any

import attrs


class _NonFinite(float):
    """NaN or infinity from someone else's JSON, which must be written back as it came."""


_DECODER = json.JSONDecoder(parse_constant=_NonFinite)
_ON_ONE_LINE = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))
_INDENTED = json.JSONEncoder(ensure_ascii=False, indent=2)
_INDENTED_ASCII = json.JSONEncoder(indent=2)


def loads(text: bytes | str) -> Any:
    """Parse JSON, with integers of any size. Raises `ValueError`."""
    try:
        return _DECODER.decode(text if isinstance(text, str) else decode(text))
    except RecursionError:
        raise ValueError("nested too deeply") from None


def value_at(text: str, position: int) -> tuple[Any, int]:
    """The value that begins at a position, and where it ends. Raises `ValueError`."""
    try:
        return _DECODER.raw_decode(text, position)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def dumps(value: object, *, indent: bool = False) -> bytes:
    """Write JSON as UTF-8, on one line unless `indent`.

    NaN and infinity stay only if `loads` read them. One that was computed becomes `null`, since
    JSON has no such numbers and other programs could not read the file.
    """
    if not indent:
        # Few values hold such a number, and only those need a walk through all that is in them.
        with contextlib.suppress(ValueError):
            return encode(_FINITE.encode(value))
    encoder = _INDENTED if indent else _ON_ONE_LINE
    return encode(encoder.encode(_plain(value)))


def ascii_text(value: object) -> str:
    """The same, indented, as text that any terminal can take."""
    return _INDENTED_ASCII.encode(_plain(value))


def decode(data: bytes) -> str:
    """The text of JSON, decoded as `json.loads` would."""
    encoding = "utf-8" if data.startswith(b'{"') else json.detect_encoding(data)
    return data.decode(encoding, "surrogatepass")


def encode(text: str) -> bytes:
    """The bytes of JSON. UTF-8 cannot hold half a surrogate pair, so that becomes its escape."""
    return text.encode(errors="backslashreplace")


def _plain(value: Any) -> Any:
    """The value in JSON's own types. A result must not be lost over a set or a date in it."""
    if value is None or isinstance(value, (str, int, _NonFinite)):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, (list, tuple)):
        return [_plain(each) for each in value]
    if isinstance(value, dict):
        return {name: _plain(each) for name, each in value.items()}
    return _plain(_converted(value))


def _converted(value: Any) -> object:
    if isinstance(value, set | frozenset):
        return list(value)
    if isinstance(value, Mapping):
        return dict(value)
    if attrs.has(type(value)):
        return {each.name: getattr(value, each.name) for each in attrs.fields(type(value))}
    if dataclasses.is_dataclass(type(value)):
        return dataclasses.asdict(value)
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, decimal.Decimal | uuid.UUID):
        return str(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    raise TypeError(f"JSON cannot hold an object of type {type(value).__name__}")


_FINITE = json.JSONEncoder(
    ensure_ascii=False,
    separators=(",", ":"),
    allow_nan=False,
    check_circular=False,  # a value that holds itself ends in a `RecursionError` either way
    default=_converted,
)
