"""What to tell the user to change. A plugin's flag is found by its role."""

from soma_bench._model.option import Role
from soma_bench._model.work import Context


def for_memory(context: Context) -> str:
    """What to do when a sandbox has run out of memory."""
    offered = context.registry.sandboxes.chosen(context.settings).options
    flags = [option.flag for option in offered if option.role is Role.MEMORY_LIMIT]
    if not flags:
        return "Give the sandbox more memory."
    return f"Raise the sandbox's memory ({' or '.join(flags)})."


def for_missing_repository(context: Context) -> str:
    """What to do when an image has no repository where its task says."""
    flags = [option.flag for option in context.registry.options_with(Role.REPOSITORY_PATH)]
    if not flags:
        return "Check the task's working folder."
    return f"Set {' or '.join(flags)}."


def for_doubt(doubt: str | None, context: Context) -> str:
    """What to do when tests break down for this reason whatever the patch. A crash has none."""
    if doubt == "time":
        return "Raise --grade-timeout."
    if doubt == "memory":
        return for_memory(context)
    if doubt == "network":
        return "Give the tests a network that reaches their hosts, as with --grade-network bridge."
    return ""
