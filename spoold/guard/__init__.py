"""The guard: a small process that keeps a dropped script when its name is written again.

It is a process of its own so that it never waits for the daemon, and works on through a restart.
What it saves, and each loss that it sees, it leaves in the spool under the names in copies.py.

A script can be lost in two ways. Its name may be given to another file, which names.py follows.
Or it may be overwritten in place, which opens.py sees coming if the guard may use fanotify.
In a hot folder nothing is kept: uploads.py only records each file that another is renamed over.
"""

from typing import Literal

# How well a spool's scripts are kept when a name is written again before it is taken.
Protection = Literal["full", "partial", "none"]
