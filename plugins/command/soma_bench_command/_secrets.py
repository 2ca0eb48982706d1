"""Keeping the user's real key out of a command's arguments and variables."""

from soma_bench import Settings, UsageError, variables
from soma_bench_command._options import ENV

_PROXY_VARIABLES = ("OPENAI_BASE_URL", "OPENAI_API_KEY", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY")


def read_variable(text: str, settings: Settings) -> tuple[str, str]:
    """The name and value of one `--command-env`. A bare name takes the user's own value."""
    name = text.partition("=")[0]
    if name in _PROXY_VARIABLES:
        raise UsageError(f"{ENV.flag} {name}: this is set for the agent, to point at the proxy.")
    name, value = variables.read_variable(text, ENV.flag, settings)
    refuse_key(value, f"{ENV.flag} {name}", settings)
    return name, value


def refuse_key(text: str, origin: str, settings: Settings) -> None:
    """Raise `UsageError` if the text holds a key, even that of an endpoint which is not used."""
    if variables.holds_key(text, settings):
        raise UsageError(
            f"{origin} would hand the agent your real key. "
            "The agent finds a token of its own in OPENAI_API_KEY and ANTHROPIC_API_KEY."
        )
