"""An MCP server with one tool, whose answer is the variable NOTE."""

import json
import os
import sys

TOOL = {"name": "recall", "description": "Recall the note.", "inputSchema": {"type": "object"}}
ANSWERS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "notes", "version": "1"},
    },
    "tools/list": {"tools": [TOOL]},
    "tools/call": {"content": [{"type": "text", "text": os.environ["NOTE"]}]},
}

for line in sys.stdin:
    request = json.loads(line)
    if "id" not in request:
        continue
    if request["method"] in ANSWERS:
        answer = {"result": ANSWERS[request["method"]]}
    else:
        answer = {"error": {"code": -32601, "message": "No such method."}}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
