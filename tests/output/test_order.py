"""Putting what was read from two pipes into the order in which it was written."""

from hypothesis import given
from hypothesis import strategies as st

from spoold.output.order import interleave


@given(st.lists(st.sampled_from(["out", "err", "read", "take"]), max_size=60))
def test_lines_are_put_in_order_whenever_the_pipes_are_read(steps):
    """A round is a read of the pipes and then a take of the signals. Writes come at any moment."""
    pipes, unsorted = {1: b"", 2: b""}, {1: b"", 2: b""}
    written, stored, signals, older, has_read = b"", b"", [], [], False
    for number, step in enumerate([*steps, *["read", "take"] * 3]):
        if step in ("out", "err"):
            pipe, line = 1 if step == "out" else 2, b"%d\n" % number
            pipes[pipe], written, signals = pipes[pipe] + line, written + line, [*signals, pipe]
        elif step == "read" and not has_read:
            unsorted = {pipe: unsorted[pipe] + pipes[pipe] for pipe in pipes}
            pipes, has_read = {1: b"", 2: b""}, True
        elif step == "take" and has_read:
            runs, older = interleave(unsorted, older, signals)
            stored, signals, has_read = stored + b"".join(data for _, data in runs), [], False
    assert stored == written
