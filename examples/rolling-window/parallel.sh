#!/bin/bash
set -eu

seq "${COUNT:-99}" | spoold parallel -q -j "${SLOTS:-10}" "$(dirname "$0")/task.sh"
echo "total: ${SECONDS}s"
