"""The backend's options. Each gives `soma-bench run` a flag."""

from soma_bench import Option

COMMAND_TIMEOUT = Option[float](
    "mini_command_timeout", float, 60.0, "Seconds that one shell command may take.", minimum=0.1
)
