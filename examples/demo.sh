#!/bin/bash
# Starts a daemon on a scratch root, copies twelve scripts in, and shows them run four at a time.
# Then it puts two files into a hot folder, whose handler counts their lines.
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

cat >"$SPOOLD_ROOT/spoold.toml" <<'END'
[queues.reports]
handler = 'wc -l <"$1"'
settle = "200ms"
END
chmod 600 "$SPOOLD_ROOT/spoold.toml"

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

say 'cat spoold.toml'
cat "$SPOOLD_ROOT/spoold.toml"
say 'cp -r march spool.d/reports/ && spoold log march/sales.csv'
mkdir "$SPOOLD_ROOT/march"
seq 31 >"$SPOOLD_ROOT/march/sales.csv"
seq 4 >"$SPOOLD_ROOT/march/returns.csv"
cp -r "$SPOOLD_ROOT/march" "$SPOOLD_ROOT/spool.d/reports/"
spoold wait 'march/*'
spoold log march/sales.csv
say 'ls spool.d/reports/.done/march'
ls "$SPOOLD_ROOT/spool.d/reports/.done/march"
printf '\nTotal time: %d.%d s for the 10 s of work in the scripts.\n' $((took / 1000)) $((took % 1000 / 100))
