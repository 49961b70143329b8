"""The rule itself. Each check returns its breaches as sentences, and so nothing if all is well.

The evidence is what an administrator has: the trace of what ran, the alerts, the files on disk,
and the answers of `list` and `show`.
"""

import os
import re
import time
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

from spoold.protocol.queries import Show
from tests.accounting.writers import UNLINKING

PATIENCE = 20  # for alerts and moves, which follow the end of a task
WITHDRAWN_AFTER = 0.25  # a file whose name is not back by then was removed, and not overwritten


def wait_for(check):
    """Return a check's breaches, as soon as it has none or else when it has had its time."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        if not check():
            return []
        time.sleep(0.1)
    return check()


def bad_runs(runs, writes, unguarded):
    """No write runs twice. A run is one whole write, and any that were appended to it.

    Only the guard keeps two writers of a name apart. `unguarded` has the words of the writes that
    shared a name in a round in which its lapse was reported.
    """
    by_word = {write.word: write for write in writes}
    breaches, times = [], Counter()
    for run in runs:
        words = [token[1:] for token in run[::2]]
        is_whole = run and run == [token for word in words for token in (f"<{word}", f"{word}>")]
        is_mix = not is_whole or any(by_word[word].way != ">>" for word in words[1:])
        if is_mix and run and {token.strip("<>") for token in run} <= unguarded:
            continue
        if is_mix:
            breaches.append(f"a mix or a part ran: {' '.join(run)}")
        times.update(set(words))
    return breaches + [f"it ran {n} times: {by_word[word]}" for word, n in times.items() if n > 1]


def unaccounted(host, uploads):
    """Each write that exited 0 ran, or has an alert, or is a task that its owner cancelled."""
    alerts = host.alerts()
    seen = {token[1:] for run in host.runs() for token in run[::2]}
    seen |= {word for word, paths in _files(host).items() if any(_named(p, alerts) for p in paths)}
    writes = [write for write in host.writes() if write.is_upload == uploads]
    if has_lapsed(alerts, uploads):
        writes = _with_a_name_of_their_own(writes)
    missing = [write for write in writes if write.status == 0 and write.word not in seen]
    if not missing:
        return []
    # What is not kept anywhere has only its name to go by: each report answers for one write.
    reports = Counter(alert.name for alert in alerts if alert.task)
    for task in _tasks(host, "--state", "cancelled"):
        script = "" if uploads else host.daemon.run("show", "--script", task["id"]).stdout
        missing = [write for write in missing if f'<{write.word}"' not in script]
        reports[task["name"]] += uploads
    if any("--state skipped" in alert.report for alert in alerts):
        reports.update(task["name"] for task in _tasks(host, "--state", "skipped"))
    for write in writes:
        reports[write.name] += _may_have_withdrawn(write)
    # Where the guard cannot tell which name was hit, a report names several: "a.sh or b.sh".
    lost = Counter(write.name for write in missing)
    for names in [alert.name.split(" or ") for alert in alerts if " or " in alert.name]:
        reports[max(names, key=lambda name: lost[name] - reports[name])] += 1
    return _beyond(reports, missing, "neither ran nor were reported")


def vanished_uploads(host):
    """An upload is gone only if another took its name, and that has an alert."""
    files = _files(host)
    uploads = [write for write in host.writes() if write.is_upload and write.status == 0]
    if has_lapsed(host.alerts(), uploads=True):
        uploads = _with_a_name_of_their_own(uploads)
    rejections = Counter(alert.name for alert in host.alerts() if alert.state == "rejected")
    rejections.update(write.name for write in uploads if _may_have_withdrawn(write))
    return _beyond(rejections, [w for w in uploads if w.word not in files], "are nowhere")


def misplaced_uploads(host):
    """Each upload is in one place, which `show` or an alert names, and is `done` only if it ran."""
    files, alerts = _files(host), host.alerts()
    ran = {run[0][1:] for run in host.runs() if run}
    tasks = [task for task in _tasks(host) if task["kind"] == "data"]
    shown = {host.daemon.ask(Show(task["id"]))["file"]: task["state"] for task in tasks}
    breaches = []
    for write in host.writes():
        if not write.is_upload or not (paths := files.get(write.word)):
            continue
        state = shown.get(str(paths[0]))
        if len(paths) > 1:
            breaches.append(f"an upload is in several places: {paths}")
        elif not state and not _named(paths[0], alerts):
            breaches.append(f"neither `show` nor an alert names {paths[0]}")
        elif not (".done" in paths[0].parts) == (state == "succeeded") <= (write.word in ran):
            breaches.append(f"{paths[0]} is the wrong place for an upload whose task is {state}")
    return breaches


def leftovers(host):
    """Once every task has ended, no file is claimed, or waits to be."""
    resting = {".done", ".failed", ".rejected"}
    paths = {path for paths in _files(host).values() for path in paths}
    return [f"it is left over: {path}" for path in sorted(paths) if resting.isdisjoint(path.parts)]


def has_lapsed(alerts, uploads=False):
    """Tell whether somebody was told that files may have been lost for want of the guard."""
    words = f"{'uploads' if uploads else 'scripts'} may have been lost"
    return any(words in alert.report for alert in alerts)


def unguarded_words(host):
    writes = [write for write in host.writes() if not write.is_upload]
    shared = {w.word for w in writes} - {w.word for w in _with_a_name_of_their_own(writes)}
    return shared if has_lapsed(host.alerts()) else set()


def _with_a_name_of_their_own(writes):
    """These need no guard, so its lapse does not excuse their loss."""
    return [write for write in writes if write.name.startswith(write.word)]


def _may_have_withdrawn(write):
    return write.way in UNLINKING and write.seconds > WITHDRAWN_AFTER


def _beyond(reports, writes, what):
    by_name = defaultdict(list)
    for write in writes:
        by_name[write.name].append(f"{write.word} by {write.way}")
    return [
        f"{len(lost) - reports[name]} of these writes to {name} {what}: {', '.join(lost)}"
        for name, lost in by_name.items()
        if len(lost) > reports[name]
    ]


def _named(path, alerts):
    """Tell whether an alert names a file, or is no task's and names the folder that holds it."""
    folder = re.compile(rf"{re.escape(str(path.parent))}/?(?![\w/]|\.\w)")
    return any(
        str(path) in alert.report or (not alert.task and folder.search(alert.report))
        for alert in alerts
    )


def _tasks(host, *flags):
    return [
        task for task in host.daemon.tasks(*flags) if task["name"].startswith(f"r{host.round}v")
    ]


def _files(host):
    """Return the files that hold each word of this round."""
    found = defaultdict(list)
    for path in _walk(host.places):
        with suppress(FileNotFoundError):
            for word in set(re.findall(rf"r{host.round}v\d+w\d+", path.read_text())):
                found[word].append(path)
    return found


def _walk(directory):
    for parent, _, names in os.walk(directory):
        yield from (Path(parent, name) for name in names)
