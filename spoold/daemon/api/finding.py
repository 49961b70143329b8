"""What a TASK on the command line means, given the tasks and what lies in the spools."""

from spoold.errors import NotFound, Refusal
from spoold.intake.survey import Empty, Survey
from spoold.model import names
from spoold.reporting.text import unicode
from spoold.store.history import History

Drop = tuple[str, str]  # a queue and a file's name


def find(
    pattern: str, queue: str | None, history: History, surveys: dict[str, Survey]
) -> tuple[list[int], list[Drop]]:
    """Return the tasks and the drops that a pattern means. A drop is newer than its namesakes."""
    found = history.matching(pattern, queue)
    if [str(task.id) for task in found] == [pattern]:
        return [found[0].id], []
    drops = [(q, name) for q, seen in surveys.items() for name in names.among(pattern, seen.drops)]
    _refuse_left_alone(pattern, surveys, anything_else=bool(found or drops))
    if not found and not drops:
        hint = " of yours. Use sudo to see everyone's" if history.viewer else ""
        if "/" in pattern:
            hint = ". A script's task is named by its base name, without the directory"
        what = f"task {pattern}" if names.is_id(pattern) else f'task named "{pattern[:300]}"'
        raise NotFound(f"there is no {what}{hint}.")
    replaced = {unicode(name) for _, name in drops}
    return [task.id for task in found if task.name not in replaced], drops


def _refuse_left_alone(pattern: str, surveys: dict[str, Survey], anything_else: bool) -> None:
    """Refuse a pattern that means a file which will not run.

    `job*` is not spoilt by an editor's `job.sh~`, but it is by an empty `job.sh`.
    """
    for queue, survey in surveys.items():
        left_alone = survey.left_alone
        for name in names.among(pattern, left_alone):
            if name == pattern or isinstance(left_alone[name], Empty) or not anything_else:
                raise Refusal(
                    f'"{name}" lies in the spool of queue "{queue}" and will not run: '
                    f"{left_alone[name]}."
                )
