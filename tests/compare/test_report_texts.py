"""Diffs as the report draws them."""

from soma_bench_compare._report.texts import blocks, patch_lines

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
