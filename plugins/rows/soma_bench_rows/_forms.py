"""The forms in which datasets store a row's fields, as types for `soma_bench.fields`.

Datasets that went through CSV, pandas or Arrow often hold a list or an object as text.
"""

import ast
from typing import Annotated, Any

from soma_bench.fields import Form
from soma_bench.files import loads


def as_list(value: object) -> object:
    """For `Form(before=...)`: text becomes the list that it spells, or else a list of itself."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    if not text:
        return []
    if not text.startswith("["):
        return [text]
    try:
        return loads(text)
    except ValueError:
        return _python_list(text)


def as_object(value: object) -> object:
    """For `Form(before=...)`: text becomes the JSON object that it spells."""
    if not isinstance(value, str):
        return value
    if not value.strip():
        return {}
    try:
        spelt = loads(value)
    except ValueError:
        raise ValueError("expected an object, found text") from None
    return {} if spelt is None else spelt


def _python_list(text: str) -> object:
    """What `str(a_list)` writes, with single quotes."""
    try:
        return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        raise ValueError("starts like a list, but is not valid JSON") from None


def _stripped(value: object) -> object:
    return value.strip() if isinstance(value, str) else value


def _unless_blank(value: object) -> object:
    return "" if isinstance(value, str) and not value.strip() else value


Word = Annotated[str, Form(before=_stripped)]
"""A name or a path, without the spaces around it."""
Text = Annotated[str, Form(before=_unless_blank)]
"""Text in which spaces matter, such as a patch. It is empty if it holds nothing else."""
TextList = Annotated[list[str], Form(before=as_list)]
"""A list, a list written out as JSON or Python, or one item alone."""
JsonObject = Annotated[dict[str, Any], Form(before=as_object)]
"""An object, or one written out as JSON."""
