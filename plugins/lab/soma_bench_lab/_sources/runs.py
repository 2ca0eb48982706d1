"""Conversations from the recordings that runs leave behind."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import pairwise
from pathlib import Path

from soma_bench import Settings, UsageError, layout, recording
from soma_bench.messages import messages_of, preamble_of, unseen_history
from soma_bench_lab import _options
from soma_bench_lab._sources import recorded_arms
from soma_bench_lab._sources.conversations import (
    Conversation,
    Recorded,
    RecordedArm,
    Request,
)

_ATTEMPT = layout.AttemptFolder(Path())

# A forwarding proxy answered these itself. Without it, they would have been billed.
_ANSWERED = ("cached", "unmetered")
_MINED = (
    "Some conversations were recorded with a miner, which shaped what the agent did and what the "
    "provider counted. A baseline's recording gives surer figures."
)


def conversations_in(
    folder: Path, settings: Settings, *, every_arm: bool = False
) -> Iterator[Conversation] | None:
    """Those of a run, of one attempt, or of the runs below a folder. None if it holds no run."""
    attempts = _attempts_in(folder)
    if not attempts:
        return None
    arms = recorded_arms.arms_of(attempts)
    found = list(dict.fromkeys(arms.values()))
    names = settings[_options.ARM]
    read = found if every_arm and not names else recorded_arms.chosen(found, names)
    if not read:
        raise _no_such_arm(names[0], found, str(folder))
    notes = recorded_arms.left_out_notes(found, read)
    return (
        _conversation(_name_of(each, folder), each, arms[each], notes)
        for each in attempts
        if arms[each] in read
    )


def from_recording(name: str, attempt_folder: Path) -> Conversation:
    """An attempt's calls, as its agent sent them."""
    arm = recorded_arms.arms_of([attempt_folder])[attempt_folder]
    return _conversation(name, attempt_folder, arm)


def refuse_unknown_arms(settings: Settings) -> None:
    """Each `--arm` must be in one of the runs of `--from`, though not in all."""
    if not settings[_options.ARM]:
        return
    arms = recorded_arms.arms_of(_all_attempts(settings)).values()
    for name in settings[_options.ARM]:
        if all(each.name != name for each in arms):
            raise _no_such_arm(name, arms, _options.FROM.flag)


def service_recordings(settings: Settings) -> Iterator[Path]:
    """Where miners' own calls would be recorded, also in the arms that are not replayed."""
    return (layout.AttemptFolder(each).service_calls for each in _all_attempts(settings))


def _no_such_arm(name: str, arms: Collection[RecordedArm], place: str) -> UsageError:
    known = f"Its arms are: {recorded_arms.names_of(arms)}." if arms else "It names no run."
    return UsageError(f"{place} has no recorded arm {name!r}. {known}", where=_options.ARM.flag)


def _all_attempts(settings: Settings) -> Iterator[Path]:
    for path in settings[_options.FROM]:
        is_part_of_folder = path.name == layout.OUTPUT or recording.is_recording(path)
        folder = path.parent if is_part_of_folder else path
        if folder.is_dir():
            yield from _attempts_in(folder)


def _attempts_in(folder: Path) -> list[Path]:
    """Those with a recording, but for any that a run or an attempt has set aside."""
    calls = _ATTEMPT.calls.name
    if (folder / calls).is_file():
        found = [folder / calls]
    else:
        found = sorted(folder.glob(f"{layout.ATTEMPTS}/*/*/{calls}")) or sorted(folder.rglob(calls))
    return [
        each.parent
        for each in found
        if recording.is_recording(each) and not _is_set_aside(each.relative_to(folder))
    ]


def _is_set_aside(path: Path) -> bool:
    return any(name == layout.EARLIER and below.isdecimal() for name, below in pairwise(path.parts))


def _name_of(attempt: Path, folder: Path) -> str:
    if attempt == folder:
        return folder.name
    return attempt.relative_to(folder).as_posix().removeprefix(f"{layout.ATTEMPTS}/")


def _conversation(
    name: str, attempt_folder: Path, arm: RecordedArm, notes: tuple[str, ...] = ()
) -> Conversation:
    is_outside_run = arm.run == attempt_folder.resolve()  # so only its calls can tell
    if arm.has_miner or (is_outside_run and _was_mined(attempt_folder)):
        notes += (_MINED,)
    service_calls = layout.AttemptFolder(attempt_folder).service_calls
    return Conversation(name, _requests(attempt_folder), notes, service_calls, arm=arm)


def _was_mined(attempt_folder: Path) -> bool:
    calls = recording.read_calls(attempt_folder)
    return any(call.miner in ("changed", *_ANSWERED) for call in calls)


def _requests(attempt_folder: Path) -> Iterator[Request]:
    file = layout.AttemptFolder(attempt_folder).prompt
    prompt = file.read_bytes().decode(errors="replace") if file.is_file() else None
    calls = sorted(recording.read_calls(attempt_folder), key=lambda call: call.number)
    runs_model = next(filter(None, map(_sent_model, calls)), None)
    for call in calls:
        if not call.relayed:  # the proxy's own retry, of which agent and miner knew nothing
            continue
        if call.sent is None and call.miner is None:  # refused before a miner would have seen it
            continue
        if cause := unseen_history(call.wire, call.request):
            raise UsageError(cause, where=f"{attempt_folder}, call {call.number}")
        messages = messages_of(call.wire, call.request)
        if all(isinstance(each, dict) for each in messages):
            yield Request(
                wire=call.wire,
                messages=messages,
                body=call.request,
                reply=call.reply,
                recorded=_recorded(call),
                billed=call.usage.calls > 0 or call.miner in _ANSWERED,
                marked_by_proxy=call.marked_by_proxy,
                path=call.path,
                prompt=prompt,
                sent_model=_sent_model(call) or runs_model,
                number=call.number,
            )


def _sent_model(call: recording.Call) -> str | None:
    model = call.sent.get("model") if call.sent else None
    return model if isinstance(model, str) else None


def _recorded(call: recording.Call) -> Recorded | None:
    usage = call.usage
    if call.sent is None or call.sent_wire or not usage.prompt_tokens:
        return None
    if call.forwarded and preamble_of(call.wire, call.sent) != preamble_of(call.wire, call.request):
        return None  # the provider counted a proxy's tools or system prompt, and not the agent's
    return Recorded(
        messages=messages_of(call.wire, call.sent),
        prompt=usage.prompt_tokens,
        output=usage.output_tokens,
        cache_read=usage.cache_read_tokens,
        cache_write=usage.cache_creation_tokens,
        cost=usage.cost,
        was_unpriced=usage.cost is None,
    )
