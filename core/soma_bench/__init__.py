"""SOMA Bench: does this agent, with this context compressor, solve as many tasks for less?

`docs/reference/api.md` lists the names that are promised to stay.
"""

# This file runs before the command line can take charge of Ctrl-C, so it imports nothing, not
# even `typing`. The names are listed in `_public`.
TYPE_CHECKING = False

if TYPE_CHECKING:
    from soma_bench._public import *  # noqa: F403
else:

    def __getattr__(name):
        from importlib import import_module, util

        if (
            not name.startswith("__")
            and name.isidentifier()
            and util.find_spec(f"{__name__}.{name}")
        ):
            return import_module(f"{__name__}.{name}")
        globals()[name] = getattr(import_module(f"{__name__}._public"), name)
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *__getattr__("__all__")})
