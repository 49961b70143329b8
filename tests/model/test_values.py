import json
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spoold.config.reader import DAEMON_KEYS, QUEUE_KEYS, SLURM_KEYS
from spoold.model import values
from spoold.model.options import OPTIONS
from spoold.model.values import BadValue
from spoold.reporting import text


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [
        (90, 90),
        (0.5, 0.5),
        ("90", 90),
        ("1.5s", 1.5),
        ("1h 30m", 5400),
        ("1h30m", 5400),
        ("200ms", 0.2),
        (" 2 Days ", 172800),
        ("10 min", 600),
    ],
)
def test_durations_are_seconds_or_have_units(typed, seconds):
    assert values.duration(typed) == seconds


@pytest.mark.parametrize("typed", ["", "1h 30", "-1", "1,5s", "1x", "nan", True, "9" * 19, []])
def test_a_doubtful_duration_is_refused(typed):
    with pytest.raises(BadValue, match="is not a duration"):
        values.duration(typed)


@pytest.mark.parametrize(
    ("typed", "length"), [(7, 7), ("512M", 512 << 20), ("2GiB", 2 << 30), ("1.5 kb", 1536)]
)
def test_sizes_count_in_powers_of_1024(typed, length):
    assert values.size(typed) == length


def test_a_time_of_day_is_the_next_or_the_last_such():
    noon = datetime(2030, 1, 31, 12).timestamp()
    assert values.next_moment("3:00", noon) == datetime(2030, 2, 1, 3).timestamp()
    assert values.next_moment("13:00", noon) == noon + 3600
    assert values.last_moment("13:00", noon) == noon - 23 * 3600
    assert values.next_moment("1971-01-01T00:00Z", noon) == 365 * 86400


@given(st.integers(0, 400), st.integers(0, 59))
def test_a_duration_as_it_is_shown_reads_back(hours, minutes):
    seconds = hours * 3600 + minutes * 60 * (hours < 24)
    assert values.duration(text.duration(seconds)) == seconds


TYPED = st.text() | st.text("0123456789.:-+ smhdkMGiB%TZ=,", max_size=24)
SCALARS = TYPED | st.integers() | st.floats() | st.booleans() | st.datetimes() | st.times()
TOML_VALUES = SCALARS | st.lists(SCALARS | st.just([])) | st.dictionaries(TYPED, SCALARS)


@given(TOML_VALUES | st.just(10**5000))
def test_each_key_gives_a_value_or_a_clear_error(value):
    for key in {**OPTIONS, **DAEMON_KEYS, **QUEUE_KEYS, **SLURM_KEYS}.values():
        try:
            json.dumps(key.parse(value), allow_nan=False)
        except BadValue as error:
            assert " is not " in str(error)


@given(st.binary() | st.text().map(str.encode))
def test_any_name_can_be_shown_safely(name):
    assert text.printable(name.decode(errors="surrogateescape")).isprintable()
