"""The failures of a run that have their own state in its status and metrics."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from foxfleet_core.config.algorithms import PPO_ALGORITHMS
from foxfleet_core.config.schema import PLUGIN_PREFIX, Config
from foxfleet_core.errors import FoxfleetError
from foxfleet_proto.v1.learner_pb2 import Status

_LARGE_MAGNITUDE = 1e3


class NonFiniteLossError(FoxfleetError):
    pass


class CheckpointWriteError(FoxfleetError):
    pass


@contextmanager
def translate_write_errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CheckpointWriteError(
            f"cannot write to {directory}: {error.strerror}. The checkpoints so far are intact"
        ) from None


def diagnose_divergence(config: Config, magnitudes: Mapping[str, float]) -> str:
    """Return advice for a diverged run, from its `config` and its last batch's largest `magnitudes`, by field."""
    largest = defaultdict(float, magnitudes)
    largest_input = max(largest["observations"], largest["state"])
    largest_reward = largest["reward"] * config.learner.reward_scale
    advice = []
    if largest_input > _LARGE_MAGNITUDE and not config.learner.standardise:
        advice.append(f"Observations and states reach {largest_input:.3g}: set learner.standardise=true.")
    if largest_reward > _LARGE_MAGNITUDE and not config.learner.normalize_returns:
        advice.append(
            f"Scaled rewards reach {largest_reward:.3g}: set learner.reward_scale={1 / largest['reward']:.1g}."
        )
    for key in ("algorithm", "mixer", "explore"):
        if getattr(config, key).startswith(PLUGIN_PREFIX):
            advice.append(f"Check that {getattr(config, key)} returns finite values.")
    group = "ppo" if config.algorithm in PPO_ALGORITHMS else "learner"
    return " ".join(advice) or f"Try a {group}.learning_rate below {getattr(config, group).learning_rate:g}."


def get_failure_state(error: FoxfleetError) -> Status.State.ValueType:
    return {NonFiniteLossError: Status.NON_FINITE, CheckpointWriteError: Status.CHECKPOINT_FAILED}.get(
        type(error), Status.FAILED
    )
