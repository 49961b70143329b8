"""Starts the guard by path, in an interpreter that sees only the standard library and this tree."""

import os
import sys

sys.path.append(os.path.normpath(f"{__file__}/../../.."))

from spoold.guard.server import main

main(*sys.argv[1:])
