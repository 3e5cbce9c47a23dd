"""One run, from its first fault to its audit."""

import json
import signal
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from random import Random
from typing import Any

from foxfleet.chaos.audit import audit_run
from foxfleet.chaos.faults import LOSSLESS, LOSSY, Fault
from foxfleet.chaos.target import ChaosTarget
from foxfleet.launch import run_directories
from foxfleet_core.config.loading import merge_settings, resolve_config

# Faults are injected in this fraction of the run, so that the last comes before the run ends.
_FAULT_FRACTION = 0.8


def run_campaign(
    output_directory: Path, settings: Mapping[str, Any], *, fault_count: int, log_fault: Callable[[str], None]
) -> dict[str, Any]:
    """Inject `fault_count` faults and return the audit. The first half may lose episodes; the second half must not."""
    config = resolve_config(settings)
    interval = max(1, int(_FAULT_FRACTION * config.steps / fault_count))
    # A buffer that evicts nothing, so that an episode which is not in it is lost.
    overrides = {"replay": {"episodes": 2**31}, "checkpoint": {"every_steps": interval, "replay": True}}
    with run_directories.create_run(
        output_directory, merge_settings({"actors": 2, "shards": 1 if config.deterministic else 2}, settings, overrides)
    ) as directory:
        pass
    config, random, injected = directory.read_config(), Random(config.seed), Counter[str]()
    target = ChaosTarget(directory, steps_per_fault=interval)

    def wait_for_recovery(step: int) -> bool:
        fleet_size = config.actors, config.shards
        return target.wait_until(
            lambda status: status.env_steps >= step and (status.actors, status.shards) == fleet_size
        )

    def inject_faults(kinds: Mapping[str, Fault], count: int) -> None:
        names = [name for _ in range(count) for name in random.sample(list(kinds), len(kinds))]
        for name in names[:count]:
            step = int(interval * (injected.total() + 1 + random.random()))
            if wait_for_recovery(step):
                injected[name] += 1
                log_fault(
                    f"fault {injected.total()} of {fault_count}, at step {target.get_status().env_steps:,}: {name}"
                )
                kinds[name](target, random)

    try:
        inject_faults(LOSSY, fault_count // 2)
        wait_for_recovery(interval * (injected.total() + 1))
        target.stop(signal.SIGTERM)
        before = audit_run(directory)
        target.start()
        inject_faults(LOSSLESS, fault_count - fault_count // 2)
        target.wait_until(lambda _: False)
    finally:
        target.stop(signal.SIGTERM)
    after = audit_run(directory)
    summary = json.loads(directory.summary_path.read_text())
    return {
        "faults": injected.total(),
        "kinds": dict(injected),
        "episodes_stored": after.stored_count,
        "stored_twice": after.duplicate_count,
        "lost_to_kills": len(before.missing_ids),
        "lost_on_graceful_stops": max(
            len(after.missing_ids - before.missing_ids), after.unstored_count - max(0, before.unstored_count)
        ),
        "doubled_metrics_lines": after.duplicate_record_count,
    } | {name: summary[name] for name in ("env_steps", "eval_return", "eval_win_rate")}
