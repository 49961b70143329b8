#!/bin/sh
echo "Hello from task $SPOOLD_TASK_ID, run as $USER in slot $SPOOLD_SLOT."
