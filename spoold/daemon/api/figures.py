"""What `top`, `timeline` and `metrics` are drawn from."""

import math
import time
from collections import Counter, defaultdict
from itertools import accumulate

from spoold.model.task import Attempt, State, Task
from spoold.protocol.bars import MAX_BARS, MAX_NAME, Bar, TimelineReport
from spoold.protocol.queries import Timeline
from spoold.protocol.reports import ActivityReport, Pace, QueueMetrics, QueueStatus, StatusReport
from spoold.scheduler.queues import Queues
from spoold.store import batches
from spoold.store.attempts import DURATION_BOUNDS
from spoold.store.history import History

_MINUTE, _HOUR = 60.0, 3600.0
_SAMPLE = 500
_ENOUGH = 10  # so many attempts in the last minute say more than the hour before
_ENDINGS = [state for state in State if state not in (State.QUEUED, State.RUNNING, State.RELEASED)]


def activity(history: History, status: StatusReport) -> ActivityReport:
    """Add the pace of each queue to a status."""
    now = time.time()
    sample = history.attempts_since(now - _HOUR, _SAMPLE)
    ends = [each.ended_at for _, each in sample if each.ended_at]
    reach = max(now - min(ends), 0.001) if len(ends) == _SAMPLE else _HOUR
    by_queue: defaultdict[str, list[Attempt]] = defaultdict(list)
    for task, attempt in sample:
        by_queue[task.queue].append(attempt)
    paces = {queue.name: pace(queue, by_queue[queue.name], now, reach) for queue in status.queues}
    return ActivityReport(status, paces)


def pace(queue: QueueStatus, attempts: list[Attempt], now: float, reach: float = _HOUR) -> Pace:
    """Work out how many attempts end a minute, and how long the rest will take if they are alike.

    `attempts` are those that run, and all that ended in the last `reach` seconds.
    """
    ended = [each for each in attempts if each.ended_at]
    latest = [each for each in ended if now - (each.ended_at or 0) <= _MINUTE]
    ended, window = (latest, _MINUTE) if len(latest) >= _ENOUGH else (ended, _HOUR)
    if not ended:
        return Pace(None, None)
    period = min(max(now - min(each.started_at for each in ended), 1.0), window, reach)
    typical = sum(each.duration or 0 for each in ended) / len(ended)
    running = [each for each in attempts if not each.ended_at]
    rests = [(max(typical - (now - each.started_at), 0), each.weight) for each in running]
    work = sum(rest * weight for rest, weight in rests)
    if waiting := queue.counts[State.QUEUED] + queue.dropped:
        work += waiting * sum((each.duration or 0) * each.weight for each in ended) / len(ended)
    left = None
    # If tasks wait and none runs, it is not for slots that they wait.
    if work and running and queue.slots and not (waiting and queue.obstacle):
        left = max(work / queue.slots, typical if waiting else 0, *(rest for rest, _ in rests))
    return Pace(_MINUTE * len(ended) / period, left)


def timeline(history: History, queues: Queues, request: Timeline) -> TimelineReport:
    if request.id is None:
        title, found = None, history.attempts_since(request.since, MAX_BARS + 1, request.queue)
    else:
        task = history.task(request.id)
        last = task.id + batches.size(history.db, task)
        title, found = task.label, history.attempts_between(task.id, last, MAX_BARS + 1)
    now = time.time()
    bars = [_bar(task, each, now) for task, each in found if request.queue in (None, task.queue)]
    bars.sort(key=lambda bar: bar.end)
    slots = {name: queues.slots(name) for name in queues.config.queues}
    return TimelineReport(title, bars[-MAX_BARS:], slots, cut=len(found) > MAX_BARS)


def _bar(task: Task, attempt: Attempt, now: float) -> Bar:
    name, half = task.name, MAX_NAME // 2
    if len(name) > MAX_NAME:
        name = f"{name[: half - 1]}…{name[-half:]}"
    start = attempt.started_at
    end = max(attempt.ended_at or now, start)  # the clock may have been set back
    whose = task.id, name, task.queue, task.batch, task.stage
    return Bar(*whose, attempt.number, attempt.slot, attempt.weight, attempt.state, start, end)


def metrics(history: History, queues: Queues) -> list[QueueMetrics]:
    now, ever = history.tallies(), history.tallies("ever")
    taken, configured = history.slots_taken(), queues.config.queues

    def of_queue(name: str) -> QueueMetrics:
        durations = history.durations(name)
        return QueueMetrics(
            name=name,
            slots=queues.slots(name),
            taken=taken[name],
            paused=queues.paused_until(name) > time.time(),
            in_service=name in configured and not configured[name].fault,
            queued=now.get(name, Counter())[State.QUEUED],
            running=now.get(name, Counter())[State.RUNNING],
            ended={state: ever.get(name, Counter())[state] for state in _ENDINGS},
            oldest_queued=history.age_of_oldest_queued(name),
            buckets=_buckets({bound: attempts for bound, attempts, _ in durations}),
            seconds=sum(seconds for _, _, seconds in durations),
        )

    return [*map(of_queue, dict.fromkeys([*configured, *now]))]


def _buckets(counts: dict[float, int]) -> list[tuple[str, int]]:
    totals = accumulate(counts.get(bound, 0) for bound in DURATION_BOUNDS)
    bounds = ["+Inf" if math.isinf(bound) else str(float(bound)) for bound in DURATION_BOUNDS]
    return list(zip(bounds, totals, strict=True))
