"""Checkpoint files that need no training."""

from foxfleet_core.config.loading import resolve_config
from foxfleet_core.trust import record_trust
from foxfleet_learner.storage.checkpoint_file import read_checkpoint, serialize_checkpoint
from support.paths import FIXTURES
from support.trained_models import build_random_model


def write_random_checkpoint(path, settings, spec=None, *, run_id="own"):
    """Write a checkpoint with random agent weights for `settings`. Only the run `own` is trusted."""
    model = build_random_model(resolve_config(settings), spec)
    checkpoint = read_checkpoint(FIXTURES / "run-format-2/checkpoints/best.safetensors")
    checkpoint.config, checkpoint.spec, checkpoint.run_id = model.config, model.spec, run_id
    checkpoint.algorithm_state, checkpoint.latest_evaluation = model.weights, {}
    serialize_checkpoint(checkpoint).write(path)
    record_trust("own", model.config)
    return path
