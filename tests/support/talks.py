"""Made-up recordings of an agent's moves, in each API and in plain text."""

import json

from soma_bench import Usage
from soma_bench.recording import Call

STYLES = ("chat", "anthropic", "responses", "text")


def numbered(text):
    return "".join(f"{n:6}\t{line}\n" for n, line in enumerate(text.splitlines(), 1))


def talk(moves, style="chat", cut=None, prompt="Fix the shop.", said="Next.", ids="call_"):
    """A call for each `(action, output)`, and a last one. An action is a command or a dict.

    `cut(output, age)` is what the model gets of an output, which at first has the age 0.
    """
    wire = "chat" if style == "text" else style
    field = "input" if wire == "responses" else "messages"
    calls = []
    for done in range(len(moves) + 1):
        asked = [{"role": "user", "content": prompt}]
        sent = list(asked)
        for n, (action, output) in enumerate(moves[:done]):
            shown = cut(output, done - n - 1) if cut else output
            asked += _messages(style, f"{ids}{n}", said, action, output)
            sent += _messages(style, f"{ids}{n}", said, action, shown)
        reply = {"role": "assistant", "content": "Done."}
        if done < len(moves):
            form = "text" if style == "text" else "chat"
            reply = _messages(form, f"{ids}{done}", said, moves[done][0], "")[0]
        call = Call(
            number=done + 1,
            wire=wire,
            path="/",
            started="2026-01-01T00:00:00+00:00",
            status=200,
            request={field: asked},
            sent={field: sent},
            reply=reply,
            usage=Usage(input_tokens=10, output_tokens=1, calls=1),
            miner=cut and ("changed" if sent != asked else "unchanged"),
        )
        calls.append(call)
    return calls


def _messages(style, call_id, said, action, output):
    arguments = {"command": action} if isinstance(action, str) else dict(action)
    name = arguments.pop("tool", "bash")
    function = {"name": name, "arguments": json.dumps(arguments)}
    if style == "text":
        return [
            {"role": "assistant", "content": f"{said}\n```bash\n{action}\n```"},
            {"role": "user", "content": f"<returncode>0</returncode>\n<output>\n{output}</output>"},
        ]
    if style == "responses":
        return [
            {"type": "function_call", "call_id": call_id, **function},
            {"type": "function_call_output", "call_id": call_id, "output": output},
        ]
    if style == "anthropic":
        use = {"type": "tool_use", "id": call_id, "name": name, "input": arguments}
        result = {"type": "tool_result", "tool_use_id": call_id, "content": output}
        return [
            {"role": "assistant", "content": [{"type": "text", "text": said}, use]},
            {"role": "user", "content": [result]},
        ]
    calls = [{"id": call_id, "type": "function", "function": function}]
    return [
        {"role": "assistant", "content": said, "tool_calls": calls},
        {"role": "tool", "tool_call_id": call_id, "content": output},
    ]
