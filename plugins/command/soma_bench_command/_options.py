"""The command backend's options."""

from soma_bench import Option, Role

COMMAND = Option[str | None](
    "command",
    str,
    None,
    "The agent's command line. It is split like a shell's, and nothing is expanded.",
    metavar="'PROGRAM ARGS'",
)
MOUNT = Option[tuple[str, ...]](
    "command_mount",
    str,
    (),
    "A file or folder that the agent may read, by default at its own path. Repeatable.",
    multiple=True,
    metavar="PATH[:TARGET]",
    role=Role.MOUNT,
)
ENV = Option[tuple[str, ...]](
    "command_env",
    str,
    (),
    "Set an environment variable for the agent. Without a VALUE, yours is passed on. Only a "
    "hash is stored. Repeatable.",
    multiple=True,
    metavar="NAME[=VALUE]",
    passes_secrets=True,
)
