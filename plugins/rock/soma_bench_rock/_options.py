"""The options of the ROCK sandbox and backend."""

from pathlib import Path

from soma_bench import Option
from soma_bench.options import DEFAULT_IMAGE

SANDBOX_NAME = "rock"
"""The value of `--sandbox` that chooses ROCK."""

URL = Option[str](
    "rock_url",
    str,
    "http://localhost:8080",
    "The ROCK server.",
    env=("ROCK_BASE_URL",),
    metavar="URL",
    affects_results=False,
)
HEADERS = Option[str | None](
    "rock_headers",
    str,
    None,
    "Headers for the ROCK server, such as its credentials, as a JSON object.",
    env=("ROCK_HEADERS",),
    secret=True,
    affects_results=False,
)
PROXY_ADDRESS = Option[str | None](
    "rock_proxy_address",
    str,
    None,
    "This machine as ROCK's sandboxes reach it. Default: the host in --proxy-listen.",
    metavar="HOST[:PORT]",
    affects_results=False,
)
CPUS = Option[float]("rock_cpus", float, 2.0, "CPUs per ROCK sandbox.", minimum=0.1)
MEMORY = Option[str]("rock_memory", str, "8g", "Memory per ROCK sandbox.", metavar="SIZE")
STARTUP_TIMEOUT = Option[float](
    "rock_startup_timeout",
    float,
    600.0,
    "Seconds for ROCK to pull an image and start a sandbox.",
    env=("ROCK_SANDBOX_STARTUP_TIMEOUT_SECONDS",),
    minimum=1,
    affects_results=False,
)
AGENT_CONFIG = Option[Path | None](
    "rock_agent_config", Path, None, "The agent's ROCK YAML file.", affects_results=False
)

FOR_SANDBOX = (URL, HEADERS, PROXY_ADDRESS, CPUS, MEMORY, DEFAULT_IMAGE, STARTUP_TIMEOUT)
