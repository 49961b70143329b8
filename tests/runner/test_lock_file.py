"""A daemon reads the records and reports of runners that are older or newer than itself."""

from binascii import crc32

from spoold.model.launch import Result
from spoold.runner import lock_file

OLD_RESULT = ["exit", None, 7, None, 1.5, 0.25, 0.1, 4096, False, "a note"]
RESULT = Result("exit", None, 7, ended_at=1.5, duration=0.25, cpu_time=0.1, peak_memory=4096)


def test_a_report_of_version_1_is_read_by_position():
    assert lock_file.result_from(OLD_RESULT) == RESULT._replace(note="a note")


def test_a_record_of_version_1_is_read_by_position(tmp_path):
    text = b'[1, "abc", ["boot", 5, 6, 77], null, false]'
    (tmp_path / "lock").write_bytes(b"%08x %s\n   " % (crc32(text), text))
    with open(tmp_path / "lock") as file:
        record = lock_file.read(file.fileno())
    assert (record.token, record.origin.session, record.result) == ("abc", 77, None)


def test_fields_that_a_newer_runner_adds_are_passed_over(tmp_path):
    with open(tmp_path / "lock", "w+") as file:
        result = {"colour": "red", "exit_code": 7, "ending": "exit"}
        lock_file.write(file.fileno(), {"shape": "round", "token": "abc", "result": result})
        record = lock_file.read(file.fileno())
    assert (record.token, record.result) == ("abc", Result("exit", exit_code=7))
