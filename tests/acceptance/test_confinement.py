"""The key `systemd`, under a real systemd. The tests of each Debian share one boot."""

import json

import pytest

from tests.rigs import box as boxes
from tests.rigs import manual, needs
from tests.rigs.confinement import BEFORE_PROBE, HOW_TO, PROBE, PROBED, hardened

pytestmark = [pytest.mark.root, pytest.mark.rig]

QUEUES = """
[queues.jail]
user = "signer"
group = "staff"
kill_after = 0.2
on_failure = "touch /var/tmp/hooked"
systemd = ["ProtectSystem=strict", "ProtectHome=yes", "PrivateTmp=yes",
  "ReadWritePaths=/srv/signed", "InaccessiblePaths=/var/lib/spoold"]
[queues.hidden]
spool = "/home/up/lo ads"
user = "signer"
settle = 0.05
handler = 'cat "$1"'
systemd = ["ProtectHome=yes"]
[jobs.secretive]
queue = "jail"
command = 'echo "$PASSWORD"; test ! -w /var/tmp/hooked && test -e /srv/signed/mended'
systemd = ["EnvironmentFile=/etc/password"]
[jobs.staged]
command = "/srv/staged.tasks"
systemd = ["EnvironmentFile=/etc/password"]
"""
SITE = """
    useradd --groups staff ann
    install -d -o signer '/home/up/lo ads'
    install -m 600 <(echo PASSWORD=swordfish) /etc/password
    echo 'echo "$PASSWORD"' > /srv/staged.tasks
"""


@pytest.fixture(scope="module", params=["bookworm", "trixie"])
def booted(request, bundle):
    """A box in which the how-to has been followed."""
    needs.root()
    needs.tools(*boxes.TOOLS)
    prepare, try_it = manual.blocks(HOW_TO, "sh")
    with boxes.Box(suite=request.param) as box:
        box.install(bundle).run(f'sudo() {{ "$@"; }}; {prepare}{SITE}')
        box.run("cat >> /etc/spoold.toml", input=manual.blocks(HOW_TO, "toml")[0] + QUEUES)
        box.run(f'sudo() {{ "$@"; }}; {try_it}')
        box.run(f"mkdir -p /etc/spoold.toml.d; {BEFORE_PROBE}")
        configure(box, hardened("probes"))
        yield box


@pytest.fixture
def box(booted):
    yield booted
    booted.until('[ -z "$(systemctl list-units --all --no-legend "spoold-task-*")" ]')
    assert booted.run("cat /var/lib/spoold/*.log; find /run -maxdepth 1 -name '*.env'") == ""


def configure(box, text, name="probes"):
    box.run(f"cat > /etc/spoold.toml.d/{name}.toml; systemctl reload spoold", input=text)


def show(box, task):
    return json.loads(box.run(f"spoold show --json {task}"))


def submit(box, name, script, flags=""):
    """Run a script in the queue `jail`, and return its record."""
    box.run(f"spoold submit --queue jail --name {name} {flags} -", input=script)
    box.run(f"spoold wait {name}", status=None)
    return show(box, name)


def upload(box, name, script):
    box.run(f"cat > /srv/probes/.new; mv /srv/probes/.new /srv/probes/{name}", input=script)


def test_the_how_to_signs_an_upload(box):
    expected = box.run("cat /etc/signing.key /srv/inbox/.done/letter | sha256sum")
    assert box.run("cat /srv/signed/1") == expected


def test_a_handler_meets_each_limit_and_outlives_its_daemon(box):
    held = "touch /srv/signed/held; until [ -e /srv/signed/go ]; do sleep 0.05; done"
    upload(box, "limits", f"{held}\n{PROBE}\nexit 7")
    box.until("[ -e /srv/signed/held ]")
    pid = box.run("systemctl show --value -p MainPID spoold").strip()
    box.run(f"kill -9 {pid}")
    box.until(f"spoold status | grep 'is running' | grep -v 'process {pid})'")
    box.run("systemctl restart spoold; touch /srv/signed/go; spoold wait limits", status=1)

    assert (show(box, "limits")["exit_code"], box.run("spoold log limits")) == (7, PROBED)
    box.run("journalctl | grep -rFf /etc/signing.key - /var/lib/spoold", status=1)


def test_nothing_outlives_a_runner_that_is_killed(box):
    upload(box, "orphan", "(env -i setsid sleep 601 &); touch /srv/signed/orphan; sleep 602")
    box.until("[ -e /srv/signed/orphan ]")
    box.run("kill -9 $(pgrep -x spoold-runner); spoold wait orphan", status=1)
    assert show(box, "orphan")["state"] == "interrupted"
    box.run("pgrep -u signer --runstates R,S,D", status=1)


def test_it_ends_as_any_task_does_and_leaves_no_server(box):
    assert submit(box, "term", "kill $$")["signal"] == 15
    assert submit(box, "crash", "kill -SEGV $$")["signal"] == 11
    assert submit(box, "high", "exit 226")["exit_code"] == 226
    box.until("[ -e /var/tmp/hooked ]")

    twice = submit(box, "twice", "exit $((2 - SPOOLD_ATTEMPT))", "--retries 1 --retry-delay 0")
    assert twice["state"] == "succeeded"
    late = submit(box, "late", "trap '' TERM; setsid sleep 600 & sleep 600", "--timeout 0.2")
    assert late["state"] == "timed-out"

    after_main = "while kill -0 $$ 2>/dev/null; do sleep 0.01; done; sleep 0.1; echo job"
    script = f"setsid sleep 600 & {{ {after_main}; }} & exit 3"
    assert (submit(box, "jobs", script)["exit_code"], box.run("spoold log jobs")) == (3, "job\n")
    box.run("pgrep -u signer --runstates R,S,D", status=1)


def test_other_users_see_neither_its_arguments_nor_its_variables_and_it_can_be_cancelled(box):
    script = "trap 'echo tidied; exit' TERM; echo began; sleep 600 & wait"
    box.run(f'spoold submit --queue jail --name shy --env A=hush -- sh -c "{script}" hush')
    box.until("spoold log shy | grep began")
    public = box.run("systemctl show 'spoold-task-*'; cat /run/systemd/transient/*; journalctl")
    assert "ProtectSystem=strict" in public and "hush" not in public
    box.run("spoold cancel shy; spoold wait shy", status=1)
    assert (show(box, "shy")["state"], box.run("spoold log shy")) == (
        "cancelled",
        "began\ntidied\n",
    )


def test_its_arguments_variables_input_and_files_arrive_as_they_are(box):
    odd = r"""$'$$ ${HOME} $HOME %n \' " \\ `id` \n\r\t \xc3\xa9 '"""
    command = r"""bash -c 'printf "%q\n" "$A" "$B" "$@"; umask; nice' - "$a" "$b" '' $HOME/* """
    command += r"$'\ufdd0 \uffff \U0010fffe'"  # valid UTF-8, though not to systemd
    plain = f"a={odd}; b=$a$'\\xe9'; big=$(seq 20000); "
    flags = '--wait --queue jail --env "A=$a" --env "B=$b" --umask 027 --nice 3'
    expected = box.run(f'{plain} umask 027; A=$a B=$b nice -n 3 {command} "$big" "$big"')
    assert box.run(f'{plain} spoold submit {flags} -- {command} "$big" "$big"') == expected

    box.run("cd '/home/up/lo ads'; echo data > .new; mv .new $'a \\xe9 $$ %n.txt'")
    box.run("spoold wait --queue hidden")
    [task] = json.loads(box.run("spoold list --json --queue hidden"))
    assert box.run(f"spoold log {task['id']}") == "data\n"

    lines = 'command = "cat /dev/stdin"\nstdin = "fed"\nsystemd = ["PrivateTmp=yes"]'
    configure(box, f"[jobs.fed]\n{lines}", "fed")
    assert box.run("spoold submit --wait --job fed") == "fed"


def test_a_hidden_script_runs_as_a_copy_unless_it_asks_for_its_directory(box):
    box.run("""cd /tmp; echo 'echo ran' > alone.sh; echo 'ls $(dirname "$0")' > needy.sh""")
    submit = "spoold submit --wait --queue jail"
    assert box.run(f"{submit} /tmp/alone.sh") == "ran\n"
    assert 'hidden by "systemd"' in box.run(f"{submit} /tmp/needy.sh", status=126)


def test_a_jobs_list_is_for_its_own_command_and_its_own_user(box):
    as_ann = "runuser -u ann -- spoold"
    assert "only root or signer" in box.run(f"{as_ann} submit --job secretive", status=None)
    impostor = "submit --wait --queue jail --name secretive -- sh -c 'echo \"[$PASSWORD]\"'"
    assert box.run(f"{as_ann} {impostor}") == "[]\n"
    assert "swordfish" in box.run("spoold submit --wait --job secretive", status=1)
    box.run("touch /srv/signed/mended; spoold retry secretive; spoold wait secretive")
    assert "swordfish" in box.run("spoold submit --wait --job staged")
    assert "no slots to lend" in box.run("spoold xargs --queue jail true", status=None)


def test_nothing_runs_where_the_list_cannot_be_applied(box):
    job = '[jobs.bad]\ncommand = "touch /srv/ran"\nsystemd = ["{}"]'
    for setting, complaint in (
        ("SetCredentail=key:swordfish", "Unknown assignment: SetCredentail"),
        ("ReadWritePaths=/missing", "set-up failed. See: journalctl -u spoold-task-"),
        ("EnvironmentFile=/missing", "set-up failed. See: journalctl -u spoold-task-"),
    ):
        configure(box, job.format(setting), "bad")
        said = (
            box.run("spoold check", status=78),
            box.run("spoold submit --wait --job bad", status=None),
        )
        assert all(complaint in each and "swordfish" not in each for each in said), said

    configure(box, job.format("SystemCallFilter=@basic-io"), "bad")
    assert "SystemCallFilter cannot be applied" in box.run("spoold check", status=78)

    configure(box, "", "bad")
    box.run("spoold retry bad; spoold wait bad", status=1)
    assert "has left its queue or the config" in show(box, "bad")["reason"]
    box.run("test ! -e /srv/ran")
