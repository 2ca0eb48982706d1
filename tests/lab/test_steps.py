"""Every kind of conversation is read as actions and the output that answers them."""

import pytest

from soma_bench.steps import StepReader, steps_of
from soma_bench_lab._sources.samples import samples

TASK = {"role": "user", "content": "Fix it."}


@pytest.mark.parametrize("name", ["chat", "anthropic", "claude-code", "codex", "text-commands"])
def test_each_output_has_its_action_in_every_api(name):
    *_, request = next(each for each in samples() if each.id == name).requests
    steps = steps_of(request.messages)
    outputs = [output for step in steps for output in step.outputs]
    assert len(outputs) == sum(len(step.actions) for step in steps)
    failing = next(each for each in outputs if "1 failed" in each.text)
    assert failing.action.command == "pytest -v"
    assert not any("1 failed" in step.said for step in steps)


@pytest.mark.parametrize(
    "text",
    [
        "It has\n```python\nx = 1\n```\nSo:\n```bash\nls src\n```",
        "Look.\n```mswea_bash_command\nls src\n```",
        "It has\n```\nx = 1\n```\nSo:\n```\nls src\n```",
        "<execute_bash>\nls src\n</execute_bash>",
        "<function=bash>\n<parameter=command>ls src</parameter>\n</function>",
        '{"commands": [{"keystrokes": "ls src", "duration": 1}]}',
    ],
)
def test_a_user_message_that_answers_a_written_command_is_output(text):
    said = [TASK, {"role": "assistant", "content": text}, {"role": "user", "content": "a.py"}]
    task, reply, answer = steps_of(said)
    assert [action.command for action in reply.actions] == ["ls src"]
    assert (task.role, answer.role) == ("user", "tool")
    assert answer.outputs[0].action == reply.actions[0]


def test_code_that_an_agent_with_tools_shows_its_user_is_no_action():
    view = {"type": "tool_use", "id": "1", "name": "e", "input": {"command": "view", "path": "a"}}
    steps = steps_of(
        [
            TASK,
            {"role": "assistant", "content": [view]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1"}]},
            {"role": "assistant", "content": "Now run\n```bash\nmake\n```"},
            {"role": "user", "content": "Thanks."},
        ]
    )
    assert steps[1].actions[0].command is None
    assert (steps[3].actions, steps[4].said) == ((), "Thanks.")


def test_a_history_that_was_rewritten_is_read_again_from_the_change():
    reader = StepReader()
    first = reader.read([TASK, {"role": "assistant", "content": "One."}])
    second = reader.read([TASK, {"role": "assistant", "content": "Two."}])
    assert second[0] is first[0]
    assert [step.said for step in second] == ["Fix it.", "Two."]


@pytest.mark.parametrize("language", [" restructuredtext", "c++", "python title=a.py"])
def test_a_quoted_block_does_not_hide_the_command_after_it(language):
    text = f"It says:\n```{language}\nquoted\n```\nSo I read it.\n```bash\ncat a.py\n```"
    (step,) = steps_of([{"role": "assistant", "content": text}])
    assert [action.command for action in step.actions] == ["cat a.py"]
