#!/bin/bash
# A sub-directory whose name starts with a digit is a stage.
set -eu

batch=$(mktemp -d)
trap 'rm -r "$batch"' EXIT
mkdir "$batch/1" "$batch/2"
for name in $(seq -f 1.%g "${FIRST:-20}") $(seq -f 2.%g "${SECOND:-5}"); do
    cp "$(dirname "$0")/task.sh" "$batch/${name%.*}/$name.sh"
done

spoold run -j "${SLOTS:-4}" "$batch"
