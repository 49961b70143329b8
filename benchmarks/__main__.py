import compileall
import os
import platform
import shutil
import sqlite3
import sys

import spoold
from benchmarks import (
    clients,
    confinement,
    ending,
    footprint,
    intake,
    jobs,
    limits,
    output,
    rates,
    response,
    scale,
    sharing,
    workloads,
)

SUITES = {
    "rates": rates.run,
    "many": rates.many,
    "slow-disk": rates.slow_disk,
    "busy": response.busy,
    "latency": response.latency,
    "commands": response.commands,
    "scale": scale.run,
    "sharing": sharing.run,
    "queues": intake.queues,
    "chain": intake.chain,
    "hot-folder": intake.hot_folder,
    "waits": limits.waits,
    "refusals": limits.refusals,
    "ending": ending.run,
    "jobs": jobs.run,
    "confinement": confinement.run,
    "submit": clients.submit,
    "list": clients.listing,
    "followers": output.followers,
    "log": output.large_batch,
    "relay": output.relay,
    "memory": footprint.memory,
    "idle": footprint.idle,
    "workloads": workloads.run,
}

chosen = sys.argv[1:] or list(SUITES)
if unknown := set(chosen) - SUITES.keys():
    sys.exit(f"There is no {', '.join(unknown)}. Choose from: {', '.join(SUITES)}")
if {"rates", "many"} & {*chosen} and not all(map(shutil.which, ("parallel", "tsp"))):
    sys.exit("The peers are missing. Run: apt install parallel task-spooler")

os.umask(0o022)
compileall.compile_dir(spoold.__path__[0], quiet=1)  # as an install does, and Python may not
print(
    f"{len(os.sched_getaffinity(0))} cores ({platform.machine()}), load {os.getloadavg()[0]:.1f}, "
    f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}"
)
for name in chosen:
    SUITES[name]()
