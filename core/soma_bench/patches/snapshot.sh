# Remove later history, and record the tree. Only repositories under $1 may be changed. $2 and $3
# are lines of ignore patterns: what is no part of any patch, and what builds make. If $4 is not
# empty, the history stays. Prints how many files there are, and how many git objects were checked.
[ -z "${no_git:-}" ] || exit 44
boundary=$(cd "$1" && pwd -P)
keeps_history=$4
make_git_dir
: >"$own/started"
: >"$own/stored"
{
    printf '%s\n' "$2"
    cat .git/info/exclude 2>/dev/null || true
} >"$GIT_DIR/info/exclude"
printf '%s\n' "$2" "$3" >"$own/by-products"

survey
# The working folder may lie below its repository's root.
folder=$top
while case $folder/ in "${boundary%/}"/*) true ;; *) false ;; esac do
    if [ -e "$folder/.git" ]; then forget_later "$folder/.git"; fi
    [ -n "$folder" ] || break
    folder=${folder%/*}
done
if [ -s "$own/nested0" ]; then
    tr '\0' '\n' <"$own/nested0" >"$own/nested"
    while IFS= read -r nested; do
        if [ -e "$nested" ]; then forget_later "$nested" </dev/null; fi
    done <"$own/nested"
fi
checked=$(awk '{ n += $1 } END { print n + 0 }' "$own/stored")
# These name later commits and refs.
rm -f "$own/stored" "$own/refs" "$own/later"

untracked all
untracked visible --exclude-standard
tracked | sort -u - "$own/visible" | comm -12 - "$own/all" >"$own/source"
comm -12 "$own/source" "$own/large" >"$own/large-before"
comm -23 "$own/source" "$own/large" >"$own/wanted"
comm -23 "$own/all" "$own/wanted" >"$own/skipped"

# An index of hashes and plain archives are several times quicker to write than git objects.
# Capture makes objects of the few files that change.
rm -f "$GIT_DIR/index"
git update-index --add --info-only --stdin <"$own/wanted"
mkdir "$own/archives"
if [ -s "$own/wanted" ]; then
    git ls-files -z | xargs -0 sh -c 'tar -cf "$0/$$.tar" -- "$@"' "$own/archives"
fi
wc -l <"$own/all"
echo "$checked"
