from typing import NamedTuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spoold.model import batch, schedule
from spoold.model.options import Options
from spoold.model.schedule import Usage, admit


class Waiting(NamedTuple):
    id: int
    weight: int = 1
    priority: int = 0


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


@pytest.mark.parametrize(
    ("load", "free", "words"), [(4.5, 2048, "above max_load"), (4, 1023, "below min_free_memory")]
)
def test_a_gate_closes_only_past_its_limit(load, free, words):
    assert words in schedule.closed_gate(load, 4, free, 1024)
    assert schedule.closed_gate(4, 4, 1024, 1024) is None
    assert schedule.closed_gate(load, None, free, None) is None


def test_the_pause_before_a_retry_doubles_until_they_are_used_up():
    options = Options(retries=3)
    assert [options.pause_before_retry(used) for used in range(4)] == [10, 20, 40, None]


def test_only_a_failure_in_an_earlier_stage_skips_a_stage():
    assert batch.stage_may_run(2, first_bad_stage=2, keep_going=False)
    assert not batch.stage_may_run(3, first_bad_stage=2, keep_going=False)
    assert batch.stage_may_run(3, first_bad_stage=2, keep_going=True)
