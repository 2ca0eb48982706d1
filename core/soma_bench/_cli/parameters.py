"""Turning a command's options into the function that typer wants."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import typer

from soma_bench._cli.flags import Flag
from soma_bench._errors import UsageError

_KEYWORD = inspect.Parameter.KEYWORD_ONLY


def as_function(
    flags: Mapping[str, Flag], call: Callable[[dict[str, Any]], None]
) -> Callable[..., None]:
    """A function with a parameter for each flag, which calls `call` with those that were given."""

    # An option may be named like a Python keyword, which a parameter may not.
    def function(**given: Any) -> None:
        values = {name: given[f"{name}_"] for name in flags}
        call({name: value for name, value in values.items() if value not in (None, [], ())})

    parameters = [*map(_parameter, flags.values()), _help_all()]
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

    def complete(incomplete: str) -> list[str]:
        return _candidates(flag, incomplete)

    completer = complete if flag.values else None
    # Every flag gives a list, so that `single_values` can tell when one was repeated.
    annotation: Any = list[str] | None
    if option.positional:
        if not option.multiple:
            annotation = str | None
        metavar = (option.metavar or option.name.upper()).removesuffix("...")  # typer adds its own
        default = typer.Argument(absent, metavar=metavar, autocompletion=completer)
    elif option.kind is bool:
        annotation = bool | None
        default = typer.Option(None, "/".join(flag.names))
    else:
        default = typer.Option(absent, *flag.names, autocompletion=completer)
    return inspect.Parameter(option.name + "_", _KEYWORD, default=default, annotation=annotation)


def _candidates(flag: Flag, start: str) -> list[str]:
    """If there are none, the shell completes a path, which it does better than we could."""
    names = [name for name in flag.values if name.startswith(start)]
    if not names or not flag.takes_files:
        return names
    paths = sorted(Path().glob(f"{start}*"))
    visible = [path for path in paths if not path.name.startswith((".", "__"))]
    return names + [f"{path}/" if path.is_dir() else str(path) for path in visible]


def _help_all() -> inspect.Parameter:
    def show(context: typer.Context, is_given: bool) -> bool:
        if is_given and not context.resilient_parsing:
            typer.echo(context.obj(in_full=True))
            raise typer.Exit
        return is_given

    default = typer.Option(False, "--help-all", callback=show, is_eager=True, expose_value=False)
    return inspect.Parameter("help_all", _KEYWORD, default=default, annotation=bool)
