"""Tool output in the form of each agent, and what a miner makes of it."""

import copy

from soma_bench.messages import prompt_text
from support.miner import anthropic, chat
from support.views import codex, escaped_turn, function_turn, mined, script_turn

CODEX_TURNS = {"codex": function_turn, "codex script": script_turn, "codex json": escaped_turn}
FORMS = ("chat", "anthropic", "plain text", *CODEX_TURNS)


def outputs_after(miner, form, *outputs):
    """The text that the model gets for each output. Codex's JSON still has its escapes."""

    def compress(messages):
        return miner.compress_messages(copy.deepcopy(messages))

    if form in CODEX_TURNS:
        sent = mined(codex(*outputs, turn=CODEX_TURNS[form]), compress)
        return [prompt_text(item["output"]) for item in sent if "output" in item]
    messages = {"chat": chat(*outputs)[2:], "anthropic": anthropic(*outputs)[1:]}
    messages["plain text"] = [
        message
        for text in outputs
        for message in (
            {"role": "assistant", "content": "```bash\nls\n```"},
            {"role": "user", "content": f"<returncode>0</returncode>\n<output>\n{text}\n</output>"},
        )
    ]
    return [prompt_text(each["content"]) for each in compress(messages[form])[1::2]]
