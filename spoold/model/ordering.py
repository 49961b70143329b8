"""The order in which tasks that arrive together are accepted."""

from collections.abc import Sequence

from spoold.model.names import among


def needed_first(names: Sequence[str], afters: Sequence[Sequence[str]]) -> list[int]:
    """Return the tasks' positions, each behind those that its `after` names, and else in order.

    An `after` means the newest task of that name, which would otherwise be an earlier run.
    graphlib would not keep the given order, and gives none at all for a cycle.
    """
    positions = {name: position for position, name in enumerate(names)}
    ordered: dict[int, None] = {}
    seen = set()
    stack = list(reversed(range(len(names))))
    while stack:
        position = stack[-1]
        if position in seen:
            ordered[stack.pop()] = None
            continue
        seen.add(position)
        for pattern in afters[position]:
            needed = (positions[name] for name in among(pattern, positions))
            stack += [each for each in needed if each not in seen]
    return list(ordered)
