"""By every way in, a script does what it does by hand, or fails and names the remedy."""

import os
from pathlib import Path

import pytest

from tests.rigs import self_aware
from tests.rigs.clock import Clock
from tests.rigs.daemon import BIN
from tests.rigs.self_aware import NAMES, RIVALS, UNLIKE_AS_DROPS, UNLIKE_WHEN_NEW, Site, compare
from tests.rigs.waiting import until

pytestmark = pytest.mark.slow

CONFIG = "slots = 12\nsettle = 0.01\n"
ALL_THE_SAME = set(), set()


@pytest.fixture(scope="module")
def by_hand(tmp_path_factory):
    return self_aware.by_hand(tmp_path_factory.mktemp("by-hand"))


@pytest.fixture
def site(daemon):
    return Site(daemon.scratch)


def test_an_installed_script_that_is_submitted_runs_as_by_hand(daemon, site, by_hand):
    Clock(daemon).step(120)
    assert compare(by_hand, site.submit(daemon.start(CONFIG))) == ALL_THE_SAME


def test_a_new_script_that_is_submitted_runs_as_by_hand(daemon, site, by_hand):
    assert compare(by_hand, site.submit(daemon.start(CONFIG))) == (set(), UNLIKE_WHEN_NEW)


def test_a_script_that_has_changed_runs_as_it_was_or_names_the_remedy(daemon, site, by_hand):
    refused, different = compare(by_hand, site.submit(daemon.start(CONFIG), then_change=True))
    assert different == UNLIKE_WHEN_NEW
    assert 0 < len(refused) < len(NAMES) / 2


def test_a_drop_runs_as_by_hand_or_names_the_remedy(daemon, site, by_hand):
    refused, different = compare(by_hand, site.drop(daemon.start(CONFIG)))
    assert different == UNLIKE_AS_DROPS
    assert 0 < len(refused) < len(NAMES) / 2


def test_the_command_of_a_job_runs_as_by_hand(daemon, site, by_hand):
    jobs = [f'[jobs.{n}-{name}]\ncommand = "{site.path(name)}"\n' for name in NAMES for n in "ab"]
    daemon.start(CONFIG + "".join(jobs))

    def hand_in(names):
        for name in names:  # a job of its own for the second run, which would else be skipped
            daemon.run("submit", "--job", f"{'b' if names is RIVALS else 'a'}-{name}")

    results = site.queue(daemon, hand_in)
    assert compare(by_hand, results) == ALL_THE_SAME


def test_spoold_run_runs_a_new_script_as_by_hand(daemon, site, by_hand):
    results = site.run(lambda path: [BIN / "spoold", "run", path], env=daemon.env)
    assert compare(by_hand, results) == (set(), UNLIKE_WHEN_NEW)


def test_a_line_of_spoold_cron_runs_as_by_hand(daemon, site, by_hand):
    daemon.start(CONFIG)
    results = site.run(lambda path: [BIN / "spoold-cron", "-c", path], env=daemon.env)
    assert compare(by_hand, results) == ALL_THE_SAME
    assert len(daemon.tasks()) == len(NAMES) + len(RIVALS)


@pytest.mark.root
@pytest.mark.rig
def test_real_cron_runs_each_as_by_hand(make_box, by_hand):
    box = make_box()
    site = Site(box.path("/srv"), seen_as="/srv")
    out = site.directory / "out"
    for turn, names in enumerate([NAMES, RIVALS]):
        lines = [
            f"@reboot root o={site.app}/out/{name}.{turn}; {site.path(name)} >$o; echo $? >$o.end\n"
            for name in names
        ]
        box.path("/etc/cron.d/scripts").write_text("".join(["SHELL=/bin/bash\n", *lines]))
        box.run("rm -f /run/crond.reboot; systemctl restart cron")
        until(lambda: site.waiting() + len([*out.glob("*.end")]) >= len(NAMES))
    until(lambda: sum(map(os.path.getsize, out.glob("*.end"))) >= 2 * (len(NAMES) + len(RIVALS)))
    results = {
        name: [
            (int(Path(f"{run}.end").read_text()), site.untagged(run.read_text()), "")
            for run in sorted(out.glob(f"{name}.?"))
        ]
        for name in NAMES
    }
    assert compare(by_hand, results) == ALL_THE_SAME
