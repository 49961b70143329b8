#!/bin/bash
# Usage: drop.sh [SPOOL]. The daemon must be running, with `slots = 10`.
set -eu

spool=${1:-/var/spool/spoold}
names=()
for number in $(seq "${COUNT:-99}"); do
    # A dropped script gets a clean environment, so its header has to carry the variable.
    sed "1a # spoold: env=SLEEP=${SLEEP:-5}" "$(dirname "$0")/task.sh" >"$spool/$number.sh"
    names+=("$number.sh")
done

spoold wait "${names[@]}"
echo "total: ${SECONDS}s"
