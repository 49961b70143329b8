import re
import tempfile

from hypothesis import given
from hypothesis import strategies as st

from spoold.runner import output

LIMIT = output.MIN_LIMIT


def read_all(directory):
    offset, whole = 0, b""
    while (piece := output.read(directory, "stdout", offset, 300))[0]:
        whole, offset = whole + piece[0], piece[1]
    return whole


@given(st.lists(st.integers(1, 900), max_size=12))
def test_all_is_kept_up_to_the_limit_and_past_it_the_head_and_the_tail(lengths):
    stream = b"".join(b"%05d\n" % number for number in range(2000))[: sum(lengths)]
    with tempfile.TemporaryDirectory() as directory:
        writer, rest = output.Writer(directory, "stdout", LIMIT), stream
        for length in lengths:
            writer.write(rest[:length])
            rest = rest[length:]
        writer.close()
        kept, last_lines = read_all(directory), output.tail(directory, "stdout", 2)

    assert len(kept) <= LIMIT
    assert last_lines == stream.decode().splitlines()[-2:]
    if len(stream) <= LIMIT * 0.9:
        assert kept == stream
    elif kept != stream:
        head, tail = re.split(rb"\n\[spoold: .* left out\]\n", kept)
        assert stream.startswith(head) and stream.endswith(tail)
        assert min(len(head), len(tail)) > LIMIT / 5
