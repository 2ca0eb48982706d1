# Removing from a repository whatever its HEAD does not descend from.

# $1 is a .git folder or file.
forget_later() (
    GIT_WORK_TREE=$(cd "${1%.git}" && pwd -P)
    GIT_DIR=$(GIT_DIR=$1 git rev-parse --git-dir 2>/dev/null) || exit 0
    GIT_DIR=$(cd "$GIT_DIR" && pwd -P)
    export GIT_NO_REPLACE_OBJECTS=1
    case $GIT_DIR in "${boundary%/}"/*) shared= ;; *) shared=1 ;; esac
    for part in objects objects/pack refs packed-refs config; do
        [ ! -L "$GIT_DIR/$part" ] || shared=1
    done
    if [ -n "$keeps_history" ]; then
        [ -n "$shared" ] || exit 0
        take_own_copy
        cd "$GIT_DIR"
        drop_remotes
        exit 0
    fi
    if [ -n "$shared" ] || [ -e "$GIT_DIR/commondir" ]; then take_own_copy; fi
    cd "$GIT_DIR"
    rm -rf logs worktrees rr-cache lost-found rebase-apply rebase-merge sequencer info/refs \
        ./*_HEAD ./*MSG AUTO_MERGE BISECT_* objects/info/commit-graph* objects/info/packs
    drop_later_refs
    drop_remotes
    drop_unreachable_objects
    # A submodule that is not checked out has no use for its history.
    [ ! -d modules ] || find modules -name HEAD -type f ! -path '*/logs/*' ! -path '*/refs/*' |
        while IFS= read -r head; do
            tree=$(git config -f "${head%HEAD}config" core.worktree) || continue
            (cd "${head%HEAD}" && [ -e "$tree/.git" ]) 2>/dev/null || rm -rf "${head%HEAD}"
        done
)

# A git folder that is shared may be the user's own, so the checkout gets a copy to work on. One
# that lies in the sandbox is then removed, or the agent could still read it.
take_own_copy() {
    common=$GIT_DIR
    [ ! -e "$GIT_DIR/commondir" ] || common=$(cd "$GIT_DIR" && cd "$(cat commondir)" && pwd -P)
    cp -RL "$common" "$own/copy"
    rm -f "$own/copy/index"
    for part in HEAD index; do [ ! -f "$GIT_DIR/$part" ] || cp -L "$GIT_DIR/$part" "$own/copy"; done
    case $common in "${boundary%/}"/*) rm -rf "$common" ;; esac
    GIT_DIR=$GIT_WORK_TREE/.git
    rm -rf "$GIT_DIR"
    mv "$own/copy" "$GIT_DIR"
    git config -f "$GIT_DIR/config" core.bare false
    git config -f "$GIT_DIR/config" --unset core.worktree || true
}

drop_later_refs() {
    echo none >"$own/earlier"
    if git rev-parse -q --verify HEAD >/dev/null; then git rev-list HEAD -- >>"$own/earlier"; fi
    git show-ref --dereference >"$own/refs" || [ $? = 1 ]
    # A tag's second line names the commit that it leads to, and overrides its first.
    awk 'NR == FNR { earlier[$1]; next }
        { sub(/\^[{][}]$/, "", $2); keep[$2] = ($1 in earlier) && $2 !~ /^refs\/(remotes\/|stash$)/ }
        END { for (ref in keep) if (!keep[ref]) print "option no-deref\ndelete " ref }' \
        "$own/earlier" "$own/refs" >"$own/later"
    if [ -s "$own/later" ]; then
        rm -rf refs/remotes/*/HEAD
        git -c core.hooksPath=/dev/null update-ref --stdin <"$own/later"
        rm -rf logs
    fi
}

# These sections lead to later history, and may hold the credentials of whoever cloned it.
drop_remotes() {
    if grep -qiE '^\[(remote|http|credential|url)' config 2>/dev/null; then
        git config -f config --name-only --get-regexp '^(remote|http|credential|url)\.' |
            sed 's/\.[^.]*$//' | sort -u |
            while IFS= read -r section; do git config -f config --remove-section "$section"; done
    fi
}

drop_unreachable_objects() {
    head=$(git rev-parse -q --verify HEAD) || true
    reachable=$({ git rev-list --objects --all $head -- 2>/dev/null || echo "failed"; } |
        awk '$1 == "failed" { failed = 1 } END { print failed ? -1 : NR }')
    stored=$(git count-objects -v 2>/dev/null | awk '/^(count|in-pack):/ { n += $2 } END { print n }')
    echo "$stored" >>"$own/stored"
    [ "$reachable" != "$stored" ] || [ -s objects/info/alternates ] || return 0
    if [ "$reachable" = -1 ] || ls objects/pack/*.promisor >/dev/null 2>&1; then
        # In a partial clone `git repack` insists on old objects that it lacks, and keeps all that
        # was fetched.
        git rev-list --objects --missing=allow-any --indexed-objects --all $head -- >"$own/objects"
        mkdir -p "$own/pack"
        git pack-objects -q --window=0 "$own/pack/pack" <"$own/objects" >/dev/null
        rm -rf objects
        mkdir -p objects/info
        mv "$own/pack" objects/pack
        for pack in objects/pack/*.pack; do : >"${pack%pack}promisor"; done
        return
    fi
    if [ -s objects/info/alternates ] || [ -n "$(ls objects/pack 2>/dev/null)" ]; then
        rm -f objects/pack/*.keep objects/pack/multi-pack-index*
        git -c repack.writeBitmaps=false -c pack.writeBitmaps=false repack -a -d -q -n --window=0
        rm -f objects/info/alternates
    fi
    git prune --expire=now
}
