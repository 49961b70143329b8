# shellcheck shell=sh
# shellcheck disable=SC2154,SC2030,SC2031  # the broker sets some variables, and subshells others
# shellcheck disable=SC3013,SC3028  # every sh on Linux has -ef, and BASHPID is only a shortcut
# What `spoold shell` prints. One spoold process, the broker, counts the slots. These functions open
# its pipes through /proc each time, so the script and its jobs have no descriptor of ours.
# A trap may call them at any point, so what must outlast a command is kept in the arguments.

# spoold_slot: wait for a slot, which the next background job then holds.
spoold_slot() {
    _spoold_ask slot "$@" || _spoold_quit "$?" || return
    [ ! "$_spoold_token" ] || export SPOOLD_TOKEN="$_spoold_token"
}

# spoold_go COMMAND [ARGUMENT]...: wait for a slot, and run COMMAND in the background.
spoold_go() {
    set -- "$((_spoold_commands += 1))" "$@"
    _spoold_ask go "$@" || return
    if [ /proc/self/fd/0 -ef "$_spoold_stdin" ] || [ /proc/self/fd/0 -ef "$_spoold_loop" ] ||
        [ /proc/self/fd/0 -ef /dev/null ] || [ ! -e /proc/self/fd/0 ]; then
        _spoold_report '' "$@" </dev/null &
    else # after `&`, stdin survives only under another number
        for _spoold_fd in 9 8 7 6 5 4 3; do [ -e "/proc/self/fd/$_spoold_fd" ] || break; done
        eval "{ _spoold_report $_spoold_fd \"\$@\" </dev/null & } $_spoold_fd<&0"
    fi
    _spoold_note started "$_spoold_caller.$1" "$!"
}

# spoold_wait: wait for every job, and fail if a spoold_go command has failed since the last call.
spoold_wait() {
    set -- "$_spoold_earlier"
    _spoold_earlier=0
    _spoold_ask wait && return "$1"
}

# _spoold_report FD N COMMAND...: this subshell stays to report, since COMMAND may exit or exec.
# If the script has ended by then, no spoold_wait will name a failure, so this does.
_spoold_report() {
    _spoold_fd=$1 _spoold_key=$_spoold_caller.$2 _spoold_status=0
    shift 2
    (
        _spoold_pid=${BASHPID-}
        [ "$_spoold_pid" ] || IFS=' ' command read -r _spoold_pid _spoold_rest </proc/self/stat
        _spoold_note runs "$_spoold_key" "$_spoold_pid"
        [ ! "$_spoold_token" ] || export SPOOLD_TOKEN="$_spoold_token"
        [ ! "$_spoold_fd" ] || _spoold_take_input "$_spoold_key"
        [ ! "${BASHPID-}" ] || _spoold_exec "$@"
        "$@"
    ) </dev/null &
    wait "$!" 2>&- || _spoold_status=$?
    _spoold_note ended "$_spoold_key" "$_spoold_status"
    [ "$_spoold_status" = 0 ] || [ -e "/proc/$$/exe" ] ||
        command printf '%s\n' "spoold: $1: exit status $_spoold_status, after the script's end" >&2
    exit "$_spoold_status"
}

# Unlike after a plain `&`, bash would fork again for a program, let Ctrl-C through to it, and
# (after `set -E`) set off the ERR trap for a failure.
# shellcheck disable=SC3038,SC3044
_spoold_exec() {
    case $- in *m*) ;; *) trap '' INT QUIT ;; esac
    { command declare -F -- "$1" || command enable -- "$1" || ! command hash -- "$1"; } \
        >/dev/null 2>&1 || exec -- "$@"
    case $- in *E*) "$@" <&0 & wait "$!" 2>&- || exit && exit ;; esac
}

# The stdin of spoold_go is the command's if it is the call's own, and not that of a loop round it.
# A file that is still at its start is. Of any other, the broker sees whether the script keeps it.
_spoold_take_input() {
    set -- "$1" "/proc/self/fd/$_spoold_fd"
    if [ -f "$2" ]; then
        IFS='	' command read -r _spoold_head _spoold_rest <"/proc/self/fdinfo/$_spoold_fd"
        if [ "$_spoold_rest" != 0 ]; then
            if _spoold_ask input "$1" "$_spoold_fd"; then eval "exec <&$_spoold_fd"; fi
        elif [ -r "$2" ]; then exec <"$2" # opened again, so that nobody else's offset moves
        else eval "exec <&$_spoold_fd"; fi
    elif [ -c "$2" ] || [ -b "$2" ] || _spoold_ask input "$1" "$_spoold_fd"; then
        eval "exec <&$_spoold_fd"
    fi
    eval "exec $_spoold_fd<&-"
}

_spoold_note() {
    command printf '%s\n' "$1 $2 $3" 2>&- >"$_spoold_notes" || :
}

# _spoold_ask VERB [WORD]...: make a request, and return the status of its reply.
_spoold_ask() {
    [ "$_spoold_self" -ef /proc/self ] || _spoold_connect || return
    set -- "$((_spoold_number += 1))" "$_spoold_is_asking" "$@"
    _spoold_is_asking=1 _spoold_head=''
    command printf '%s\0' "$#" "${!:-0}" "$@" >"$_spoold_requests" || :
    IFS=' ' command read -r _spoold_head _spoold_token <"$_spoold_replies" || :
    [ "$_spoold_head:$2" = "$1:0:" ] || _spoold_read_on "$@" || return
    _spoold_is_asking=$2
}

# _spoold_read_on NUMBER WAS_ASKING VERB [WORD]...: deal with messages, signals and traps.
_spoold_read_on() {
    while :; do
        case $_spoold_head in
        "$1:say") command printf '%s\n' "$_spoold_token" >&2 ;;
        "$1:"*) break ;;
        esac
        _spoold_is_asking=$2
        [ "$_spoold_self" -ef /proc/self ] || _spoold_connect || return
        if [ "$_spoold_number" != "$1" ]; then # a trap has made a request, which replaced ours
            shift 2
            _spoold_ask "$@"
            return
        fi
        _spoold_is_asking=1 _spoold_head=''
        IFS=' ' command read -r _spoold_head _spoold_token <"$_spoold_replies" || :
    done
    _spoold_is_asking=$2
    [ ! "$2" ] || command printf '\n' >"$_spoold_replies" # wake the request that we interrupted
    return "${_spoold_head#*:}"
}

# A job must not start without its slot, and the script is about to start one.
_spoold_quit() {
    case $- in *i*) return "$1" ;; *) exit "$1" ;; esac
}

# Get pipes for this process alone, so that loops may run in subshells. The broker lists them
# beside a descriptor of our /proc/PID, and then closes the writing end of its bell.
_spoold_connect() {
    IFS=' ' command read -r _spoold_pid _spoold_rest </proc/self/stat
    _spoold_is_asking=''
    while [ "$_spoold_alive" -ef "$_spoold_broker" ]; do
        { _spoold_note hello "$_spoold_pid" "${!:-0}" && command read -r _spoold_rest; } \
            2>&- <"$_spoold_bell" || :
        while IFS=' ' command read -r _spoold_rest _spoold_requests _spoold_replies; do
            [ "$_spoold_rest" -ef /proc/self ] || continue
            _spoold_self=$_spoold_rest _spoold_caller=$_spoold_pid
            return 0
        done 2>&- <"$_spoold_clients" || :
    done
    if [ "${_spoold_caller-}" != "$_spoold_pid" ]; then # the script has ended before us
        _spoold_restart
        return
    fi
    command printf '%s\n' 'spoold: the process that counts the slots is gone. Repeat the eval.' >&2
    return 1
}

if ! command : 2>&-; then # as in zsh, where `command` finds no builtin
    echo 'spoold: these functions need bash or a POSIX sh. In zsh, first run: emulate sh' >&2
    _spoold_quit 2
fi

# The jobs of an earlier eval must not slip past the next spoold_wait. After `set -a` a child
# script has our variables too, but not our $$.
if [ "${_spoold_script-}" = "$$" ] && [ "$_spoold_alive" -ef "$_spoold_broker" ]; then
    spoold_wait || _spoold_earlier=1
    _spoold_note leave "$_spoold_caller" 0
else
    _spoold_earlier=0
fi
_spoold_script=$$ _spoold_self='' _spoold_number=0 _spoold_commands=0
