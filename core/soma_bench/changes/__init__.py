"""What a compressor did to a conversation, and the one way in which pages draw that.

Calls count from 1, as in the recording. Messages count from 0 in the agent's own list, protected
ones included, whatever the compressor has dropped or added before them.
"""

from soma_bench.changes._breaks import Numbering
from soma_bench.changes._parts import Part, Prompt, Text
from soma_bench.changes._records import CacheBreak, CallChanges, Change, Edit, Entry, TextChange
from soma_bench.changes._tracker import ChangeTracker
from soma_bench.changes._view import (
    break_json,
    change_json,
    entry_json,
    page_script,
    page_style,
    script_json,
)

__all__ = [
    "CacheBreak",
    "CallChanges",
    "Change",
    "ChangeTracker",
    "Edit",
    "Entry",
    "Numbering",
    "Part",
    "Prompt",
    "Text",
    "TextChange",
    "break_json",
    "change_json",
    "entry_json",
    "page_script",
    "page_style",
    "script_json",
]
