import os
import re
import subprocess
from pathlib import Path

from tests.rigs.daemon import clean_environment

DEMO = Path(__file__).parents[2] / "examples/demo.sh"


def test_the_demo_runs_its_scripts_and_cleans_up(tmp_path):
    env = clean_environment() | {"TMPDIR": str(tmp_path)}
    shown = subprocess.run([DEMO], env=env, capture_output=True, text=True, check=True).stdout
    assert len(re.findall(r"ended after .*: succeeded", shown)) == 13
    assert re.search(r"Hello from task \d+", shown)
    assert "\n31\n" in shown and "\nreturns.csv\nsales.csv\n" in shown
    assert re.search(r"Total time: \d+\.\d s", shown)
    assert shown.endswith("stopped\n")
    assert not os.listdir(tmp_path)
