"""The options of forwarding proxies."""

from soma_bench import Option, Role

COMPRESSOR = "forwarding"

PROXY = Option[tuple[str, ...]](
    "miner_proxy",
    str,
    (),
    "Test a compressor that is a forwarding proxy, under the name NAME. In COMMAND, {port} is "
    "where it must listen and {upstream} the root URL that it must forward to. Repeatable.",
    multiple=True,
    metavar="NAME=COMMAND",
    affects_results=False,  # each command is the source of its own arm, and of no other
    role=Role.COMPRESSION,
)
START_TIMEOUT = Option[float](
    "miner_proxy_start_timeout",
    float,
    120.0,
    "Seconds that a proxy may take until it listens.",
    minimum=0.1,
    affects_results=False,
    role=Role.COMPRESSION,
)
