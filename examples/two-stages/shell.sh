#!/bin/bash
# A loop over a function, with a barrier after each stage.
set -eu

log() { date "+%F %T.%6N $*"; }

task() {
    log started "$1"
    if [[ $1 == *.1 ]]; then sleep "${SLEEP:-2}"; fi
    log ended "$1"
}

stage() {
    for number in $(seq "$2"); do
        log queued "$1.$number"
        spoold_slot
        task "$1.$number" &
    done
    wait
}

eval "$(spoold shell -j "${SLOTS:-4}")"
stage 1 "${FIRST:-20}"
stage 2 "${SECOND:-5}"
echo "total: ${SECONDS}s"
