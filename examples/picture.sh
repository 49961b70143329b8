#!/bin/bash
# Usage: picture.sh [FILE]. Runs the two-stage workload through a scratch daemon, and draws it.
set -euo pipefail

here=$(dirname "$0")
picture=${1:-$here/../docs/two-stages.svg}

SPOOLD_ROOT=$(mktemp -d)
export SPOOLD_ROOT
unset SPOOLD_QUEUE
spoold serve --slots 4 2>"$SPOOLD_ROOT/journal" &
daemon=$!
trap 'kill "$daemon" && wait "$daemon"; rm -rf "$SPOOLD_ROOT"' EXIT

until grep -qs ' is ready: ' "$SPOOLD_ROOT/journal"; do
    if ! kill -0 "$daemon" 2>/dev/null; then
        cat "$SPOOLD_ROOT/journal" >&2
        exit 1
    fi
    sleep 0.05
done

spoold submit --wait "$here/two-stages/stages.tasks" >/dev/null
spoold timeline stages.tasks --svg "$picture"
spoold timeline stages.tasks
