"""Choosing the learner's device. A GPU that is present but unusable is an error, never a reason to use the CPU."""

import os
import warnings
from pathlib import Path

import torch

from foxfleet_core.errors import FoxfleetError


def choose_device(name: str) -> torch.device:
    """Return the device for the setting `learner.device`, once a kernel has run on it."""
    if name == "cpu" or (name == "auto" and not is_gpu_present()):
        return torch.device("cpu")
    device = torch.device("cuda" if name == "auto" else name)
    if problem := diagnose_gpu(device):
        raise FoxfleetError(f"learner.device is {name}, but {problem}. Set learner.device=cpu to train without a GPU")
    return device


def is_gpu_present() -> bool:
    """Whether this process has been given an NVIDIA GPU, whether or not torch can use it."""
    if torch.cuda.device_count():
        return True
    # With CUDA_VISIBLE_DEVICES set, a count of 0 means that the user has hidden the GPUs.
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1", "NoDevFiles")
    return not is_hidden and any(map(_can_open, Path("/dev").glob("nvidia[0-9]*")))


def diagnose_gpu(device: torch.device) -> str | None:
    """Return why torch cannot compute on the CUDA `device`, or None if it can."""
    if not torch.version.cuda:
        return f"torch {torch.__version__} is built without CUDA"
    with warnings.catch_warnings(record=True) as caught:  # torch names an unsupported card only in a warning.
        warnings.simplefilter("always")
        try:
            torch.ones(1, device=device).add(1).item()
        except RuntimeError as error:
            reasons = [str(error).splitlines()[0], *(" ".join(str(warning.message).split()) for warning in caught)]
            return f"torch {torch.__version__} (CUDA {torch.version.cuda}) cannot use the GPU: {'; '.join(reasons)}"
    return None


def _can_open(path: Path) -> bool:
    """A scheduler such as Slurm leaves other jobs' device files visible, but denies opening them."""
    try:
        os.close(os.open(path, os.O_RDONLY))
    except OSError:
        return False
    return True
