from typing import NamedTuple

from hypothesis import given
from hypothesis import strategies as st

from spoold.model import batch, retry, schedule
from spoold.model.launch import Result
from spoold.model.options import Options
from spoold.model.schedule import Usage


class Waiting(NamedTuple):
    id: int
    weight: int = 1
    priority: int = 0


def admit(*arguments):
    return list(schedule.admit(*arguments))


A, B, C = Waiting(1), Waiting(2), Waiting(3)


def test_free_slots_are_filled_in_order():
    assert admit(Usage(slots=3, taken=1), [], [A, B, C]) == [A, B]


def test_priority_comes_before_arrival():
    urgent = Waiting(9, priority=1)
    assert sorted([B, urgent, A], key=schedule.order) == [urgent, A, B]


def test_nobody_passes_a_heavy_task_that_does_not_fit_yet():
    assert admit(Usage(slots=3, taken=1), [], [Waiting(0, weight=3), A]) == []


def test_a_task_heavier_than_its_queue_runs_alone():
    giant = Waiting(0, weight=9)
    assert admit(Usage(slots=2, taken=0), [], [giant, A]) == [giant]


def test_after_slots_were_taken_away_nothing_starts_until_it_fits():
    assert admit(Usage(slots=1, taken=3), [], [A]) == []


def test_only_the_awaited_use_lent_slots():
    assert admit(Usage(slots=1, taken=1, lent=1), [C], [A, B, C]) == [C]
    assert admit(Usage(slots=1, taken=1, lent=1), [], [A]) == []
    assert admit(Usage(slots=4, taken=1, lent=1), [A], [A, B, C]) == [A, B, C]


def test_a_lender_resumes_only_when_its_slots_are_back():
    assert not schedule.may_resume(Usage(slots=1, taken=2, lent=1), weight=1)
    assert schedule.may_resume(Usage(slots=1, taken=2, lent=2), weight=1)


@given(
    st.integers(1, 8), st.integers(0, 8), st.integers(0, 8), st.lists(st.integers(1, 9)), st.data()
)
def test_what_works_never_passes_the_cap(slots, working, lent, weights, data):
    ready = [Waiting(number, weight) for number, weight in enumerate(weights)]
    awaited = [each for each in ready if data.draw(st.booleans())]
    chosen = admit(Usage(slots, working + lent, lent), awaited, ready)
    assert len(set(chosen)) == len(chosen)
    assert not chosen or working + sum(min(each.weight, slots) for each in chosen) <= slots
    assert chosen or working or not awaited  # else the lenders would wait for ever


def test_the_pause_before_a_retry_doubles_until_they_are_used_up():
    failure, options = Result("exit", exit_code=1), Options(retries=3)
    assert [retry.judge(failure, options, used).pause for used in range(4)] == [10, 20, 40, None]


def test_only_a_failure_in_an_earlier_stage_skips_a_stage():
    assert not batch.why_skipped(2, first_bad_stage=2, keep_going=False)
    assert batch.why_skipped(3, first_bad_stage=2, keep_going=False) == "stage 2 did not succeed"
    assert not batch.why_skipped(3, first_bad_stage=2, keep_going=True)
