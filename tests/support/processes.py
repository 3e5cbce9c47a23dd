"""Running the real command, and reading its run directory."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from urllib.request import ProxyHandler, build_opener

import numpy as np
import psutil
from prometheus_client.parser import text_string_to_metric_families

from foxfleet_core.exploration import build_run_schema
from foxfleet_core.run_directory import RunDirectory
from foxfleet_learner.storage.checkpoint_file import read_latest_checkpoint
from foxfleet_replay.snapshot import read_snapshot
from support.factories import SMALL

COMMAND = [sys.executable, "-m", "foxfleet"]


def format_set_options(text):
    return [f"--set={assignment}" for assignment in text.split()]


RATIO, LEAD, BATCH, GAMES, LIMIT = 2, 400, 8, 4, 20
QUICK = [
    "--env=predator-prey",
    *format_set_options(
        f"{SMALL} env_args.size=4 env_args.predators=3 env_args.prey=2 env_args.episode_limit={LIMIT} "
        f"actor.games={GAMES} "
        f"replay.ratio={RATIO} replay.lead_steps={LEAD} learner.batch_episodes={BATCH} replay.episodes=1000000 "
        "log_every_steps=500 eval.every_steps=2000 eval.episodes=5 eval.final_episodes=9 "
        "epsilon.steps=5000 epsilon.end=0.05 "
        "fox.resolution=3 replay.priority_exponent=0.3"
    ),
]


def run_foxfleet(*arguments, status=0, **options):
    result = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)
    assert result.returncode == status, result.stdout + result.stderr
    assert "Traceback" not in result.stderr
    return result


@contextmanager
def start_foxfleet(*arguments, **options):
    process = subprocess.Popen(
        [*COMMAND, *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    try:
        yield process
    finally:
        if process.poll() is None:
            for member in (*psutil.Process(process.pid).children(recursive=True), process):
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        process.wait()
        process.stdout.close()


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result


def read_logged_steps(path):
    lines = (path / "metrics.jsonl").read_text().split("\n")[:-1] if (path / "metrics.jsonl").exists() else []
    return json.loads(lines[-1])["env_steps"] if lines else 0


def list_services(launcher, role=None):
    return [child for child in psutil.Process(launcher.pid).children() if role is None or role in child.cmdline()]


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE or not process.is_running()
    except psutil.NoSuchProcess:
        return True


def scrape_metrics(address):
    with build_opener(ProxyHandler({})).open(f"http://{address}/metrics") as reply:
        families = text_string_to_metric_families(reply.read().decode())
    return {sample.name: sample.value for family in families for sample in family.samples}


def read_summary(path):
    return json.loads((path / "summary.json").read_text())


def read_latest(path):
    return read_latest_checkpoint(RunDirectory(path))


def read_stored_episodes(path):
    """Return every shard's episodes, and their records."""
    checkpoint = read_latest(path)
    dtype = build_run_schema(checkpoint.spec, checkpoint.config, reserved_words=checkpoint.reserved_words).dtype
    episodes = [episode for file in path.glob("replay/*/episodes.snapshot") for episode in read_snapshot(file)[1]]
    return episodes, [np.frombuffer(episode.records, dtype) for episode in episodes]
