"""What Slurm is asked for."""

import math
from pathlib import Path

from spoold.config.file import Slurm
from spoold.model.launch import Launch
from spoold.model.options import Options

# Read once, so that it stays in step with this code when an upgrade replaces the file.
WRAPPER = Path(__file__).with_name("wrapper.sh").read_bytes()


def sbatch(settings: Slurm, needs: Launch | Options, name: str) -> list[str]:
    """The last word wins: the queue may override our defaults, and a task the queue."""
    argv = ["sbatch", "--propagate=NONE"]  # the daemon's resource limits are not the task's
    if needs.timeout:
        # The wrapper enforces the timeout. This helps Slurm to plan, and must come later.
        argv.append(f"--time={math.ceil((needs.timeout + needs.kill_after) / 60) + 1}")
    if settings.partition:
        argv.append(f"--partition={settings.partition}")
    if settings.account:
        argv.append(f"--account={settings.account}")
    argv += settings.sbatch
    if needs.cpu or needs.weight > 1:
        argv.append(f"--cpus-per-task={max(math.ceil(needs.cpu or 1), needs.weight)}")
    if needs.memory:
        argv.append(f"--mem={math.ceil(needs.memory / (1 << 20))}M")
    return [*argv, "--parsable", "--no-requeue", "--export=ALL", f"--job-name={name}"]


def placing(folder: str) -> list[str]:
    """Slurm reads the path of the log as a pattern."""
    log = f"{folder.replace('%', '%%')}/slurm.log"
    return [f"--chdir={folder}", f"--output={log}", f"--error={log}"]
