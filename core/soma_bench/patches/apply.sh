# Apply the patch on stdin wholly or not at all, and print how. Exits with 45 if it does not fit.
# $1 is "exact" if it must not be tried with fuzz, or "reverse" to take it back.
manner=$1
trap 'rm -rf "$own"' EXIT
make_git_dir
cat >"$own/patch"

# Merge in an index and a folder of our own, so that a conflict leaves nothing behind.
merged() (
    mkdir "$own/merge" && cd "$own/merge" || exit
    export GIT_WORK_TREE="$own/merge" GIT_INDEX_FILE="$own/index"
    theirs read-tree HEAD && theirs apply --whitespace=nowarn --3way "$own/patch" >&2 || exit
    # A plain `git diff` in an image with uncommitted set-up holds that set-up too. Leave out
    # each file that is already, byte for byte, what the patch makes of it.
    cd "$top" && GIT_WORK_TREE=$top
    theirs diff-index --cached --name-only HEAD -- | sort >"$own/changed"
    theirs update-index -q --refresh >&2
    theirs diff-files --name-only | sort | comm -13 - "$own/changed" >"$own/there"
    # Their entries go back to HEAD's. The index takes names as git quotes them; pathspecs do not.
    theirs diff-index --cached --raw --no-abbrev HEAD -- >"$own/differences"
    awk -F '\t' 'FILENAME == ARGV[1] { there[$0]; next }
        $2 in there { split($1, old, " "); print substr(old[1], 2) " " old[3] "\t" $2 }' \
        "$own/there" "$own/differences" | theirs update-index --index-info
    theirs diff-index --cached -p --binary HEAD --
)

if [ "$manner" = reverse ]; then
    git apply --whitespace=nowarn --reverse "$own/patch" || exit 45
    exit
fi
if [ -z "${no_git:-}" ]; then
    if git apply --whitespace=nowarn "$own/patch"; then echo "git apply" && exit; fi
    if [ -e .git ]; then
        # A patch made by plain `git diff` has the line ends that .gitattributes asks for.
        if theirs apply --whitespace=nowarn "$own/patch" 2>/dev/null; then
            echo "git apply" && exit
        fi
        if grep -q '^index ' "$own/patch" && merged >"$own/merged" 2>/dev/null &&
            git apply --whitespace=nowarn "$own/merged" 2>/dev/null; then
            echo "git apply --3way"
            sed 's/^/already there: /' "$own/there" && exit
        fi
    fi
fi

if ! command -v patch >/dev/null; then
    [ -z "${no_git:-}" ] || { echo "the sandbox has neither git nor patch" >&2 && exit 1; }
    exit 45
fi
[ "$manner" != exact ] || exit 45
set -- -p1 --no-backup-if-mismatch -i "$own/patch"
patch "$@" --batch --forward --fuzz=5 --dry-run >&2 || exit 45
# With fuzz, a hunk that is already there would be added a second time.
if ! patch "$@" --force --fuzz=0 --dry-run >/dev/null 2>&1 &&
    patch "$@" --force --fuzz=0 --dry-run --reverse --verbose 2>&1 | grep -q '^Hunk.* succeeded'; then
    echo "Part of the patch is already there." >&2
    exit 45
fi
patch "$@" --batch --forward --fuzz=5 >&2
echo "patch --fuzz=5"
