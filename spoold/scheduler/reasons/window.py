"""The key `window`: a queue waits outside its hours."""

from spoold.config.file import Queue
from spoold.model.schedule import Wait
from spoold.model.window import next_opening
from spoold.reporting import text
from spoold.scheduler.reasons import Gate


class OutsideWindow(Gate):
    """Closes a queue until the next of its windows opens."""

    def concerns(self, queue: Queue) -> bool:
        return bool(queue.window)

    def check(self, queue: Queue, now: float) -> Wait | None:
        if (until := next_opening(queue.window, now)) == now:
            return None
        hours = ", ".join(window.text for window in queue.window)
        why = f'queue "{queue.name}" is outside its window ({hours}) {text.until(until, now)}'
        return Wait("window", why, until)
