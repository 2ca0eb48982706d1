# Listing the files of the repository. $1 is the size limit of a file, in bytes.
limit=$1
shift
empty=e69de29bb2d1d6434b8b29ae775ad8c2e48c5391
export TAR_OPTIONS=--no-unquote COPYFILE_DISABLE=1

# One walk finds nested repositories, oversize files, and pipes and the like. Git looks inside a
# nested repository only if the index has an entry there, so each gets one.
survey() {
    : >"$own/large0"
    : >"$own/nested0"
    : >"$own/special0"
    find . -name .git -prune \
        \( -path ./.git -o -exec sh -c 'printf "%s\0" "$@" >>"$0"' "$own/nested0" {} + \) \
        -o -type f -size "+${limit}c" -exec sh -c 'printf "%s\0" "$@" >>"$0"' "$own/large0" {} + \
        -o ! -type f ! -type d ! -type l \
        -exec sh -c 'printf "%s\0" "$@" >>"$0"' "$own/special0" {} + || true
    if [ -s "$own/nested0" ]; then
        xargs -0 sh -c 'for each; do each=${each#./}
            printf "100644 $0\t%s\0" "${each%.git}.soma-placeholder"; done' "$empty" \
            <"$own/nested0" | git update-index -z --index-info
    fi
    large >"$own/large"
}

# The oversize files; given a test of `find` and its value, only those that pass it.
large() {
    [ -s "$own/large0" ] || return 0
    GIT_LITERAL_PATHSPECS=1 xargs -0 sh -c 'value=$1; shift; for each; do
        [ -z "$0" ] || [ -n "$(find "$each" "$0" "$value")" ] || continue
        git ls-files --cached --others -- "$each"; done' "${1:-}" "${2:-}" <"$own/large0" | sort -u
}

# Write the files that the index lacks to the list $1, with any further options of ls-files.
untracked() {
    list=$own/$1
    shift
    git ls-files --others "$@" >"$list"
    sort -o "$list" "$list"
}

# What the repository tracks is source even where an ignore rule matches it.
tracked() (
    unset GIT_INDEX_FILE
    theirs ls-files --recurse-submodules 2>/dev/null || theirs ls-files 2>/dev/null || true
)
