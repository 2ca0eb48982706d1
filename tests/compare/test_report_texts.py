"""Diffs as the report draws them."""

from soma_bench.recording import ChangeTracker
from soma_bench_compare._report.texts import LONGEST_TEXT, blocks, clipped_blocks, patch_lines

PATCH = """\
diff --git a/notes b/notes
new file mode 100644
--- /dev/null
+++ b/notes
@@ -1,2 +1,2 @@
 kept
--- a/this was a comment
+++ b/and this is text
"""


def test_a_changed_line_that_looks_like_a_header_is_a_changed_line():
    found = blocks(patch_lines(PATCH))
    assert [kind for kind, _ in found] == ["hunk", "context", "minus", "plus"]
    assert "\n".join(text for _, text in found) + "\n" == PATCH


def test_a_long_diff_loses_its_middle_and_a_line_that_is_cut_keeps_its_kind():
    before, after = ({"role": "tool", "content": sign * LONGEST_TEXT} for sign in "+-")
    tracker = ChangeTracker()
    tracker.follow([before], [after])
    (change,) = tracker.changes
    found = clipped_blocks(blocks(change.lines))
    assert [kind for kind, _ in found] == ["hunk", "minus", "hunk", "plus"]
    assert "left out" in found[2][1]
    assert sum(len(text) for _, text in found) - len(found[2][1]) == LONGEST_TEXT
