"""What Claude Code's first event says of the user's MCP servers."""

import io
import json

from soma_bench_claude_code._events import Events


def test_a_server_whose_settings_were_refused_has_failed():
    listed = [{"name": "up", "status": "connected"}, {"name": "down", "status": "failed"}]
    refused = [{"name": "skipped", "type": "invalid_config"}]
    event = {"type": "system", "subtype": "init", "mcp_servers": listed}
    events = Events(io.BytesIO())
    events(json.dumps(event | {"mcp_server_errors": refused}).encode() + b"\n")
    assert events.failed_servers == ("down", "skipped")
