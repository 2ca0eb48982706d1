# Runs in a ROCK sandbox, once per request: bash -c "$(this file)" helper VERB ARGUMENT...
#
# ROCK's own calls give either the true exit code or a long wait, and only text. So a command is
# detached into a session of its own, its streams and exit code go to files in its folder, and
# `poll` fetches them as base64. Every verb may be repeated when a reply was lost.

# Sets state and session for the process whose folder is $1. Fails if it has ended.
inspect() {
    local stat
    { read -r -d '' stat <"$1/stat"; } 2>/dev/null
    # They come after the program's name, which is in brackets and may hold anything.
    read -r state _ _ session _ <<<"${stat##*) }"
    [ -n "$session" ]
}

# prepare WORKDIR FALLBACK: prints the working folder, a scratch folder, and the sessions of ROCK's
# own processes. Without WORKDIR it is the image's own, or FALLBACK if that is /.
prepare() {
    local workdir=$1 fallback=$2 tool process scratch
    for tool in setsid base64 tail head wc tar; do
        command -v $tool >/dev/null || { echo "the image has no $tool" >&2; return 1; }
    done
    if [ -z "$workdir" ] && [ "$PWD" = / ]; then
        workdir=$fallback
    fi
    mkdir -p "${workdir:-.}" && cd "${workdir:-.}" && pwd || return
    for scratch in /var/tmp/soma-bench /tmp/.soma-bench; do
        mkdir -p $scratch/.commands 2>/dev/null && break
    done
    echo $scratch
    for process in /proc/[0-9]*; do
        # One that has just ended is no failure.
        if inspect "$process"; then printf '%s ' "$session"; fi
    done
}

# put FILE DATA: the file appears whole. DATA is base64, or - after an upload to FILE.part.
put() {
    local file=$1 data=$2
    [ -e "$file" ] && return
    if [ "$data" != - ]; then
        base64 -d <<<"$data" >"$file.part" || return
    fi
    mv "$file.part" "$file"
}

# Writes the numbered parts of a command's input as they come. An empty part ends it.
feed() {
    local folder=$1 number=0 part
    while [ -d "$folder" ]; do
        part=$folder/in$number
        if [ -e "$part" ]; then
            [ -s "$part" ] || return
            cat "$part" || return
            : >"$part" # emptied and not removed, or a repeated `put` would bring it back
            number=$((number + 1))
        elif [ -e "$folder/end" ]; then
            return
        else
            sleep 0.02
        fi
    done
}

# start FOLDER SCRIPT INPUT WHOLE FINISHED_FOLDER...: SCRIPT and INPUT are data for `put`. Unless
# WHOLE is set, the input comes later. Answers as `poll` does.
start() {
    local folder=$1 script=$2 input=$3 whole=$4
    rm -rf "${@:5}"
    mkdir -p "$folder" && put "$folder/script" "$script" || return
    if [ -n "$whole" ]; then
        put "$folder/in0" "$input" && put "$folder/in1" "" || return
    fi
    if mkdir "$folder/started" 2>/dev/null; then # only once, however often this is asked
        : >"$folder/out" 2>"$folder/err"
        set -m # or the command would inherit an ignored SIGINT
        (
            set +m
            setsid bash "$folder/script" < <(feed "$folder") >>"$folder/out" 2>>"$folder/err"
            echo $? "$(wc -c <"$folder/out")" "$(wc -c <"$folder/err")" >"$folder/end.part"
            mv "$folder/end.part" "$folder/end"
        ) </dev/null >/dev/null 2>&1 &
        set +m
    fi
    poll "$folder" 0 0
}

# poll FOLDER OUT_OFFSET ERR_OFFSET: three lines, after at most a second. The first is empty
# until the command ends, and then holds its exit code and the sizes of its output. The others
# hold more of its stdout and stderr.
poll() {
    local folder=$1 out_offset=$2 err_offset=$3 pause end
    [ -d "$folder" ] || { echo "the command's files were deleted" >&2; return 1; }
    # The first pause is taken even if there is output, so that a short command needs one request.
    for pause in 0.01 0.02 0.03 0.05 0.1 0.2 0.2 0.4; do
        [ -e "$folder/end" ] && break
        sleep $pause
        (($(wc -c <"$folder/out") + $(wc -c <"$folder/err") > out_offset + err_offset)) && break
    done
    [ -e "$folder/end" ] && read -r end <"$folder/end"
    echo "$end"
    print_from "$folder/out" "$out_offset"
    print_from "$folder/err" "$err_offset"
}

# print_from FILE OFFSET: up to 2 MiB, as one line of base64.
print_from() {
    tail -c +$(($2 + 1)) "$1" | head -c 2097152 | base64 | tr -d '\n'
    echo
}

# abort FOLDER: kills the command's process group. It may not have written its pid yet.
abort() {
    local folder=$1
    until [ -e "$folder/end" ] || [ ! -d "$folder/started" ] || ((SECONDS > 30)); do
        [ -s "$folder/pid" ] && kill -KILL -- "-$(<"$folder/pid")" 2>/dev/null
        sleep 0.02
    done
}

# Kills every process outside the given sessions and our own, until none is left.
stop_all() {
    local process found=1 spared
    inspect /proc/$$ && spared=" $1 $session "
    while [ -n "$found" ]; do
        found=
        for process in /proc/[0-9]*; do
            inspect "$process" || continue
            [[ $state == Z || $spared == *" $session "* ]] && continue
            kill -KILL "${process#/proc/}" 2>/dev/null
            found=1
        done
        ((SECONDS < 30)) || { echo "some processes could not be killed" >&2; return 1; }
    done
}

"$@"
