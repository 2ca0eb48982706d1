"""The proxy's own limits on requests and replies, and the words that name them to the user.

An agent may say no more of a refusal than its exit code, so the row must.
"""

MAX_REQUEST_BYTES = 64 << 20
MAX_REPLY_BYTES = 256 << 20
MAX_OPEN_CALLS = 64

LARGE_REQUEST = f"a request over the limit of {MAX_REQUEST_BYTES >> 20} MiB"
TOO_MANY_CALLS = f"a call over the limit of {MAX_OPEN_CALLS} open calls for one attempt"
LARGE_REPLY = f"over the limit of {MAX_REPLY_BYTES >> 20} MiB"

_REMEDIES = {
    LARGE_REQUEST: (
        "The limit is fixed, and counts the request uncompressed and before any miner. Have the "
        "agent send less, for example by cutting long tool output or images."
    ),
    TOO_MANY_CALLS: "The limit is fixed. Have the agent make fewer calls at once.",
}


def explained(refused: str) -> str:
    """That the proxy refused this, with the remedy if there is one."""
    return f"SOMA Bench's proxy refused {refused}. {_REMEDIES.get(refused, '')}".strip()
