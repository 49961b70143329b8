"""One trial: each fault once, in an order and among writes that a seed chooses."""

from collections import Counter

from tests.accounting import audit
from tests.accounting.faults import FAULTS
from tests.accounting.host import Host


def run(daemon, seed, faults=FAULTS):
    """Return the breaches of the first round that has any, and figures on what was tried.

    Each round is audited by itself, so that one round's alert excuses no other's loss.
    """
    host, writes, unguarded, figures = Host(daemon, seed), [], set(), Counter()
    for fault in host.chance.sample(faults, len(faults)):
        host.begin_round()
        fault(host)
        daemon.open()
        host.until_ended(host.script_queue)
        host.until_ended(host.upload_queue)
        writes += host.writes()
        breaches = audit.wait_for(lambda: _unsettled(host))
        unguarded |= audit.unguarded_words(host)
        breaches += audit.bad_runs(host.runs(), writes, unguarded)
        figures["rounds"] += 1
        figures["rounds with a lapse of the guard"] += audit.has_lapsed(host.alerts())
        figures["rejected tasks"] += sum(alert.state == "rejected" for alert in host.alerts())
        if breaches:
            where = f"seed {seed}, round {host.round}, {fault.__name__}"
            return [f"{where}: {breach}" for breach in breaches], figures
    daemon.stop()
    figures["writes that exited 0"] = sum(write.status == 0 for write in writes)
    figures["runs"] = len(host.runs())
    breaches = audit.bad_runs(host.runs(), writes, unguarded)
    return [f"seed {seed}: {breach}" for breach in breaches], figures


def _unsettled(host):
    return (
        audit.leftovers(host)
        or audit.unaccounted(host, uploads=False)
        or audit.unaccounted(host, uploads=True)
        or audit.vanished_uploads(host)
        or audit.misplaced_uploads(host)
    )
