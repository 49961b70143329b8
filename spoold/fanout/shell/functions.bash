# shellcheck shell=bash
# shellcheck disable=SC2030,SC2031  # only a command's own subshell is "inside"
# shellcheck disable=SC2154  # _spoold_open sets the descriptors
# What `spoold shell` prints. The slots are counted by one spoold process, the broker, which these
# functions talk to through pipes. A command sees every variable here, hence the prefix on each.
# Bash copies a function's body on each call, so whatever is rare has a function of its own.

# spoold_go COMMAND [ARGUMENT]...: wait for a slot, then run COMMAND in the background.
spoold_go() {
    local _spoold_text _spoold_key
    (($# && _spoold_caller == BASHPID)) || _spoold_prepare $# || return
    builtin printf -v _spoold_text '%q ' "$@"
    _spoold_request go || return
    # The outer subshell is there to report, whatever the command does to its own.
    {
        _spoold_inside=1
        [[ -z $_spoold_text ]] || eval "$_spoold_text"
        if [[ $1 == @(.|builtin|command|eval|exec|exit|return|source|*env|*setsid) ]] ||
            builtin declare -F -- "$1" >&0 2>&0; then
            _spoold_detach "$@"
        else
            # A program needs no subshell of its own, and is a tenth faster without. Bash would
            # announce its death by a signal, so stderr, if there is one, is parked on 0.
            {
                SPOOLD_GO=$BASHPID.$_spoold_key "$@" 2>&0 </dev/null {_spoold_requests}>&- \
                    {_spoold_notes}>&- {_spoold_replies}<&- || _spoold_key+=" $?"
            } 0>&2 2>&- || _spoold_detach "$@"
        fi
        builtin echo "end $_spoold_key" >&"$_spoold_notes"
    } <>/dev/null &
    builtin echo "run $_spoold_key $!" >&"$_spoold_notes"
    disown "$!" 2>&- || :
}

# For code that bash runs itself, which may exit or exec, and for programs that shed what they are
# found by. After `&`, `set -e` still holds within a function.
_spoold_detach() {
    "$@" </dev/null {_spoold_requests}>&- {_spoold_notes}>&- {_spoold_replies}<&- &
    builtin echo "run $_spoold_key $BASHPID $!" >&"$_spoold_notes"
    wait "$!" 2>&- || _spoold_key+=" $?"
}

# spoold_wait: wait for every command, and fail if any has failed since the last spoold_wait.
spoold_wait() {
    local _spoold_text='' _spoold_key
    ((_spoold_inside)) && return
    ((_spoold_caller == BASHPID)) || _spoold_prepare 1 || return
    local _spoold_status=$_spoold_earlier
    _spoold_earlier=0
    _spoold_request wait && return "$_spoold_status"
}

# Send _spoold_text, and get back _spoold_key and _spoold_text. A refusal is printed and returned.
_spoold_request() {
    local _spoold_number=$((++_spoold_serial)) _spoold_head=
    ((${#_spoold_text} <= 200)) || _spoold_send_pieces
    builtin printf '%s\n' "$1 $BASHPID $_spoold_number $_spoold_text" >&"$_spoold_requests"
    IFS=' ' builtin read -r -d '' -u "$_spoold_replies" _spoold_head _spoold_key _spoold_text || :
    [[ $_spoold_head == "$_spoold_number:0" ]] || _spoold_read_on
}

# Subshells share the pipe, and only a short write is sure to stay in one piece.
_spoold_send_pieces() {
    _spoold_text=${_spoold_text:0:4096}
    while ((${#_spoold_text} > 200)); do
        builtin printf '%s\n' "text $BASHPID ${_spoold_text:0:200}" >&"$_spoold_requests"
        _spoold_text=${_spoold_text:200}
    done
}

# A signal may end a read, and a trap may leave the reply to an earlier request in the pipe.
_spoold_read_on() {
    while [[ $_spoold_head != "$_spoold_number:"* ]]; do
        IFS=' ' builtin read -r -d '' -u "$_spoold_replies" _spoold_head _spoold_key _spoold_text ||
            (($? > 128)) || _spoold_lost || return
    done
    [[ $_spoold_head == *:0 ]] || printf '%s' "$_spoold_text" >&2
    return "${_spoold_head#*:}"
}

_spoold_lost() {
    _spoold_broker='' _spoold_caller=0
    echo 'spoold: the fan-out was interrupted, so nothing more is started until the eval is repeated.' >&2
    return 1
}

# _spoold_prepare WORDS: before a process's first request.
_spoold_prepare() {
    if (($1 == 0)); then
        echo 'spoold: spoold_go needs a command.' >&2
        return 2
    elif ((_spoold_inside)); then
        # A command that shared the slots of the loop that started it could deadlock.
        eval "$("${_spoold_again[@]}" || echo "(exit $?)")"
    elif [[ -n $_spoold_broker ]]; then
        _spoold_connect
    else
        _spoold_lost
    fi
}

# Give this process a pipe of its own for replies, so that a loop may run in a pipeline.
_spoold_connect() {
    local _spoold_pipe
    exec {_spoold_pipe}<> <(:)
    builtin echo "hello $BASHPID $_spoold_pipe" >&"$_spoold_requests"
    until builtin read -r -t 1 -u "$_spoold_pipe" _; do
        [[ $_spoold_broker -ef /dev/fd/$_spoold_requests ]] || _spoold_lost || return
    done
    # With the broker as its only writer, the pipe ends when the broker does.
    _spoold_open _spoold_replies '<' "/dev/fd/$_spoold_pipe"
    exec {_spoold_pipe}>&-
    _spoold_caller=$BASHPID
}

# _spoold_open VARIABLE OPERATOR PATH: at a number that scripts do not pick, unlike bash's own 10.
_spoold_open() {
    local _spoold_fd=143
    while [[ -e /dev/fd/$_spoold_fd ]]; do ((_spoold_fd++)); done
    eval "exec $_spoold_fd$2\"\$3\" && $1=$_spoold_fd"
}

# _spoold_begin REQUESTS NOTES COMMAND...: the broker's pipes, and how to start another like it.
_spoold_begin() {
    local _spoold_before=0
    # Under `set -a` a child script inherits our variables, but not $$.
    if [[ ${_spoold_inside-} == 0 && ${_spoold_script-} == "$$" ]]; then
        # The last broker's commands must not slip past the next spoold_wait.
        [[ ! $_spoold_broker -ef /dev/fd/$_spoold_requests ]] || spoold_wait || _spoold_before=1
        exec {_spoold_requests}>&- {_spoold_notes}>&- {_spoold_replies}<&-
    fi
    _spoold_broker=$1 _spoold_again=("${@:3}") _spoold_script=$$
    _spoold_serial=0 _spoold_caller=0 _spoold_inside=0 _spoold_earlier=$_spoold_before
    # Open for reading too, or a write after the broker's death would kill the script.
    _spoold_open _spoold_requests '<>' "$1" && _spoold_open _spoold_notes '<>' "$2" &&
        _spoold_connect
}
