#!/bin/bash
# The original's loop, with spoold counting the slots and dealing with Ctrl-C.
set -eu

task() {
    date "+%F %T.%6N started $1"
    sleep "${SLEEP:-5}"
    date "+%F %T.%6N ended $1"
}

eval "$(spoold shell -j "${SLOTS:-10}")"
for number in $(seq "${COUNT:-99}"); do
    spoold_go task "$number"
done
spoold_wait
echo "total: ${SECONDS}s"
