#!/bin/bash
set -eu

seq "${COUNT:-99}" | spoold xargs -n 1 -P "${SLOTS:-10}" "$(dirname "$0")/task.sh"
echo "total: ${SECONDS}s"
