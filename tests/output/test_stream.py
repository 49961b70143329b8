"""The files of an attempt's output: what is kept, and how it is read back."""

import os
import re
import tempfile
from itertools import groupby

from hypothesis import given
from hypothesis import strategies as st

from spoold.model.launch import Launch
from spoold.model.output import MIN_LIMIT, Cursor
from spoold.output import reader
from spoold.output.stream import Writer, files, tail
from spoold.output.writer import AttemptWriter

LIMIT = MIN_LIMIT
NUMBERS = b"".join(b"%05d\n" % number for number in range(8000))
MARK = rb"\n\[spoold: .* left out\]\n"
START = Cursor()


def spans(directory, cursor=START):
    return [*reader.read(directory, cursor, is_growing=True, timed=True)]


def read_all(directory, cursor=START):
    return b"".join(span.data for span in spans(directory, cursor))


def last_lines(directory, number):
    search = reader.last_lines(directory, number)
    try:
        while True:
            next(search)
    except StopIteration as found:
        return read_all(directory, found.value)


@given(st.lists(st.integers(1, 900), max_size=12))
def test_all_is_kept_up_to_the_limit_and_past_it_the_head_and_the_tail(lengths):
    stream = NUMBERS[: sum(lengths)]
    with tempfile.TemporaryDirectory() as directory:
        writer, rest = Writer(directory, "stdout", LIMIT), stream
        for length in lengths:
            writer.write(rest[:length])
            rest = rest[length:]
        writer.close()
        kept, last = read_all(directory), tail(directory, "stdout", 2)

    assert len(kept) <= LIMIT
    assert last == stream.decode().splitlines()[-2:]
    if len(stream) <= LIMIT * 0.9:
        assert kept == stream
    elif kept != stream:
        head, end = re.split(MARK, kept)
        assert stream.startswith(head) and stream.endswith(end)
        assert min(len(head), len(end)) > LIMIT / 5


@given(st.lists(st.tuples(st.integers(0, 4000), st.integers(LIMIT, 12000)), max_size=10))
def test_a_limit_that_changes_is_obeyed_at_once_and_leaves_a_head_and_a_tail(steps):
    with tempfile.TemporaryDirectory() as directory:
        writer = Writer(directory, "stdout", LIMIT)
        for length, writer.limit in steps:
            writer.write(NUMBERS[writer.offset : writer.offset + length])
            on_disk = sum(os.path.getsize(entry) for entry in files(directory))
            assert on_disk == writer.kept <= writer.limit
        writer.close()
        parts, stream = re.split(MARK, read_all(directory)), NUMBERS[: writer.offset]

    assert not writer.problem
    assert stream.startswith(parts[0]) and stream.endswith(parts[-1])
    assert all(part in stream for part in parts)
    assert not stream or (parts[0] and parts[-1])


@given(st.lists(st.integers(1, 900), max_size=12), st.integers(0, 3000))
def test_nothing_is_dropped_that_a_reader_still_needs(lengths, needed_from):
    with tempfile.TemporaryDirectory() as directory:
        writer = Writer(directory, "stdout", LIMIT)
        for length in lengths:
            writer.write(NUMBERS[writer.offset : writer.offset + length], needed_from)
        writer.close()
        assert read_all(directory, Cursor(needed_from)) == NUMBERS[needed_from : writer.offset]


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(1, 4)), max_size=30), st.integers(0, 40))
def test_both_streams_are_read_in_their_order_from_any_point(writes, number):
    lines = iter(NUMBERS.splitlines(keepends=True))
    written = [(stream, b"".join(next(lines) for _ in range(count))) for stream, count in writes]
    whole = b"".join(data for _, data in written)
    with tempfile.TemporaryDirectory() as root:
        os.mkdir(f"{root}/output")
        directory = f"{root}/output/0/1/1"
        blank = Launch._make(None for _ in Launch._fields)
        writer = AttemptWriter(blank._replace(output=directory, max_output=1 << 20))
        for stream, data in written:
            writer.write(stream, data)
        writer.close()
        found = spans(directory)

        assert b"".join(span.data for span in found) == whole
        assert [*dict(groupby(s.stream for s in found))] == [*dict(written)]
        for place, span in enumerate(found, 1):
            assert spans(directory, span.after) == found[place:]
        assert last_lines(directory, number) == whole[max(len(whole) - 6 * number, 0) :]


def test_output_without_an_index_gives_stdout_and_then_stderr(tmp_path):
    (tmp_path / "stdout.0").write_text("a\nb\n")
    (tmp_path / "stderr.0").write_text("c\nunended")
    assert read_all(tmp_path) == b"a\nb\nc\nunended"
    assert last_lines(tmp_path, 3) == b"b\nc\nunended"
