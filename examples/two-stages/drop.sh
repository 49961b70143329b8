#!/bin/bash
# Usage: drop.sh [SPOOL]. The daemon must be running, with `slots = 4`.
set -eu

spool=${1:-/var/spool/spoold}

stage() {
    local name names
    mapfile -t names < <(seq -f "$1.%g.sh" "$2")
    for name in "${names[@]}"; do
        # A dropped script gets a clean environment, so its header has to carry the variable.
        sed "1a # spoold: env=SLEEP=${SLEEP:-2}" "$(dirname "$0")/task.sh" >"$spool/$name"
    done
    spoold wait "${names[@]}"
}

stage 1 "${FIRST:-20}"
stage 2 "${SECOND:-5}"
echo "total: ${SECONDS}s"
