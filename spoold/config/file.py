"""What the config holds, with a row for each of its keys. reader.py makes it from the files."""

import os
import shutil
from dataclasses import dataclass, field, replace
from functools import cache

from spoold.config import accounts, confinement, keys
from spoold.config.environment import usable_cpus
from spoold.config.hot_folder import HotFolder
from spoold.config.job import Job
from spoold.config.keys import key
from spoold.model import names, values
from spoold.model.options import Settings
from spoold.model.output import MIN_LIMIT
from spoold.model.task import Task
from spoold.model.window import Window
from spoold.model.window import parse as parse_windows

DEFAULT_QUEUE = "default"


@cache
def default_shell() -> str:
    return shutil.which("bash", path="/bin:/usr/bin:/usr/local/bin") or "/bin/sh"


@dataclass(frozen=True)
class Slurm:
    """The keys of a queue's `slurm` table."""

    partition: str | None = key(None, values.word, "The partition to submit to.", "the cluster's")
    account: str | None = key(None, values.word, "The account to charge.", "the user's")
    sbatch: list[str] = key(list, keys.command, "Further arguments for sbatch.")
    directory: str | None = key(
        None,
        values.absolute_path,
        "A place that the nodes share, for scripts, output and results.",
        "slurm/ in the state directory",
    )


@dataclass(frozen=True)
class Queue:
    """A queue as it is configured: first its keys, and then what follows from them."""

    name: str
    slots: int = key(usable_cpus, keys.slot_count, "How many tasks run at once.", "the usable CPUs")
    settle: float | None = key(
        None,  # intake has the defaults
        values.duration,
        "How long a dropped file must stay unchanged. An inherited value never lowers the default.",
        "200ms; 5s for data written in place; 1m for empty data, and on NFS, SMB and FUSE",
    )
    keep: float = key(
        30 * 86400, values.duration, "How long an ended task and its output are kept.", "30d"
    )
    spool: str = key(
        "", keys.spool, 'Its directory; "": it has none.', "by its name", inherited=False
    )
    user_name: str | None = key(
        None,
        values.word,
        "Whom dropped files run as.",
        "the daemon's",
        inherited=False,
        name="user",
    )
    group_name: str | None = key(
        None,
        values.word,
        "With user: its members may drop files too, and so act as that user. "
        "Without: only they may submit or borrow, each as themselves.",
        inherited=False,
        name="group",
    )
    systemd: list[str] = key(
        list,
        confinement.properties,
        'With user: run each task as a service with these properties, as in ["PrivateTmp=yes"].',
        inherited=False,
    )
    shell: list[str] = key(
        lambda: [default_shell()],
        keys.command,
        "What runs a script that has no #! line.",
        "bash, else sh",
    )
    max_output: int = key(
        1 << 30,
        values.size_from(MIN_LIMIT, "1K"),
        "How much is kept of each stream of an attempt: its head and its tail.",
        "1GiB",
    )
    log_output: bool = key(
        False, values.switch, "Also copy each line that a task prints to the daemon's log.", "false"
    )
    max_load: float | None = key(
        None, values.positive, "Start nothing while the one-minute load is above this."
    )
    min_free_memory: int | None = key(
        None, values.size, "Start nothing while less memory than this is available."
    )
    rate: values.Rate | None = key(
        None, values.rate, 'At most so many starts in any such span, as in "10/m" or "100/2h".'
    )
    window: list[Window] = key(
        list,
        parse_windows,
        'Start nothing outside these hours, as in "Mon-Fri 22:00-06:00"; one or a list.',
    )
    mail_to: list[str] | None = key(
        None,
        keys.addresses,
        'Who is mailed the report of a failure, through sendmail; "": nobody.',
        "the task's MAILTO, else its user, in the system's daemon and without on_failure",
    )
    on_failure: str | None = key(
        None, keys.hook, "A shell command to run, with a report on stdin, after a failure."
    )
    on_success: str | None = key(
        None, keys.hook, "A shell command to run, with a report on stdin, after a success."
    )
    backend: str = key("local", keys.backend, "Where tasks run: local or slurm.", "local")

    hot_folder: HotFolder | None = None
    slurm: Slurm = Slurm()
    options: Settings = field(default_factory=dict)  # the defaults of its tasks
    inherited_settle: float = 0  # the `settle` at the top of the config
    user: int | None = None
    group: int | None = None
    fault: str | None = None  # why it is out of service: its user or its group does not exist
    path_fault: str | None = None  # why it takes no drops: links.py cannot follow its directories

    @property
    def uid(self) -> int:
        """Return whom its drops run as."""
        return os.geteuid() if self.user is None else self.user

    @property
    def command_shell(self) -> list[str]:
        """Return what runs a job's command or a handler. Not every sh has pipefail; bash has."""
        program, *flags = self.shell
        if os.path.basename(program) in ("sh", "dash"):
            program = default_shell()
        return [program, *flags, "-o", "pipefail"]

    @property
    def drop_group(self) -> int | None:
        """Return the group that may write its spool. Without `user`, `group` may only submit."""
        return None if self.user is None else self.group

    @property
    def directories(self) -> list[str]:
        """Return its spool, and its `done` and `failed` if they lie elsewhere."""
        if not self.spool:
            return []
        return [self.spool, *(self.hot_folder.outside() if self.hot_folder else ())]

    def with_accounts(self) -> "Queue":
        """Look its user and group up again. If either is missing, it has a fault and no owner."""
        try:
            user = None if self.user_name is None else accounts.user_id(self.user_name)
            group = None if self.group_name is None else accounts.group_id(self.group_name)
        except values.BadValue as error:
            return replace(self, user=None, group=None, fault=f"{error}.")
        return replace(self, user=user, group=group, fault=None)


@dataclass(frozen=True)
class Config:
    """The config file and its drop-ins, merged and checked."""

    queues: dict[str, Queue]
    jobs: dict[str, Job] = field(default_factory=dict)
    stop_timeout: float = key(
        60, values.duration, "How long a stop waits for running tasks.", "60s"
    )
    max_output_total: int | None = key(
        None,
        values.size_from(MIN_LIMIT, "1K"),
        "How much output is kept in all. That of the oldest successes goes first.",
        "a tenth of the file system",
    )
    real_paths: dict[str, str] = field(default_factory=dict)  # as far as links.py has found them
    texts: dict[str, str] = field(default_factory=dict, compare=False)  # by path, as they were read

    def with_accounts(self) -> "Config":
        """Look again for the users and groups that were missing."""
        found = {name: queue.with_accounts() for name, queue in self.queues.items() if queue.fault}
        jobs = {name: job.with_owner() for name, job in self.jobs.items() if job.fault}
        return replace(self, queues=self.queues | found, jobs=self.jobs | jobs)

    def queue_of(self, job: Job) -> Queue:
        """Return a job's queue with the job's own user and properties, and the inherited options.

        If that user is missing it has a fault, so that the job never runs as another.
        """
        queue = self.queues[job.queue]
        if job.user_name:
            fault = job.fault if job.user is None else queue.fault
            queue = replace(queue, user_name=job.user_name, user=job.user, fault=fault)
        if job.systemd:
            queue = replace(queue, systemd=queue.systemd + job.systemd)
        return queue if job.inherit else replace(queue, options={})

    def owners(self, job: Job) -> set[int]:
        """Return the users whose tasks of a job's name are its runs. Anyone could pick the name."""
        owners = {0} if job.owner is None else {0, job.owner}
        if job.command or not job.owner_name:
            owners.add(self.queue_of(job).uid)
        return owners

    def job_named(self, name: str) -> Job | None:
        """Return the job of this name, or else that of the program in a cron line's name."""
        return self.jobs.get(name) or self.jobs.get(names.cron_program(name) or "")

    def job_of(self, task: Task) -> Job | None:
        """Return the configured job that a task or a batch is a run of."""
        job = self.job_named(task.name)
        if job and task.kind != "hook" and self.owners(job) & {task.uid, task.submitter}:
            return job
        return None
