# shellcheck shell=bash
# shellcheck disable=SC2030,SC2031  # a command's subshell forgets the broker on purpose
# What `spoold shell` prints. The slots are counted by one spoold process, the broker, which these
# functions talk to through pipes. A command sees every variable here, hence the prefix on each.

# spoold_go COMMAND [ARGUMENT]...: wait for a slot, then run COMMAND in the background.
spoold_go() {
    if (($# == 0)); then
        echo 'spoold: spoold_go needs a command.' >&2
        return 2
    fi
    if [[ -z ${_spoold_requests-} ]]; then
        # Within a command that spoold_go started. Sharing the outer slots could deadlock.
        eval "$("${_spoold_again[@]}")" || return
    fi
    local _spoold_text _spoold_answer
    printf -v _spoold_text '%q ' "$@"
    _spoold_request go "${_spoold_text:0:4096}" || return
    local _spoold_key=${_spoold_answer%% *}
    # The outer subshell is there to report, whatever the command does to its own.
    {
        local _spoold_status=0 _spoold_reports=$_spoold_requests
        exec {_spoold_replies}<&-
        eval "${_spoold_answer#* }"
        _spoold_requests=
        "$@" {_spoold_reports}>&- &
        printf 'run %s %s %s\n' "$_spoold_key" "$BASHPID" "$!" >&"$_spoold_reports"
        wait "$!" 2>/dev/null || _spoold_status=$?
        printf 'end %s %s\n' "$_spoold_key" "$_spoold_status" >&"$_spoold_reports"
    } </dev/null &
    printf 'run %s %s\n' "$_spoold_key" "$!" >&"$_spoold_requests"
    disown "$!" 2>/dev/null || :
}

# spoold_wait: wait for every command, and fail if any has failed since the last spoold_wait.
spoold_wait() {
    local _spoold_answer
    [[ -z ${_spoold_requests-} ]] || _spoold_request wait ''
}

# Send a request, and put the reply in _spoold_answer. A refusal is printed and returned.
_spoold_request() {
    local _spoold_text=$2 _spoold_number=$((++_spoold_serial)) _spoold_reply=
    [[ $_spoold_caller == "$BASHPID" ]] || _spoold_connect
    if [[ -n $_spoold_broker ]]; then
        # Subshells share this pipe, and only a short write is sure to stay in one piece.
        while ((${#_spoold_text} > 200)); do
            printf 'text %s %s\n' "$BASHPID" "${_spoold_text:0:200}"
            _spoold_text=${_spoold_text:200}
        done >&"$_spoold_requests"
        printf '%s %s %s %s\n' "$1" "$BASHPID" "$_spoold_number" "$_spoold_text" \
            >&"$_spoold_requests"
    fi
    # A trap may have cut an earlier request short, and left its reply in the pipe.
    while [[ -n $_spoold_broker && $_spoold_reply != "$_spoold_number "* ]]; do
        IFS= read -r -d '' -u "$_spoold_replies" _spoold_reply || (($? > 128)) || _spoold_broker=
    done
    if [[ -z $_spoold_broker ]]; then
        echo 'spoold: the fan-out was interrupted, so nothing more is started.' >&2
        return 1
    fi
    _spoold_reply=${_spoold_reply#* }
    _spoold_answer=${_spoold_reply#* }
    [[ $_spoold_reply == '0 '* ]] && return
    printf '%s' "$_spoold_answer" >&2
    return "${_spoold_reply%% *}"
}

# Give this process a pipe of its own for replies, so that a loop may run in a pipeline.
_spoold_connect() {
    local _spoold_pipe
    _spoold_caller=$BASHPID
    [[ -n $_spoold_broker ]] || return 0
    exec {_spoold_pipe}<> <(:)
    printf 'hello %s %s\n' "$BASHPID" "$_spoold_pipe" >&"$_spoold_requests"
    until read -r -t 1 -u "$_spoold_pipe" _; do
        [[ /proc/$_spoold_broker/fd/$_spoold_door -ef /dev/fd/$_spoold_requests ]] && continue
        _spoold_broker=
        break
    done
    # With the broker as its only writer, the pipe ends when the broker does.
    exec {_spoold_replies}<"/dev/fd/$_spoold_pipe" {_spoold_pipe}>&-
}

# _spoold_begin PID FD COMMAND...: the broker, its pipe, and how to start another like it.
_spoold_begin() {
    [[ -z ${_spoold_requests-} ]] || exec {_spoold_requests}>&- {_spoold_replies}<&-
    _spoold_broker=$1 _spoold_door=$2 _spoold_again=("${@:3}") _spoold_serial=0
    # Open for reading too, or a write after the broker's death would kill the script.
    exec {_spoold_requests}<>"/proc/$1/fd/$2" && _spoold_connect
}
