"""How the daemon starts the guard, and what the two say to each other."""

import os
import struct
import sys

from spoold.guard import Protection

COMMAND = [sys.executable, "-I", "-S", "-Xutf8", f"{os.path.dirname(__file__)}/__main__.py"]

# An order is a letter, the daemon's number for a spool, and the paths that a hot folder skips.
# The answer is that spool's protection, and whether all that was written so far is safe.
# An order to add a spool comes with its descriptor. The answer to ADD_LOCAL may bring a bypass.
ORDER, ANSWER = struct.Struct("=ci"), struct.Struct("=B?")
ADD_LOCAL, ADD_REMOTE, ADD_HOT, REMOVE = b"+", b"r", b"h", b"-"
ASK, STAND_BY, TAKE_OVER = b"?", b"s", b"t"
QUIT = b"q"  # a guard of any version obeys this one
PROTECTIONS = list(Protection)  # an answer holds an index of this
