#!/bin/bash
# A FIFO holds one token for each slot. A task takes one to start, and puts it back when it ends.
set -eu

task() {
    date "+%F %T.%6N started $1"
    sleep "${SLEEP:-5}"
    date "+%F %T.%6N ended $1"
}

fifo=$(mktemp -u)
mkfifo "$fifo"
exec 3<>"$fifo"
rm "$fifo"
trap 'trap - INT; kill 0' INT
for _ in $(seq "${SLOTS:-10}"); do echo >&3; done

for number in $(seq "${COUNT:-99}"); do
    read -r -u 3
    {
        task "$number"
        echo >&3
    } &
done
wait
echo "total: ${SECONDS}s"
