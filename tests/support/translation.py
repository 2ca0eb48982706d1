"""The translator by itself, and small pieces of Anthropic Messages."""

from soma_bench import Settings
from soma_bench_translation._translator import MessagesTranslator

IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}


def translator(**flags):
    return MessagesTranslator(Settings(flags))


def text(words):
    return {"type": "text", "text": words}


def thinking(words):
    return {"type": "thinking", "thinking": words, "signature": "signed"}


def use(call_id, **arguments):
    return {"type": "tool_use", "id": call_id, "name": "look", "input": arguments}


def result(call_id, content, **more):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content, **more}


def user(*content):
    return {"role": "user", "content": list(content)}


def assistant(*content):
    return {"role": "assistant", "content": list(content)}


def chat_call(call_id, arguments):
    return {"id": call_id, "type": "function", "function": {"name": "look", "arguments": arguments}}


def chat_reply(finish_reason="stop", **message):
    return {"id": "same", "choices": [{"message": message, "finish_reason": finish_reason}]}
