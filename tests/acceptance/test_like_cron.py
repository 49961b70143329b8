"""A task beside a job of real cron, and in a scope, under a real systemd."""

import json

import pytest

pytestmark = [pytest.mark.root, pytest.mark.rig]

REPORT = 'echo "$https_proxy $LANG $(umask) $(nice) $(ulimit -Sn) $(ulimit -Hn) $(ulimit -u)"'
HELD = "until [ -e /srv/go ]; do sleep 0.05; done; exit 7"
SITE = """
    echo https_proxy=http://proxy:3128 >> /etc/environment
    echo LANG=C.utf8 > /etc/default/locale
    printf '%s\\n' 'root soft nofile 2222' 'ann soft nofile 1111' 'ann hard nofile 3333' \\
        'ann - nproc 444' 'ann - priority 5' > /etc/security/limits.d/site.conf
    echo 'session optional pam_umask.so umask=027' >> /etc/pam.d/cron
    echo 'session optional pam_exec.so log=/srv/sessions /bin/echo asked' >> /etc/pam.d/cron
    useradd --create-home --groups spoold ann
    printf '[queues.ann]\\nuser = "ann"\\n' > /etc/spoold.toml
    systemctl reload spoold
"""


@pytest.fixture
def box(make_box, bundle):
    return make_box().install(bundle)


def dropped(box, name, script, spool="spoold"):
    box.run(f"cat > /root/{name}; cp /root/{name} /var/spool/{spool}/", input=script)
    return box.run(f"spoold log -f {name}")


def test_a_drop_gets_from_pam_what_a_cron_job_gets(box):
    assert "proxy" not in dropped(box, "before.sh", REPORT)
    box.run(SITE)
    box.path("/srv/report").write_text(REPORT)
    box.run(
        'for u in root ann; do echo "@reboot $u bash /srv/report >/tmp/$u"; done >/etc/cron.d/t\n'
        "rm -f /run/crond.reboot; systemctl restart cron"
    )
    box.until("[ -s /tmp/root -a -s /tmp/ann ]")
    by_cron = box.run("cat /tmp/root"), box.run("cat /tmp/ann")
    assert by_cron[1] == "http://proxy:3128 C.utf8 0027 5 1111 3333 444\n"
    assert by_cron == (dropped(box, "a.sh", REPORT), dropped(box, "b.sh", REPORT, "spoold.d/ann"))

    box.run(": > /srv/sessions; for i in $(seq 20); do echo : > /var/spool/spoold/$i; done")
    assert box.run("spoold wait; cat /srv/sessions") == ""

    submit = "ulimit -n 700; spoold submit --wait -- bash -c 'ulimit -Hn; ulimit -u'"
    assert box.run(f'su ann -s /bin/bash -c "{submit}"') == "700\n444\n"

    box.run("mv /etc/pam.d/cron /srv/")  # as where cron is not installed
    said = dropped(box, "c.sh", REPORT, "spoold.d/ann")
    assert said == by_cron[1].replace("0027", "0022")


def test_a_pam_module_that_hangs_is_a_trouble_and_stops_nothing(box):
    box.run("echo 'session optional pam_exec.so /bin/sleep 600' >> /etc/pam.d/cron")
    assert dropped(box, "a.sh", "echo ran") == "ran\n"
    assert "asking PAM about root: it gave no answer" in box.run("spoold status", status=None)


def test_the_work_of_an_account_that_pam_refuses_waits_with_one_alert(box):
    box.path("/etc/spoold.toml").write_text(
        'on_failure = "cat >> /srv/alerts"\n'
        'queues.ann.user = "ann"\n'
        'jobs.hers = {command = "echo job", user = "ann", lock = "db", unique = false}\n'
    )
    box.run("useradd -m -G spoold ann; systemctl reload spoold; chage -E 0 ann; chage -E 0 root")
    box.run("echo 'echo drop' > /var/spool/spoold.d/ann/a.sh; spoold submit --job hers")
    box.until("spoold show a.sh | grep 'PAM refuses the account of ann'")
    box.until("[ -s /srv/alerts ]")
    assert dropped(box, "roots.sh", "echo ran") == "ran\n"
    as_ann = "setpriv --reuid ann --regid ann --init-groups"
    assert box.run(f"{as_ann} spoold submit --wait --lock db -- echo by hand") == "by hand\n"
    box.run("systemctl restart spoold")
    box.until("(spoold status || true) | grep 'the account of ann'")
    box.run("spoold submit --job hers", status=None)  # its runs must not pile up
    waiting = json.loads(box.run("spoold list --state queued --json"))
    assert len(waiting) == 2

    box.run(f"chage -E -1 ann; spoold wait {waiting[0]['id']} {waiting[1]['id']}")
    box.until("! (spoold status || true) | grep 'the account of ann'")
    assert box.run("grep -c '^the account of ann' /srv/alerts") == "1\n"

    box.run("echo 'account required pam_access.so' >> /etc/pam.d/cron")
    assert dropped(box, "b.sh", "echo ran", "spoold.d/ann") == "ran\n"
    box.run("echo '-:ann:cron' >> /etc/security/access.conf")
    box.until("spoold submit --job hers; (spoold status || true) | grep 'the account of ann'")


def test_memory_and_cpu_are_refused_without_a_controller_and_else_set_on_a_scope(box):
    box.run("""printf '[queues.b]\\nuser = "backup"' > /etc/spoold.toml; systemctl reload spoold""")
    # The daemon is shown a hierarchy of the test's making, whatever this host's own is like.
    inside = "nsenter --mount=/proc/$(systemctl show --value -p MainPID spoold)/ns/mnt"
    box.run(
        "mkdir /etc/systemd/system/spoold.service.d; printf '[Service]\\nPrivateMounts=yes' > "
        "/etc/systemd/system/spoold.service.d/own.conf; systemctl daemon-reload\n"
        f"systemctl restart spoold; {inside} mount -t tmpfs none /sys/fs/cgroup"
    )
    submit = "spoold submit --queue b --name limited --memory 64M --cpu 50% -"
    assert "gives systemd no memory controller" in box.run(submit, input=":", status=1)

    box.run(f"{inside} sh -c 'echo cpu memory > /sys/fs/cgroup/cgroup.controllers'")
    script = "id -un; grep -o 'run-.*scope' /proc/self/cgroup | head -n 1; " + HELD
    box.run(submit, input=script)
    box.until("spoold log limited | grep scope")
    user, scope = box.run("spoold log limited").split()[:2]
    properties = box.run(f"systemctl show {scope}").splitlines()
    assert user == "backup"
    assert {"MemoryMax=67108864", "CPUQuotaPerSecUSec=500ms", "OOMPolicy=continue"} <= {*properties}
    assert any(line.startswith("Before=") and "spoold.service" in line for line in properties)
    box.run("systemctl restart spoold; touch /srv/go; spoold wait limited", status=1)
    assert json.loads(box.run("spoold show --json limited"))["exit_code"] == 7
