"""Trials with many seeds. The root of each that fails is kept.

A seed fixes the writes and the faults, but not their timing.
"""

import argparse
import os
import shutil
import sys
import tempfile
from collections import Counter

from tests.accounting import trial
from tests.accounting.faults import FAULTS
from tests.rigs.daemon import Daemon


def main():
    by_name = {fault.__name__: fault for fault in FAULTS}
    parser = argparse.ArgumentParser(prog="python -m tests.accounting", description=__doc__)
    parser.add_argument("trials", type=int, nargs="?", default=20)
    parser.add_argument("first_seed", type=int, nargs="?", default=1)
    parser.add_argument("--fault", action="append", choices=by_name, help="only this one")
    arguments = parser.parse_args()
    if os.geteuid():
        sys.exit("The guard's full protection needs root.")
    os.umask(0o022)
    faults, totals = [by_name[name] for name in arguments.fault or by_name], Counter()
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.trials):
        daemon = Daemon(tempfile.mkdtemp(prefix="spoold-accounting-"))
        try:
            breaches, figures = trial.run(daemon, seed, faults)
        finally:
            daemon.clean_up()
        totals.update(figures, **{"trials that failed": bool(breaches)})
        if breaches:
            print(*breaches[:10], f"See {daemon.root}", sep="\n", flush=True)
        else:
            shutil.rmtree(daemon.root)
    for name, value in totals.items():
        print(f"{name:35}{value:,}")
    sys.exit(totals["trials that failed"] > 0)


if __name__ == "__main__":
    main()
