import re
import time
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families


def parse(exposition):
    return {
        (sample.name, *(sample.labels[key] for key in sorted(sample.labels, reverse=True))): (
            sample.value
        )
        for family in text_string_to_metric_families(exposition)
        for sample in family.samples
    }


def test_they_tell_of_depth_results_durations_and_age_with_the_daemon_up_or_down(daemon):
    daemon.start('slots = 3\n[queues."夜间"]\nslots = 1')
    daemon.drop("three.tasks", "true\ntrue\nfalse\n")
    daemon.wait(status=1)
    daemon.submit(daemon.gate(), "--weight", "2")
    daemon.run("pause", "夜间")
    began = time.time()
    daemon.submit("true", "--queue", "夜间")
    daemon.until_count("running", 1)
    expected = {
        ("spoold_up",): 1,
        ("spoold_troubles",): 0,
        ("spoold_slots", "default"): 3,
        ("spoold_slots_taken", "default"): 2,
        ("spoold_tasks_running", "default"): 1,
        ("spoold_tasks_queued", "default"): 0,
        ("spoold_tasks_queued", "夜间"): 1,
        ("spoold_paused", "default"): 0,
        ("spoold_paused", "夜间"): 1,
        ("spoold_oldest_queued_age_seconds", "default"): 0,
        ("spoold_tasks_ended_total", "succeeded", "default"): 2,
        ("spoold_tasks_ended_total", "failed", "default"): 1,
        ("spoold_tasks_ended_total", "timed-out", "夜间"): 0,
        ("spoold_attempt_duration_seconds_count", "default"): 3,
        ("spoold_attempt_duration_seconds_bucket", "default", "3600.0"): 3,
        ("spoold_attempt_duration_seconds_bucket", "default", "+Inf"): 3,
    }
    found = parse(daemon.run("metrics").stdout)
    assert {key: found[key] for key in expected} == expected
    assert 0 < found["spoold_oldest_queued_age_seconds", "夜间"] < time.time() - began
    assert found["spoold_attempt_duration_seconds_sum", "default"] > 0
    assert not [key for key in found if key[0].endswith("_created")]
    daemon.kill()
    found = parse(daemon.run("metrics").stdout)
    assert {key: found[key] for key in expected} == expected | {("spoold_up",): 0}


def test_counters_do_not_fall_when_history_is_pruned(daemon):
    daemon.start()
    daemon.wait(daemon.submit("true"))
    daemon.run("prune", "--older-than", "0")
    assert not daemon.tasks()
    found = parse(daemon.run("metrics").stdout)
    assert found["spoold_tasks_ended_total", "succeeded", "default"] == 1


def test_the_file_is_replaced_whole_and_anyone_can_read_it(daemon, tmp_path):
    daemon.start()
    file = tmp_path / "spoold.prom"
    file.write_text("old")
    with file.open() as reader:
        assert not daemon.run("metrics", "--output", file, umask=0o077).stdout
        assert reader.read() == "old"
    assert file.stat().st_mode & 0o777 == 0o644
    assert parse(file.read_text())["spoold_up",] == 1
    assert list(tmp_path.iterdir()) == [file]


def test_with_no_state_to_read_the_file_stops_saying_that_the_daemon_is_up(daemon, tmp_path):
    file = tmp_path / "spoold.prom"
    file.write_text("spoold_up 1\n")
    daemon.run("metrics", "--output", file, status=69)
    assert parse(file.read_text()) == {("spoold_up",): 0}


def test_an_output_that_cannot_be_replaced_is_refused(daemon, tmp_path):
    daemon.start()
    link, astray = tmp_path / "link", tmp_path / "absent" / "spoold.prom"
    link.symlink_to("elsewhere")
    assert "not a regular file" in daemon.run("metrics", "--output", link, status=1).stderr
    assert link.is_symlink()
    assert f"{astray} cannot be" in daemon.run("metrics", "--output", astray, status=1).stderr


def test_the_manual_lists_exactly_the_metrics_that_there_are(daemon):
    daemon.start()
    page = (Path(__file__).parents[3] / "docs" / "monitoring.md").read_text()
    listed = re.findall(r"^\| `(spoold_\w+)` \| (\w+)", page, re.MULTILINE)
    assert listed == re.findall(r"# TYPE (\w+) (\w+)", daemon.run("metrics").stdout)


def test_they_tell_of_each_job_and_of_a_queue_that_is_out_of_service(daemon):
    jobs = '[jobs.done]\ncommand = "true"\nexpect = "1h"\n[jobs.never]\nexpect = "1ms"'
    daemon.start(f'[queues.broken]\nuser = "no-such-user"\n{jobs}')
    began = time.time()
    daemon.run("submit", "--wait", "--job=done")
    found = parse(daemon.run("metrics").stdout)
    assert [found["spoold_in_service", name] for name in ("default", "broken")] == [1, 0]
    assert [found["spoold_job_overdue", name] for name in ("done", "never")] == [0, 1]
    assert began < found["spoold_job_last_success_timestamp_seconds", "done"] < time.time()
    assert found["spoold_job_last_success_timestamp_seconds", "never"] == 0
    assert 0 < found["spoold_job_last_duration_seconds", "done"] < time.time() - began
    assert ("spoold_job_last_duration_seconds", "never") not in found
