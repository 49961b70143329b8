#!/bin/sh
# One task. It goes by its argument, or by its own name when it is a copy.
name=${1:-$(basename "$0" .sh)}
date "+%F %T.%6N started $name"
sleep "${SLEEP:-5}"
date "+%F %T.%6N ended $name"
