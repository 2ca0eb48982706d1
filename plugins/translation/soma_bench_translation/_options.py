"""The translation's options."""

from soma_bench import Option

TRANSLATE = Option[bool | None](
    "translate",
    bool,
    None,
    "Send the agent's Anthropic Messages calls as Chat Completions. Default: on if the agent "
    "knows no other API and the model is not Anthropic's.",
    affects_results=False,  # the run stores what the choice came to
)
CARRY_REASONING = Option[bool](
    "translate_reasoning",
    bool,
    True,
    "Send the model's earlier reasoning back to it. If this is off, the model is asked not to "
    "reason.",
)
SORT_TOOLS = Option[bool](
    "translate_sort_tools",
    bool,
    True,
    "Sort the tools by name, so that a change in their order breaks no cache.",
)
EFFORT = Option[str | None](
    "translate_effort",
    str,
    None,
    "Sent as reasoning.effort on translated calls only, unless --effort is given.",
    choices=("low", "medium", "high"),
)

ALL = (TRANSLATE, CARRY_REASONING, SORT_TOOLS, EFFORT)
