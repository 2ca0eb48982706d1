"""What translation keeps, of any conversation."""

import copy
import itertools
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from soma_bench import Usage
from soma_bench._proxy.reply import Reply
from soma_bench._wires import APIS
from soma_bench.messages import blocks, outline, unpaired
from support.translation import (
    IMAGE,
    assistant,
    chat_call,
    chat_reply,
    result,
    text,
    thinking,
    translator,
    use,
    user,
)

quick = settings(max_examples=60)
WORDS = st.text('a é"\\\n\u2028\ud83d😀', max_size=4)
ARGUMENTS = st.dictionaries(
    st.sampled_from("pq"), WORDS | st.integers() | st.lists(WORDS), max_size=2
)


@st.composite
def conversations(draw):
    """The messages that each request adds: a reply, which may be empty, and what follows it."""
    ids = (f"call{number}" for number in itertools.count())

    def some(strategy):
        return draw(st.lists(strategy, max_size=2))

    def in_pieces(make, content):
        """Anthropic takes a turn as one message or as several."""
        cut = draw(st.integers(0, len(content)))
        pieces = [each for each in (content[:cut], content[cut:]) if each] or [[text("")]]
        return [make(*piece) for piece in pieces]

    def notes():
        return [{"role": "system", "content": [text(words)]} for words in some(WORDS)]

    said = st.builds(text, WORDS)
    seen = said | st.just(IMAGE)
    steps = [[*in_pieces(user, [text("Task"), *some(seen)]), *notes()]]
    for _ in range(draw(st.integers(0, 4))):
        thoughts = some(st.builds(thinking, WORDS) | st.just({"type": "redacted_thinking"}))
        calls = [use(next(ids), **arguments) for arguments in some(ARGUMENTS)]
        results = [result(call["id"], draw(WORDS | st.lists(seen, max_size=2))) for call in calls]
        reply = in_pieces(assistant, [*thoughts, *some(said), *calls])
        steps.append([*reply, *in_pieces(user, [*results, *some(seen)]), *notes()])
    return steps


def as_sent(history):
    """As Claude Code sends it: with a cache mark on the last block, and lone texts as strings."""
    *earlier, last = copy.deepcopy(history)
    for message in earlier:
        if [block["type"] for block in message["content"]] == ["text"]:
            message["content"] = message["content"][0]["text"]
    last["content"][-1] = last["content"][-1] | {"cache_control": {"type": "ephemeral"}}
    return {"system": [text("Be brief.")], "messages": [*earlier, last]}


def translated(history):
    request = as_sent(history)
    messages = translator().request(request).body["messages"]
    assert request == as_sent(history)
    return messages


def words_in(content):
    if isinstance(content, str):
        return [content]
    return [
        words
        for block in content
        for words in {"text": [block.get("text")], "image": ["[image]"]}.get(block["type"])
        or words_in(block.get("content", []))
    ]


def joined(texts):
    return "\n".join(filter(None, texts))


@quick
@given(conversations())
def test_all_text_is_kept_in_its_order(steps):
    history = list(itertools.chain(*steps))
    chat = translated(history)
    said = [words for message in history for words in words_in(message["content"])]
    assert joined(message["content"] for message in chat) == joined(["Be brief.", *said])
    assert [message["role"] for message in chat].count("system") == 1
    for message in chat:
        assert message["role"] != "assistant" or message["content"] or message["tool_calls"]


@quick
@given(conversations())
def test_tool_calls_keep_their_arguments_their_reasoning_and_their_results(steps):
    history = list(itertools.chain(*steps))
    chat = translated(history)
    calls = [call for message in chat for call in message.get("tool_calls", ())]
    uses = [block for message in history for block in blocks(message, "tool_use")]
    assert [use(call["id"], **json.loads(call["function"]["arguments"])) for call in calls] == uses
    results = [block for message in history for block in blocks(message, "tool_result")]
    assert [(each["tool_call_id"], each["content"]) for each in chat if each["role"] == "tool"] == [
        (block["tool_use_id"], joined(words_in(block["content"]))) for block in results
    ]
    assert list(unpaired(map(outline, chat))) == []
    assert [each.get("reasoning_content", "") for each in chat if "tool_calls" in each] == [
        joined(block["thinking"] for message in step for block in blocks(message, "thinking"))
        for step in steps
        if any(blocks(message, "tool_use") for message in step)
    ]


@quick
@given(conversations())
def test_a_conversation_that_only_grows_still_only_grows(steps):
    requests = [translated(history) for history in itertools.accumulate(steps)]
    for earlier, later in itertools.pairwise(requests):
        assert later[: len(earlier)] == earlier


@quick
@given(st.lists(WORDS, min_size=2, max_size=4))
def test_words_added_with_no_reply_between_only_lengthen_the_last_message(texts):
    history = [user(text(words)) for words in texts]
    (*_, earlier), (*_, later) = translated(history[:-1]), translated(history)
    assert later["content"].startswith(earlier["content"])


@quick
@given(WORDS.filter(bool), WORDS, st.lists(ARGUMENTS, max_size=3))
def test_a_streamed_reply_returns_to_the_model_as_the_model_wrote_it(said, thought, arguments):
    written = {"role": "assistant", "content": said}
    if thought:
        written["reasoning_content"] = thought
    if arguments:
        texts = (json.dumps(each, ensure_ascii=False) for each in arguments)
        written["tool_calls"] = [chat_call(f"c{n}", each) for n, each in enumerate(texts)]
    one, request = translator(), {"messages": [user(text("Task"))]}
    reply = one.reply(chat_reply(**written), request, Usage()).body
    arrived = Reply(APIS["anthropic"])
    arrived.feed(one.ping + one.stream(reply))
    assert arrived.body() == reply | {"content": arrived.body()["content"]}
    history = [*request["messages"], assistant(*arrived.body()["content"])]
    assert one.request({"messages": history}).body["messages"][-1] == written
