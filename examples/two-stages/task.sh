#!/bin/sh
# One task, named STAGE.NUMBER by its argument, or by its own name when it is a copy.
name=${1:-$(basename "$0" .sh)}
date "+%F %T.%6N started $name"
case $name in *.1) sleep "${SLEEP:-2}" ;; esac
date "+%F %T.%6N ended $name"
