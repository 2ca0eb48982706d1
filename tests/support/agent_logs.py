"""Reading an agent's own log beside the proxy's recording of the same attempt."""

import json

from soma_bench import Settings
from soma_bench.messages import as_chat, with_messages
from soma_bench_lab._sources.reading import Sources
from support import clean_env


def calls_in(*paths):
    """The requests of each conversation, by its id."""
    sources = Sources(Settings({"from": list(paths)}, clean_env()))
    return {each.id: list(each.requests) for each in sources}


def requests_in(path):
    return [request for requests in calls_in(path).values() for request in requests]


def counts(request):
    recorded = request.recorded
    return recorded.prompt, recorded.cache_read, recorded.cache_write, recorded.output


def assert_usage_is_the_bill(requests, exchanges):
    """Call by call, in any order."""
    bill = [each.usage for each in exchanges]
    billed = [
        (each.prompt_tokens, each.cache_read_tokens, each.cache_creation_tokens, each.output_tokens)
        for each in bill
    ]
    assert sorted(map(counts, requests)) == sorted(billed) != []


def write_log(path, *rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def conversations_in(path):
    """Without their requests."""
    return list(Sources(Settings({"from": path}, clean_env())))


def story(request):
    """The history in a few words: each message's text and the ids of the calls that it makes."""
    chat = as_chat(request.wire, with_messages(request.wire, {}, request.messages))
    words = ([each["content"], *(c["id"] for c in each.get("tool_calls", ()))] for each in chat)
    return [" ".join(filter(None, each)) for each in words]
