#!/bin/bash
# Starts a daemon on a scratch root, copies twelve scripts in, and shows them run four at a time.
set -euo pipefail

here=$(dirname "$0")
SPOOLD_ROOT=$(mktemp -d)
export SPOOLD_ROOT
clean_up() {
    kill -INT "$daemon" 2>/dev/null && wait "$daemon"
    rm -rf "$SPOOLD_ROOT"
}
say() { printf '\n$ %s\n' "$*"; }

mkdir "$SPOOLD_ROOT/jobs"
cp "$here/hello.sh" "$SPOOLD_ROOT/jobs/"
for number in $(seq -w 10); do
    echo 'sleep 1' >"$SPOOLD_ROOT/jobs/backup-$number.sh"
done
echo 'echo "this one fails on purpose" >&2; exit 3' >"$SPOOLD_ROOT/jobs/broken.sh"

say 'spoold serve --slots 4 &'
spoold serve --slots 4 2>&1 &
daemon=$!
trap clean_up EXIT
until [ -S "$SPOOLD_ROOT/run/spoold.sock" ]; do
    kill -0 "$daemon"
    sleep 0.05
done
spoold wait # answered once the daemon is ready

say 'cp jobs/*.sh spool/ && spoold wait'
began=$(date +%s%3N)
cp "$SPOOLD_ROOT"/jobs/*.sh "$SPOOLD_ROOT/spool/"
spoold wait '*.sh' 2>&1 | cat || true # broken.sh makes it fail
took=$(($(date +%s%3N) - began))

say 'spoold list'
spoold list
say 'spoold log hello.sh'
spoold wait 'backup-*.sh' hello.sh
spoold log hello.sh
printf '\nTotal time: %d.%d s for 10 s of work.\n' $((took / 1000)) $((took % 1000 / 100))
