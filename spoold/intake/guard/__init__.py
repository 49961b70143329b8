"""The guard: a small process that keeps a dropped script when its name is written again.

It is a process of its own so that it never waits for the daemon, and works on through a restart.
It tells the daemon nothing: what it saves, it leaves in the spool, under the names in copies.py.
"""

from typing import Literal

# How well a spool's scripts are kept when a name is written again before it is taken.
Protection = Literal["full", "partial", "none"]
