#!/bin/bash
# Workers take command lines from a list FIFO. A lock FIFO lets only one of them read at a time.
set -eu

log() { date "+%F %T.%6N $*"; }

task() {
    log started "$1"
    if [[ $1 == *.1 ]]; then sleep "${SLEEP:-2}"; fi
    log ended "$1"
}

worker() {
    local line
    while read -r -u 4; do
        read -r -u 3 -t "${IDLE:-0.75}" line || line=
        echo >&4
        [[ -n $line ]] || return 0
        eval "$line"
    done
}

stage() {
    for number in $(seq "$2"); do
        log queued "$1.$number"
        echo "task $1.$number" >&3
    done
    for _ in $(seq "${SLOTS:-4}"); do worker & done
    wait
}

fifos=$(mktemp -d)
mkfifo "$fifos/list" "$fifos/lock"
exec 3<>"$fifos/list" 4<>"$fifos/lock"
rm -r "$fifos"
echo >&4

stage 1 "${FIRST:-20}"
stage 2 "${SECOND:-5}"
echo "total: ${SECONDS}s"
