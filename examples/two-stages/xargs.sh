#!/bin/bash
set -eu

task=$(dirname "$0")/task.sh
seq -f 1.%g "${FIRST:-20}" | spoold xargs -n 1 -P "${SLOTS:-4}" "$task"
seq -f 2.%g "${SECOND:-5}" | spoold xargs -n 1 -P "${SLOTS:-4}" "$task"
echo "total: ${SECONDS}s"
