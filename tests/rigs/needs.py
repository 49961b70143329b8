"""Skipping, with the reason, a test that this machine cannot run."""

import os
import shutil

import pytest


def root():
    if os.geteuid():
        pytest.skip("needs root")


def tools(*names, remedy=".ci/run installs them"):
    path = f"{os.environ['PATH']}:/usr/sbin:/sbin"
    if missing := [name for name in names if not shutil.which(name, path=path)]:
        pytest.skip(f"needs {', '.join(missing)}; {remedy}")
