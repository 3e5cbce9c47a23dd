"""The findings of `foxfleet doctor` for the machine and for pip's extras."""

import platform
from importlib.metadata import version
from importlib.util import find_spec

import torch
from joblib import cpu_count

from foxfleet.install import Finding
from foxfleet_core.config.schema import Config
from foxfleet_learner.kernels.devices import diagnose_gpu, is_gpu_present


def diagnose() -> list[Finding]:
    findings = [
        Finding("foxfleet", True, f"{version('foxfleet')}, Python {platform.python_version()}, {cpu_count()} cores"),
        Finding("torch", True, torch.__version__),
        *_diagnose_gpu(),
    ]
    for extra, package in (("smax", "jaxmarl"), ("pettingzoo", "pettingzoo"), ("gymnasium", "gymnasium")):
        present = find_spec(package) is not None
        detail = (
            f"{package} {version(package)}" if present else f'run `pip install ".[{extra}]"` in a clone of foxfleet'
        )
        findings.append(Finding(extra, present, detail))
    return findings


def _diagnose_gpu() -> list[Finding]:
    """Run the checks that a learner runs at start-up, with the default networks."""
    if not is_gpu_present():
        reason = "none is present" if torch.version.cuda else "none is present, and this torch is built without CUDA"
        return [Finding("GPU", False, f"{reason}, so the learner uses the CPU")]
    if problem := diagnose_gpu(torch.device("cuda")):
        return [Finding("GPU", False, f"{problem}. Training stops unless learner.device is cpu")]
    from foxfleet_learner.algorithms.self_check import check_fast_paths
    from foxfleet_learner.kernels.compute_context import create_compute_context

    config = Config()
    problem = check_fast_paths(config, create_compute_context(config.learner, threads=1, gru_units=config.agent.hidden))
    detail = f"{problem} Updates will be slower" if problem else "CUDA graphs and the Triton GRU match eager execution"
    return [Finding("GPU", True, torch.cuda.get_device_name()), Finding("GPU fast paths", not problem, detail)]
