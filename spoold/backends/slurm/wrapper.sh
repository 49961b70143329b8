#!/bin/bash
# The batch script of every job: on a node, it does for one task what a runner does on the host.
# It runs as the task's user, in the directory that job_dir.py describes, and needs bash 4.4,
# coreutils 8.30 and util-linux's setsid. Slurm never sees the task's script or environment.
# shellcheck disable=SC2317 # traps call the functions

PATH=/usr/bin:/bin
umask 077
declare -a argv alias directories variables
declare script original real_path starts_itself need accepted_at
declare search input umask nice timeout kill_after quarter

REMEDY="Give each version a path of its own, and leave it there until its task has ended"

ending="exit" # until something cuts the task off
watcher=      # the subshell that waits for the task's main process
began=0 killing="" in_place="" remark=""
declare -A family # the task's processes, each with its start time, since an id may be reused

# Sets a variable to the hundredths of a second since the node booted.
clock() {
    local uptime
    read -r uptime _ </proc/uptime
    printf -v "$1" %d "$((10#${uptime/./}))"
}

# Usage: finish EXIT_CODE SIGNAL REMARK. results.py reads it.
finish() {
    local ended
    clock ended
    printf '%s %s %s %s\n%s' "$ending" "$1" "$2" "$((ended - began))" "$3" >draft &&
        sync draft && mv draft result
    [[ $ending == exit && $1 == 0 ]]
    exit
}

refuse() {
    ending=error
    finish - - "$1"
}

# Usage: keep STREAM. Stores stdin as output/stream.py does: a head, and the last two pieces.
keep() {
    local offset=0 room=$((2 * quarter)) pieces=()
    trap '' TERM
    # No piece makes way for another that will stay empty.
    while dd bs=1 count=1 status=none of="$1.next" || break; [[ -s $1.next ]] || return 0; do
        if ((${#pieces[@]} == 3)); then
            rm -f "${pieces[1]}"
            pieces=("${pieces[0]}" "${pieces[2]}")
        fi
        pieces+=("$1.$offset")
        mv "$1.next" "$1.$offset" || break
        stdbuf -o0 head -c "$((room - 1))" >>"$1.$offset" || break
        sync "$1.$offset"
        ((offset += room, room = quarter))
    done
    kill -URG $$
    exec cat >/dev/null # the task must not die of our disk
}

# Tells whether a process writes to the task's stdout or stderr.
has_our_pipe() {
    local fd
    for fd in /proc/"$1"/fd/*; do
        [[ $fd -ef /proc/$out_keeper/fd/0 || $fd -ef /proc/$err_keeper/fd/0 ]] && return
    done
    return 1
}

# Sets `found` to the task's living processes: those in its session, or, given "all", also those
# that descend from one or hold its output.
find_processes() {
    local path line pid fields known=-1
    local -A parents starts
    found=()
    read -r main_session <main # unchanged if the folder has been removed
    for path in /proc/[0-9]*; do
        pid=${path#/proc/} line=
        read -r -d '' line 2>/dev/null <"$path/stat"
        # shellcheck disable=SC2206 # numbers, and a letter for the state
        fields=(${line##*) })
        [[ ${fields[0]:-Z} == Z ]] && continue
        if [[ ${fields[3]} == "$main_session" ]]; then
            found[pid]=$pid
        elif [[ $1 != all || ${fields[3]} == "$our_session" ]]; then
            continue
        elif [[ ${family[$pid]} == "${fields[19]}" ]] || has_our_pipe "$pid"; then
            found[pid]=$pid
        fi
        parents[$pid]=${fields[1]} starts[$pid]=${fields[19]}
    done
    while ((known < ${#found[@]})); do
        known=${#found[@]}
        for pid in "${!parents[@]}"; do
            [[ ${found[pid]} || ${found[${parents[$pid]}]} ]] || continue
            found[pid]=$pid family[$pid]=${starts[$pid]}
        done
    done
    ((known))
}

send() {
    local found signal
    find_processes all || return
    for signal; do
        kill -s "$signal" "${found[@]}" 2>/dev/null
    done
    return 0
}

# Usage: alarm SECONDS SIGNAL
alarm() {
    (
        trap '' TERM
        read -r -t "$1" <> <(:) # a sleep with no process of its own to be left behind
        kill -s "$2" $$
    ) &
}

cut_off() {
    [[ $ending == exit ]] || return 0
    ending=$1
    [[ $watcher ]] && terminate
}

terminate() {
    until [[ -s main ]] || ! kill -0 "$watcher" 2>/dev/null; do sleep 0.01; done
    send TERM CONT # a stopped process cannot act on TERM
    alarm "$kill_after" USR2
}

kill_all() {
    killing=1
    while send KILL; do sleep 0.05; done
}

# Sets `start` to the first of the task's directories that it can enter.
find_directory() {
    local directory
    for directory in "${directories[@]}"; do
        [[ -d $directory && -x $directory ]] && start=$directory && return
    done
    [[ -e $directory ]] && refuse "working directory $directory: it cannot be entered on $node"
    refuse "working directory $directory: No such file or directory on $node"
}

# Tells whether the submitted file still begins with the script. Given "whole", it must end there.
is_unchanged() {
    local length=-0
    [[ $1 ]] || length=$(stat -c %s "$script")
    [[ -f $original && $(head -c "$length" "$original" | sha256sum) == "$(sha256sum <"$script")" ]]
} 2>/dev/null

# Tells whether the links in the original's path lead where they did. The host may have links that
# this node has not.
has_same_links() {
    local target
    target=$(realpath -m -- "$original")
    [[ $target == "$(realpath -m -- "$real_path")" || ($target == "$original" && ! -e $real_path) ]]
}

# Adds the script to `argv`: the submitted file or its copy, as process/original.py chooses.
choose_script() {
    local path=$script
    if [[ $original && -x ${original%/*}/. ]]; then
        [[ -z $real_path ]] || has_same_links ||
            refuse "a link in $original has changed since it was submitted. Submit it again"
        if is_unchanged whole && [[ ${argv[*]} || -x $original ]] &&
            [[ $need == file || $(stat -Lc %Z "$original") -lt $((accepted_at - 60)) ]]; then
            path=$original in_place=$(stat -Lc %i "$original")
        elif [[ $need == file ]]; then
            refuse "it looks at its own file, and $original has changed or gone on $node. $REMEDY"
        elif [[ ${alias[*]} ]]; then
            argv=("${alias[@]}") starts_itself=
        fi
    elif [[ $need ]]; then
        refuse "it looks for its own directory, ${original%/*}, which it cannot enter on $node. \
Submit it from a shared directory"
    fi
    [[ ${argv[*]} ]] && require_program "${argv[0]}"
    if [[ $starts_itself && -x $path ]]; then argv=("$path"); else argv+=("$path"); fi
}

require_program() {
    (cd "$start" && PATH=$search && [[ -x $(type -P -- "$1") ]]) ||
        refuse "$1: not found, or not executable, on $node"
}

# Adds to `variables` all that Slurm and the site's prologs have set for the job.
add_slurms_variables() {
    local all each name value given own
    mapfile -d '' all </proc/$$/environ
    for each in "${all[@]}"; do
        name=${each%%=*} value=${each#*=} given=SPOOLD_GIVEN_${each%%=*}
        case $each in
        SPOOLD_* | ENVIRONMENT=BATCH | HOSTNAME=* | TMPDIR=/tmp) continue ;; # in any job
        PWD=* | OLDPWD=* | SHLVL=* | _=*) continue ;; # from a script that stands before sbatch
        PATH=* | LD_LIBRARY_PATH=*)
            # A prolog has added to the daemon's list, and meant to add to the task's.
            [[ $value == "${!given}" ]] && continue
            for own in "${variables[@]}"; do
                [[ $own == "$name="* ]] || continue
                if [[ ${!given} ]]; then
                    value=${value/"${!given}"/"${own#*=}"}
                else
                    value=${value%:}:${own#*=}
                fi
            done
            [[ $name == PATH ]] && search=$value
            ;;
        esac
        variables+=("$name=$value")
    done
}

# Becomes the parent of the task's main process.
launch() {
    local name number=0 words=
    # env gets them by reference: anyone can read its arguments, and a shell would alter them.
    for name in "${variables[@]}"; do
        export "V$((++number))=$name"
        words+=" \${V$number}"
    done
    cd "$start" || exit
    umask "$umask"
    trap - INT QUIT # which a background job would ignore
    # To a shell, `exit 137` and a KILL are the same. setsid tells them apart, with a complaint
    # that follows the process id in `main`. nice keeps env from reading a "=" in the command.
    # shellcheck disable=SC2016
    exec setsid --fork --wait bash -c 'echo $$ >&2 && exec "$@" 2>&3 3>&-' spoold \
        env -S "-i --$words" "$(type -P nice)" -n "$nice" -- "${argv[@]}"
}

trap 'cut_off cancel' USR1
trap 'cut_off timeout' ALRM
trap 'cut_off lost' TERM
trap kill_all USR2
trap 'remark="some of its output could not be written on $node"' URG

cd "${SPOOLD_FOLDER:?}" && mv ticket taken && sync . || exit
# shellcheck source=/dev/null
source ./orders || exit
clock began
node=${SLURMD_NODENAME:-$HOSTNAME}
read -r _ _ _ _ _ our_session _ <<<"$(sed 's/(.*)/-/' /proc/$$/stat)"

find_directory
add_slurms_variables
[[ $script ]] && choose_script
require_program "${argv[0]}"

exec {out}> >(keep stdout)
out_keeper=$!
exec {err}> >(keep stderr {out}>&-)
err_keeper=$!
: >main
# The status goes to `main` as well: a `wait` that a trap interrupts can lose it.
(
    trap : TERM
    (launch) <"$input" >&"$out" 3>&"$err" 2>>main {out}>&- {err}>&-
    echo "status $?" >>main
) &
exec {out}>&- {err}>&-
watcher=$!
[[ $ending == exit ]] || terminate
[[ $timeout ]] && alarm "$timeout" ALRM

while kill -0 "$watcher" 2>/dev/null; do wait "$watcher"; done

# Its background jobs are part of it. Once it is cut off, so is all that it started.
pause=1
until [[ $killing ]] || ! find_processes "$([[ $ending == exit ]] || echo all)"; do
    sleep "${pause}e-2" &
    wait $!
    ((pause < 100 && (pause *= 2)))
done
trap '' USR1 ALRM TERM USR2

# Nothing outlives a job, so a process that has detached itself must let go of the output.
while kill -0 "$out_keeper" || kill -0 "$err_keeper"; do
    ((++rounds % 10)) || send KILL
    sleep 0.01
done 2>/dev/null
# shellcheck disable=SC2046 # the alarms' process ids
kill -KILL $(jobs -p) 2>/dev/null

if [[ $ending == exit && $in_place && $(stat -Lc %i "$original") == "$in_place" ]] &&
    ! is_unchanged; then
    ending=spoilt remark="$original was overwritten while it ran. $REMEDY"
fi

mapfile -t said <main
status=$(sed -n 's/^status //p' main)
if [[ $ending == lost || -z $status ]]; then
    [[ $ending == exit ]] && ending="lost"
    finish - - "$remark" # setsid was signalled too, so its status is not the task's
elif [[ ${said[0]} != +([0-9]) ]]; then
    refuse "on $node: ${said[0]}"
elif ((${#said[@]} > 2)); then
    finish - "$((status & 127))" "$remark"
fi
finish "$status" - "$remark"
