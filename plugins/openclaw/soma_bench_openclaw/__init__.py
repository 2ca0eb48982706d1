"""The OpenClaw backend for SOMA Bench."""

from soma_bench_openclaw._options import (
    COMMAND,
    DISABLE_PLUGIN,
    GATEWAY_IMAGE,
    PLUGIN_PATH,
    VERSION,
)
from soma_bench_openclaw._state import STATE_FOLDER

__all__ = ["COMMAND", "DISABLE_PLUGIN", "GATEWAY_IMAGE", "PLUGIN_PATH", "STATE_FOLDER", "VERSION"]
