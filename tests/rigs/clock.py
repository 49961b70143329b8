"""A wall clock that a test sets, as a daemon and its runners alone see it, through libfaketime."""

import os
import sys
import time
from datetime import datetime
from pathlib import Path

import pytest


class Clock:
    def __init__(self, daemon, zone=None):
        """From now on, each start of this daemon is under this clock, and in this time zone."""
        library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
        if not library:
            pytest.skip("needs libfaketime; .ci/run installs it")
        self._offset, python = daemon.root / "offset", daemon.root / "python"
        # Runners get none of the daemon's environment, so the library comes with their interpreter.
        # The guard keeps the true clock, as files' times do: the library breaks its time.sleep.
        python.write_text(
            f"#!/bin/sh\nexport FAKETIME_TIMESTAMP_FILE={self._offset}\n"
            "export FAKETIME_NO_CACHE=1 FAKETIME_DONT_FAKE_MONOTONIC=1 NO_FAKE_STAT=1\n"
            f'export LD_PRELOAD="{library} {os.environ.get("LD_PRELOAD", "")}"\n'
            'case "$*" in */guard/__main__.py*) LD_PRELOAD=${LD_PRELOAD#* }; esac\n'
            f'exec {sys.executable} "$@"\n'
        )
        python.chmod(0o755)
        self.step(0)
        daemon.env |= {"TZ": zone} if zone else {}
        serve = f"import sys; sys.executable = '{python}'; from spoold.cli import main; main()"
        launch, plain = daemon.launch, daemon.command

        def launch_under_clock(*arguments, **options):
            daemon.command = [python, "-c", serve]
            try:
                return launch(*arguments, **options)
            finally:
                daemon.command = plain

        daemon.launch = launch_under_clock

    def step(self, seconds):
        """Set the clock to so many seconds from the true time."""
        (draft := self._offset.with_suffix(".new")).write_text(f"{round(seconds):+}\n")
        draft.rename(self._offset)

    def set(self, moment):
        """Set the clock to a time with its offset, such as "2030-03-31 01:59+01:00"."""
        self.step(datetime.fromisoformat(moment).timestamp() - time.time() + 0.5)
