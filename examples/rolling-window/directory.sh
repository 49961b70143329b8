#!/bin/bash
# Every script in a directory is a task.
set -eu

batch=$(mktemp -d)
trap 'rm -r "$batch"' EXIT
for number in $(seq "${COUNT:-99}"); do
    cp "$(dirname "$0")/task.sh" "$batch/$number.sh"
done

spoold run -j "${SLOTS:-10}" "$batch"
