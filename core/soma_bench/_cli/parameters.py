"""Turning a command's options into the function that typer wants."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import typer

from soma_bench._cli.flags import Flag
from soma_bench._errors import UsageError
from soma_bench._model.option import Option

_METAVARS = {int: "N", float: "NUMBER", Path: "PATH", str: "TEXT"}


def as_function(
    flags: Mapping[str, Flag], call: Callable[[dict[str, Any]], None]
) -> Callable[..., None]:
    """A function with a parameter for each flag, which calls `call` with those that were given."""

    # An option may be named like a Python keyword, which a parameter may not.
    def function(**given: Any) -> None:
        values = {name.removesuffix("_"): value for name, value in given.items()}
        call({name: value for name, value in values.items() if value not in (None, [], ())})

    parameters = [_parameter(flag) for flag in flags.values()]
    function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    function.__annotations__ = {each.name: each.annotation for each in parameters}
    return function


def single_values(flags: Mapping[str, Flag], values: dict[str, Any]) -> dict[str, Any]:
    """The values of flags that take one. To drop an earlier one would run something unasked."""
    single = {}
    for name, value in values.items():
        option = flags[name].option
        if option.multiple or not isinstance(value, list | tuple):
            continue
        if len(set(value)) > 1:
            raise UsageError(
                f"{option.flag} is given {len(value)} times, but takes one value. Keep one. To "
                "compare several, make a run for each."
            )
        single[name] = value[0]
    return values | single


def _parameter(flag: Flag) -> inspect.Parameter:
    # Values stay text and default to None: `Settings` parses them, and knows the variables.
    option = flag.option
    absent = ... if option.required and not option.env else None  # typer requires a flag with ...
    shown: dict[str, Any] = {"help": _help(flag), "show_default": False}
    # Every flag gives a list, so that `single_values` can tell when one was repeated.
    annotation: Any = list[str] | None
    if option.positional:
        if not option.multiple:
            annotation = str | None
        default = typer.Argument(absent, metavar=option.metavar or option.name.upper(), **shown)
    elif option.kind is bool:
        annotation = bool | None
        default = typer.Option(None, _switch(flag), rich_help_panel=flag.heading, **shown)
    else:
        metavar, names = _metavar(option), filter(None, [option.flag, option.short])
        default = typer.Option(
            absent, *names, metavar=metavar, rich_help_panel=flag.heading, **shown
        )
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(option.name + "_", kind, default=default, annotation=annotation)


def _switch(flag: Flag) -> str:
    """It has a `--no-` form unless leaving it out says just that."""
    option = flag.option
    if option.default is not False or option.env or flag.is_in_a_preset:
        return f"{option.flag}/--no-{option.flag.removeprefix('--')}"
    return option.flag


def _metavar(option: Option[Any]) -> str:
    if option.metavar:
        return option.metavar
    return "CHOICE" if option.choices else _METAVARS[option.kind]


def _help(flag: Flag) -> str:
    option, notes = flag.option, [flag.option.help]
    if option.choices:
        notes.append(f"One of: {', '.join(option.choices)}.")
    if isinstance(flag.default, float):
        notes.append(f"Default: {flag.default:g}.")
    elif option.kind is not bool and flag.default not in (None, (), ""):
        notes.append(f"Default: {flag.default}.")
    if option.env:
        notes.append(f"Variable: {option.env[0]}.")
    return " ".join(notes).replace("[", r"\[")  # rich would take a bracket for markup
