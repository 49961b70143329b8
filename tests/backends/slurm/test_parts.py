"""What needs no cluster."""

import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spoold.backends import slurm
from spoold.backends.slurm import results
from spoold.backends.slurm.commands import SlurmReply
from spoold.backends.slurm.job_dir import JobDir
from spoold.backends.slurm.mirror import OutputMirror
from spoold.backends.slurm.squeue_poller import SqueueEntry
from spoold.config.file import Queue
from spoold.errors import Refusal
from spoold.model.launch import Result
from spoold.model.options import Options
from spoold.model.output import MIN_LIMIT
from spoold.model.retry import judge
from spoold.output.stream import Writer, quarter

LIMIT = MIN_LIMIT


def files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).glob("*")}


@given(st.lists(st.tuples(st.integers(1, 3000), st.booleans()), max_size=8), st.integers(1, 4))
def test_the_mirror_ends_up_with_a_writers_files_whenever_it_looks(writes, factor):
    with tempfile.TemporaryDirectory() as root:
        os.mkdir(f"{root}/node")
        on_node = LIMIT + 4 * quarter(LIMIT) * (factor - 1)
        writers = [
            Writer(f"{root}/node", "stdout", on_node),
            Writer(f"{root}/local", "stdout", LIMIT),
        ]
        folder = JobDir(f"{root}/node", os.geteuid())
        for number, (length, looks) in enumerate([*writes, (0, True)]):
            for writer in writers:
                writer.write(bytes((number + at) % 251 for at in range(length)))
            if looks:  # with a new mirror each time, as after a restart
                OutputMirror(folder, f"{root}/mirror", LIMIT).copy(folder.names())
        for writer in writers:
            writer.close()
        assert files(f"{root}/mirror") == files(f"{root}/local")


@pytest.mark.parametrize(
    ("written", "state", "expected"),
    [
        (Result("exit", signal=9), "OUT_OF_MEMORY", ("failed", "for lack of memory")),
        (None, "OUT_OF_MEMORY", ("failed", "for lack of memory")),
        (Result("exit", signal=9), None, ("failed", "SIGKILL (9)")),
        (Result("exit", signal=15), "PREEMPTED", ("interrupted", "was preempted")),
        (Result("lost"), "TIMEOUT", ("interrupted", "reached Slurm's time limit")),
        (Result("lost"), None, ("interrupted", "was ended from outside")),
        (None, "COMPLETED", ("interrupted", "left no result")),
    ],
)
def test_slurms_word_explains_an_end_that_the_wrapper_cannot(written, state, expected):
    entry = state and SqueueEntry("7", state, "n1", "None")
    ended, reason = judge(results.explained(written, "7", entry), Options(), 0)[:2]
    assert ended == expected[0] and reason.endswith(expected[1])


@pytest.mark.parametrize(
    "text", [b"", b"exit 0", b"postponed - - 0\n", b"exit x - 0\n", b"exit - - 0\n", b"\xff"]
)
def test_a_garbled_result_is_no_result(text):
    assert results.parse(text, 0) is None


@pytest.mark.parametrize(
    ("problem", "is_transient", "had_no_effect"),
    [
        ("I/O error writing script/environment to file", True, True),
        ("RPC rate limit exceeded, please retry momentarily", True, True),
        ("QOSGrpSubmitJobsLimit; Job violates accounting/QOS policy", True, True),
        ("System submissions disabled", True, True),
        ("Unable to contact slurm controller (connect failure)", True, True),
        ("Unable to contact slurm controller (receive failure)", True, False),
        ("Socket timed out on send/recv operation", True, False),
        ("QOSMaxCpuPerJobLimit; Job violates accounting/QOS policy", False, True),
        ("Requested node configuration is not available", False, True),
    ],
)
def test_slurms_words_tell_whether_a_refusal_will_pass(problem, is_transient, had_no_effect):
    reply = SlurmReply(problem=f"sbatch: {problem}")
    assert (reply.is_transient, reply.had_no_effect) == (is_transient, had_no_effect)


def test_an_option_that_does_not_reach_the_job_is_refused(monkeypatch):
    monkeypatch.setattr(slurm, "_HONOURED", ("cpu",))
    backend = slurm.SlurmBackend(None, None, None, None)
    backend.check(Queue("far"), {"cpu": 2, "retries": 1, "nice": 0})
    with pytest.raises(Refusal, match='"nice" does not work on Slurm'):
        backend.check(Queue("far"), {"nice": 5})
