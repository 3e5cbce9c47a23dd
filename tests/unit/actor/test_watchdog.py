"""The watchdog, in a subprocess since it exits its process."""

import subprocess
import sys

SCRIPT = """
import time
from foxfleet_actor.watchdog import Watchdog

with Watchdog(time.monotonic).monitor_progress(0.6):
    time.sleep(0.9)
    print("progress", flush=True)
time.sleep(0.9)
print("idle", flush=True)
watchdog = Watchdog(lambda: 0)
for _ in range(30):
    with watchdog.monitor_progress(0.6):
        time.sleep(0.03)
print("short blocks", flush=True)
with watchdog.monitor_progress(0.6):
    time.sleep(30)
"""


def test_watchdog_exits_only_when_one_block_makes_no_progress():
    result = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout.splitlines()) == (1, ["progress", "idle", "short blocks"])
    assert "Timeout" in result.stderr
