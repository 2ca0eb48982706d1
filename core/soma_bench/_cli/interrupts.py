"""Ctrl-C, which ends the program with code 130 and never with a traceback.

While a command works, it raises `KeyboardInterrupt`, so that the command can put its folder in
order and stop what it has started. Before and after that there is nothing to save, and the
program leaves at once. This module is loaded before any of that holds, so it imports little.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` first spends milliseconds on enums
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    import threading
    from collections.abc import Callable
    from typing import NoReturn

_INTERRUPTED = 130
_working_process: int | None = None
"""The id of the process in which a command is at work. A fork of it has another."""
_was_pressed = False


def take_charge() -> None:
    """Handle Ctrl-C from now on, unless whoever started us has it ignored."""
    if _signal.getsignal(_signal.SIGINT) is _signal.default_int_handler:
        _signal.signal(_signal.SIGINT, _on_ctrl_c)


def interruptible(work: Callable[[], int], farewell: Callable[[], None]) -> int:
    """Return what `work` returns. If Ctrl-C came meanwhile, call `farewell` and exit instead."""
    import threading

    global _working_process
    sys.unraisablehook = _on_swallowed_error
    threading.excepthook = _on_error_in_thread
    try:
        try:
            _working_process = os.getpid()
            code = work()
        finally:
            _working_process = None
            take_charge()  # an event loop that handled Ctrl-C has put Python's own handler back
    except KeyboardInterrupt:
        _leave(farewell)
    except BaseException:
        # Python and libraries wrap an interrupt in other errors, above all during an import.
        if not _was_pressed:
            raise
    if _was_pressed:
        _leave(farewell)
    return code


def was_pressed() -> bool:
    """Whether Ctrl-C has come while the command worked."""
    return _was_pressed


def _on_ctrl_c(*_: object) -> None:
    global _was_pressed
    if _working_process != os.getpid():
        os._exit(_INTERRUPTED)
    _was_pressed = True
    raise KeyboardInterrupt


def _leave(farewell: Callable[[], None]) -> NoReturn:
    try:
        farewell()
        sys.stdout.flush()
    finally:
        os._exit(_INTERRUPTED)  # a thread may be deep in a pull, and would be waited for


def _on_swallowed_error(error: sys.UnraisableHookArgs) -> None:
    """Python drops what a finalizer raises. A Ctrl-C that landed in one is sent again."""
    import _thread
    import time

    def send_again() -> None:
        time.sleep(0.02)  # or it would land in this hook, and be dropped too
        os.kill(os.getpid(), _signal.SIGINT)

    if issubclass(error.exc_type, KeyboardInterrupt):
        _thread.start_new_thread(send_again, ())  # `threading` has locks that we may be holding
    elif not _was_pressed:  # an object that Ctrl-C left half made may fail to finalize
        sys.__unraisablehook__(error)


def _on_error_in_thread(error: threading.ExceptHookArgs) -> None:
    """After Ctrl-C, a thread may find that what it was using has been closed."""
    import threading

    if not _was_pressed:
        threading.__excepthook__(error)
