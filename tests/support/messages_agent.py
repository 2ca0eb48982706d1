"""The tiny agent's like on Anthropic's Messages, for the `command` backend."""

import json
import os
import subprocess
import sys
import urllib.request

url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
headers = {"x-api-key": os.environ["ANTHROPIC_API_KEY"]}
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
messages = [{"role": "user", "content": sys.argv[-1]}]
tools = [{"name": "bash", "input_schema": {"type": "object"}}]
while True:
    body = {"model": "any", "max_tokens": 1000, "messages": messages, "tools": tools}
    with opener.open(urllib.request.Request(url, json.dumps(body).encode(), headers)) as response:
        (block,) = json.load(response)["content"]
    if block["type"] != "tool_use":
        break
    output = subprocess.getoutput(block["input"]["command"])
    result = {"type": "tool_result", "tool_use_id": block["id"], "content": output}
    messages += [{"role": "assistant", "content": [block]}, {"role": "user", "content": [result]}]
