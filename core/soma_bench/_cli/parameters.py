"""Turning a command's options into the function that typer wants."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import typer

from soma_bench import options
from soma_bench._model.errors import UsageError
from soma_bench._model.protocols import Command
from soma_bench._model.registry import Registry
from soma_bench._model.settings import Option

_METAVARS = {int: "N", float: "NUMBER", Path: "PATH", str: "TEXT"}
_CORE_PANELS = {
    "Tasks": options.FOR_TASKS,
    "Arms": options.FOR_ARMS,
    "Model": options.FOR_MODEL,
    "Budgets": options.FOR_BUDGETS,
    "Grading": (options.GRADE, *options.FOR_GRADING),
    "Running": (*options.FOR_RUNNING, options.REDO),
}


def options_of(registry: Registry, command: Command) -> dict[str, tuple[Option[Any], str | None]]:
    """Each option that has a flag, by name, with its heading in `--help`."""
    panels = {option: panel for panel, group in _CORE_PANELS.items() for option in group}
    found = {option.name: (option, panels.get(option)) for option in command.options}
    for catalog in registry.catalogs.values():
        for component in catalog if catalog.kind in command.uses else ():
            for option in component.options:
                panel = f"{catalog.kind.capitalize()} {component.name}"
                found.setdefault(option.name, (option, panel))
    return {name: entry for name, entry in found.items() if not entry[0].secret}


def as_function(
    declared: dict[str, tuple[Option[Any], str | None]], call: Callable[[dict[str, Any]], None]
) -> Callable[..., None]:
    # An option may be named like a Python keyword, which a parameter may not.
    def function(**given: Any) -> None:
        values = {name.removesuffix("_"): value for name, value in given.items()}
        call({name: value for name, value in values.items() if value not in (None, [], ())})

    parameters = [_parameter(option, panel) for option, panel in declared.values()]
    function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    function.__annotations__ = {each.name: each.annotation for each in parameters}
    return function


def single_values(
    declared: dict[str, tuple[Option[Any], str | None]], values: dict[str, Any]
) -> dict[str, Any]:
    """The values of flags that take one. To drop an earlier one would run something unasked."""
    single = {}
    for name, value in values.items():
        option = declared[name][0]
        if option.multiple or not isinstance(value, list | tuple):
            continue
        if len(set(value)) > 1:
            raise UsageError(
                f"{option.flag} is given {len(value)} times, but takes one value. Keep one. To "
                "compare several, make a run for each and name them all to `soma-bench report`."
            )
        single[name] = value[0]
    return values | single


def _parameter(option: Option[Any], panel: str | None) -> inspect.Parameter:
    # Values stay text and default to None: `Settings` parses them, and knows the variables.
    absent = ... if option.required and not option.env else None
    shared: dict[str, Any] = {"help": _help(option), "show_default": False}
    # Every flag gives a list, so that `single_values` can tell when one was repeated.
    is_one_argument = option.positional and not option.multiple
    annotation: Any = str | None if is_one_argument else list[str] | None
    if option.positional:
        default = typer.Argument(absent, metavar=option.metavar or option.name.upper(), **shared)
    elif option.kind is bool:
        negatable = option.default or option.env
        flag = f"{option.flag}/--no-{option.flag[2:]}" if negatable else option.flag
        annotation, default = bool | None, typer.Option(None, flag, rich_help_panel=panel, **shared)
    else:
        metavar = option.metavar or ("CHOICE" if option.choices else _METAVARS[option.kind])
        default = typer.Option(
            absent, option.flag, metavar=metavar, rich_help_panel=panel, **shared
        )
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(option.name + "_", kind, default=default, annotation=annotation)


def _help(option: Option[Any]) -> str:
    notes = [option.help]
    if option.choices:
        notes.append(f"One of: {', '.join(option.choices)}.")
    if option.kind is not bool and option.default not in (None, (), ""):
        shown = (
            f"{option.default:g}"
            if option.kind is float and not option.multiple
            else option.default
        )
        notes.append(f"Default: {shown}.")
    if option.env:
        notes.append(f"Variable: {option.env[0]}.")
    return " ".join(notes).replace("[", r"\[")
