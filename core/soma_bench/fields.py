"""Reading the fields of a user's JSON, YAML or TOML into a typed record, with cattrs.

A record is an attrs class. A field that is absent or null takes its default, and is a fault if it
has none. Nothing is coerced: a form that needs converting is named with `Annotated`:

    @frozen
    class Check:
        name: str
        seconds: Annotated[float, Form(positive_number, hint="give a number above 0")] = 300
"""

from __future__ import annotations

import difflib
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, get_args, get_origin, get_type_hints

import attrs

from soma_bench.files import Problems

if TYPE_CHECKING:
    import cattrs

__all__ = [
    "FieldReader",
    "Form",
    "Where",
    "positive_number",
    "read_fields",
    "structure",
    "unknown_fields",
]

T = TypeVar("T")
Where = str | Callable[[str], str]
"""A place such as `file:line`, or a function that finds the place of a field by its dotted name."""

_KIND_NAMES: dict[type, str] = {
    str: "text",
    bool: "true or false",
    int: "a number",
    float: "a number",
    list: "a list",
    dict: "an object",
    type(None): "nothing",
}


@attrs.frozen
class Form:
    """How one field is written, as the second argument of `Annotated`."""

    parse: Callable[[Any], Any] | None = None
    """Converts the value as it is in the file, or raises `ValueError` with what is wrong."""
    before: Callable[[Any], Any] | None = attrs.field(default=None, kw_only=True)
    """Like `parse`, but what it gives is then read as the field's type."""
    hint: str = attrs.field(default="", kw_only=True)
    """Added to the message when the field is missing or wrong."""


def read_fields(data: object, kind: type[T], problems: Problems, where: Where) -> T | None:
    """`data` as a record of that kind; None, with each fault added to `problems`, if it is not."""
    import cattrs

    try:
        return _converter().structure(data, kind)
    except (cattrs.BaseValidationError, ValueError) as error:
        for name, cause in _faults(error, ""):
            _report(problems, where, name, cause)
        return None


class FieldReader:
    """For data whose fields must also be checked against each other, or against files.

    Where `read_fields` gives up, this gives a wrong field its default. So the further checks
    still run, and the user sees every fault at once, but only the first of each field.
    """

    def __init__(self, data: dict[str, Any], problems: Problems, where: Where) -> None:
        self.data = data
        self._problems = problems
        self._where = where
        self._faulty: set[str] = set()

    def read(self, kind: type[T]) -> T:
        """Some of the data's fields, as a record in which every field has a default."""
        import cattrs

        try:
            return _converter().structure(self.data, kind)
        except cattrs.BaseValidationError as error:
            faults = list(_faults(error, ""))
        for name, cause in faults:
            if not self.is_faulty(name):
                _report(self._problems, self._where, name, cause)
        sound = self.data
        for name, _ in faults:
            field = name.partition("[")[0]  # a list with a wrong item goes as a whole
            sound, dropped = _without(sound, field)
            self._faulty.add(dropped)
        return _converter().structure(sound, kind)

    def fault(self, name: str, cause: str) -> None:
        """Report what a further check found, unless the field has been reported already."""
        if not self.is_faulty(name):
            self._faulty.add(name)
            _report(self._problems, self._where, name, cause)

    def is_faulty(self, name: str) -> bool:
        """Whether the field with this dotted name, or one that holds it, has been reported."""
        return any(f"{name}.".startswith((f"{each}.", f"{each}[")) for each in self._faulty)


def structure(data: object, kind: type[T]) -> T:
    """JSON that SOMA Bench itself has stored, as a record. Its faults raise one `ValueError`.

    This does coerce: a plugin may have given 100.0 for a count, and its run must still open.
    """
    import cattrs

    try:
        return cattrs.structure(data, kind)
    except cattrs.BaseValidationError as error:
        faults = [f"{name}: {cause}" for name, cause in _faults(error, kind.__name__.lower())]
        raise ValueError("; ".join(faults)) from None


def unknown_fields(data: Mapping[str, Any], kind: type) -> Iterator[tuple[str, str | None]]:
    """Each key that the record lacks, with the absent field that it may be a misspelling of."""
    known = attrs.fields_dict(kind)
    absent = [name for name in known if name not in data]
    for key in data:
        if key not in known:
            near = difflib.get_close_matches(key.strip().lower(), absent, 1, cutoff=0.75)
            yield key, near[0] if near else None


def positive_number(value: Any) -> float:
    """For `Form`: a number above 0, which may be written as text."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if isinstance(value, bool) or not 0 < number < math.inf:
        raise ValueError("expected a number above 0")
    return number


def _report(problems: Problems, where: Where, name: str, cause: str) -> None:
    place = where if isinstance(where, str) else where(name)
    problems.add(place, f"{name}: {cause}" if name else cause)


def _without(data: dict[str, Any], name: str) -> tuple[dict[str, Any], str]:
    """A copy that lacks a field, and the dotted name of what had to go for that."""
    key, _, rest = name.partition(".")
    if rest and isinstance(data.get(key), dict):
        inner, dropped = _without(data[key], rest)
        return data | {key: inner}, f"{key}.{dropped}"
    return {other: value for other, value in data.items() if other != key}, key


@functools.cache
def _converter() -> cattrs.Converter:
    """A strict one. The usual converter would turn a list into text, and text into a list."""
    import cattrs
    from cattrs import cols, gen

    converter = cattrs.Converter()
    for kind in (str, bool, int):
        converter.register_structure_hook(kind, _exactly)
    converter.register_structure_hook(float, _number)

    def for_list(kind: Any) -> Callable[[Any, Any], Any]:
        structure = cols.list_structure_factory(kind, converter)
        return lambda value, _: structure(_exactly(value, list), kind)

    def for_object(kind: Any) -> Callable[[Any, Any], Any]:
        structure = cols.mapping_structure_factory(kind, converter, structure_to=dict)
        return lambda value, _: structure(_exactly(value, dict), kind)

    def for_record(kind: Any) -> Callable[[Any, Any], Any]:
        attrs.resolve_types(kind, include_extras=True)
        structure = gen.make_dict_structure_fn(kind, converter)

        def without_nulls(value: Any, _: Any) -> Any:
            given = _exactly(value, dict)
            return structure({name: each for name, each in given.items() if each is not None}, kind)

        return without_nulls

    def for_form(annotated: Any) -> Callable[[Any, Any], Any]:
        kind, form = get_args(annotated)

        def convert(value: Any, _: Any) -> Any:
            if form.before:
                value = form.before(value)
            return form.parse(value) if form.parse else converter.structure(value, kind)

        return convert

    converter.register_structure_hook_factory(_is_a(list), for_list)
    converter.register_structure_hook_factory(_is_a(dict), for_object)
    converter.register_structure_hook_factory(attrs.has, for_record)
    converter.register_structure_hook_factory(_is_a(Annotated), for_form)
    return converter


def _is_a(generic: object) -> Callable[[Any], bool]:
    return lambda kind: get_origin(kind) is generic


def _exactly(value: Any, kind: type) -> Any:
    if type(value) is kind:
        return value
    wanted = "a whole number" if kind is int else _KIND_NAMES[kind]
    found = _KIND_NAMES.get(type(value), f"a {type(value).__name__}")  # TOML has dates and times
    raise ValueError(f"expected {wanted}, found {found}")


def _number(value: Any, kind: type) -> Any:
    return value if type(value) is int else _exactly(value, kind)


def _faults(error: BaseException, name: str, hint: str = "") -> Iterator[tuple[str, str]]:
    """Each field's dotted name, with what is wrong in it and the nearest hint."""
    import cattrs

    if isinstance(error, cattrs.ClassValidationError):
        of_fields, of_record = error.group_exceptions()
        for cause, field in of_fields:
            inner = f"{name}.{field.name}" if name else field.name
            yield from _faults(cause, inner, _hint(error.cl, field.name) or hint)
        yield from ((name, str(cause)) for cause in of_record)
    elif isinstance(error, cattrs.IterableValidationError):
        of_items, of_whole = error.group_exceptions()
        for cause, item in of_items:
            yield from _faults(cause, f"{name}[{item.index!r}]", hint)
        yield from ((name, str(cause)) for cause in of_whole)
    else:
        message = "missing" if isinstance(error, KeyError) else str(error)
        yield name, f"{message}; {hint}" if hint else message


def _hint(kind: Any, name: str) -> str:
    declared = get_type_hints(kind, include_extras=True)[name]
    return str(get_args(declared)[1].hint) if get_origin(declared) is Annotated else ""
