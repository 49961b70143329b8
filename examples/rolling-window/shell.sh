#!/bin/bash
# The original's loop, with spoold counting the slots in place of the FIFO.
set -eu

task() {
    date "+%F %T.%6N started $1"
    sleep "${SLEEP:-5}"
    date "+%F %T.%6N ended $1"
}

trap 'trap - INT; kill 0' INT
eval "$(spoold shell -j "${SLOTS:-10}")"
for number in $(seq "${COUNT:-99}"); do
    spoold_slot
    task "$number" &
done
wait
echo "total: ${SECONDS}s"
