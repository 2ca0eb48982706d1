# Print the patch since the snapshot, cut after $1 bytes. What a patch leaves out, but grading may
# need, goes to a second one in the file left-out, if no file is over $2 bytes. Pathspecs follow.
# Exits with 46 if the snapshot is gone.
most=$1 most_left_out=$2
shift 2
[ -d "$own/archives" ] && [ -f "$own/skipped" ] || { echo "the snapshot in $own was deleted" >&2 && exit 46; }
export GIT_INDEX_FILE="$own/index"
rm -rf "$GIT_INDEX_FILE" "$own/old" "$own/rules"
[ ! -f "$GIT_DIR/index" ] || cp -p "$GIT_DIR/index" "$GIT_INDEX_FILE"
tab=$(printf '\t')

# Copy the snapshot's version of the files that git lists with the given arguments to the folder $1.
unpack() {
    folder=$own/$1
    shift
    mkdir "$folder"
    git ls-files -z "$@" >"$own/members"
    [ -s "$own/members" ] || return 0
    for archive in "$own"/archives/*; do
        # Each file is in one archive only, so tar complains about the rest.
        xargs -0 tar -xof "$archive" -C "$folder" -- <"$own/members" 2>/dev/null || true
    done
}

# Those of the list $1 that the ignore rules of the snapshot match.
ignored_before() (
    export GIT_INDEX_FILE="$GIT_DIR/index"
    unpack rules -- .gitignore '*/.gitignore'
    cd "$own/rules"
    export GIT_WORK_TREE="$own/rules"
    # With ./ in front, a name that starts with a colon is still a name.
    sed -e 's|^"|"./|' -e t -e 's|^|./|' "$own/$1" >"$own/asked"
    git check-ignore --no-index --stdin <"$own/asked" >"$own/answer" || [ $? = 1 ]
    sed 's|^\("\{0,1\}\)\./|\1|' "$own/answer" | sort
)

# Store the old content of the index's files, and print their tree's id.
old_tree() (
    cd "$own/old"
    export GIT_WORK_TREE="$own/old"
    GIT_INDEX_FILE=$own/spare git update-index --add --stdin <"$own/touched" && git write-tree
)

# The patch for the files in the list $1. Pathspecs follow. The index will hold only those files.
patch_for() {
    list=$own/$1
    shift
    rm -rf "$GIT_INDEX_FILE" "$own/spare" "$own/old"
    sed "s/^:\([0-7]*\) [0-7]* \([0-9a-f]*\) [^$tab]*/\1 \2/" "$own/differences" >"$own/entries"
    git update-index --index-info <"$own/entries"
    comm -23 "$own/changed" "$list" | git update-index --force-remove --stdin
    git ls-files >"$own/touched"
    unpack old
    if ! old_tree >"$own/before" 2>/dev/null; then
        # Hard links and some tars need the whole archive.
        for archive in "$own"/archives/*; do tar -xof "$archive" -C "$own/old"; done
        old_tree >"$own/before"
    fi
    comm -23 "$list" "$own/changed" | sed "s/^/100644 $empty$tab/" >"$own/entries"
    git update-index --index-info <"$own/entries"
    # Git cannot hold a pipe or a socket, so a file that became one counts as deleted.
    [ ! -s "$own/special0" ] || git update-index --force-remove -z --stdin <"$own/special0"
    [ -z "$(git ls-files | head -n 1)" ] || git add -u
    git -c core.compression=6 diff-index --cached -p --binary --full-index --no-renames \
        "$(cat "$own/before")" -- "$@"
}

git diff-files --raw --no-abbrev >"$own/differences"
# Git lists every file that was touched. Of many, it is quicker to drop the unchanged ones first.
if [ "$(wc -l <"$own/differences")" -gt 500 ]; then
    git update-index -q --refresh >/dev/null 2>&1 || true
    git diff-files --raw --no-abbrev >"$own/differences"
fi
cut -f 2 "$own/differences" | sort >"$own/changed"
survey
untracked all
comm -23 "$own/all" "$own/skipped" >"$own/new"
: >"$own/extra"
if [ -s "$own/new" ]; then
    # A new file is left out only if the rules ignore it both before and after the agent.
    untracked visible --exclude-standard
    tracked | sort -u - "$own/visible" | comm -13 - "$own/new" >"$own/hidden"
    if [ -s "$own/hidden" ]; then
        ignored_before hidden >"$own/ignored"
        comm -23 "$own/all" "$own/skipped" | comm -23 - "$own/ignored" >"$own/new"
        untracked handmade --exclude-from="$own/by-products"
        comm -12 "$own/ignored" "$own/handmade" >"$own/extra"
    fi
fi
sort "$own/changed" "$own/new" >"$own/work"
comm -23 "$own/work" "$own/large" >"$own/small"

if [ -s "$own/large" ] || [ -s "$own/large-before" ]; then
    comm -12 "$own/work" "$own/large" >"$own/oversize"
    sort -o "$own/extra" "$own/extra" "$own/oversize"
    large -size "+${most_left_out}c" | comm -12 - "$own/extra" >"$own/lost"
    # The snapshot has no copy of these to compare them with.
    large -newer "$own/started" | comm -12 - "$own/large-before" >>"$own/lost"
    comm -23 "$own/large-before" "$own/large" >>"$own/lost"
    sort -u -o "$own/lost" "$own/lost"
    sort -u "$own/oversize" "$own/lost" | sed 's/^/oversize: /' >&2
    sed 's/^/lost: /' "$own/lost" >&2
    comm -23 "$own/extra" "$own/lost" | sort -o "$own/extra"
fi

if [ -s "$own/extra" ]; then
    patch_for extra "$@" >"$own/left-out"
    sed 's/^/left out: /' "$own/extra" >&2
fi
patch_for small "$@" >"$own/patch"
head -c "$most" "$own/patch"
