"""Proving a GPU's fast paths on that GPU, by comparing a few small updates with eager execution."""

import gc
import logging
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from foxfleet_core.config.schema import PLUGIN_PREFIX, Config
from foxfleet_core.exploration import build_feature_writer, build_run_schema
from foxfleet_core.spec import EntityGroup, EnvSpec
from foxfleet_learner.algorithms.factory import build_q_learning
from foxfleet_learner.data.batch import Batch
from foxfleet_learner.kernels.compute_context import ComputeContext
from foxfleet_proto.v1.replay_pb2 import Episode

log = logging.getLogger(__name__)

_AGENTS, _ACTIONS, _BATCH_STEPS = 3, 4, 18
# The first update is eager, the second captured and the rest replayed.
_UPDATE_COUNT = 4
# Rounding, TF32's included, stays far below this. A stale input or a wrong gradient is of order 1.
_MAX_RELATIVE_ERROR = 0.1


def select_verified_context(config: Config, context: ComputeContext) -> ComputeContext:
    """Return `context` with only those of its fast paths that pass `check_fast_paths`."""
    if context.uses_triton and (problem := check_fast_paths(config, context)):
        log.warning("updates will be slower, without the Triton GRU: %s", problem)
        context = replace(context, uses_triton=False)
    if context.capturer and not context.uses_triton and (problem := check_fast_paths(config, context)):
        log.warning("updates will be slower, without CUDA graphs: %s", problem)
        context = replace(context, capturer=None)
    return context


def check_fast_paths(config: Config, context: ComputeContext) -> str | None:
    """Return what is wrong with the fast paths of `context` for the networks of `config`, or None if nothing is."""
    config = _simplify_config(config)
    if context.device.index is not None:  # The current device is a setting of each thread.
        torch.cuda.set_device(context.device)
    with torch.backends.cudnn.flags(enabled=False):
        expected = _run_updates(config, ComputeContext(context.device))
    try:
        actual = _run_updates(config, context)
    except Exception as error:
        # Triton builds its launcher with the machine's C compiler and Python's headers.
        hint = " Are gcc and python3-dev installed?" if context.uses_triton else ""
        return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}.{hint}"
    finally:
        gc.collect()  # A graph that is freed during a later capture would break it.
    for name, values in expected.items():
        error_size = float(torch.linalg.vector_norm(actual[name] - values) / torch.linalg.vector_norm(values))
        if not error_size <= _MAX_RELATIVE_ERROR:
            return f"the {name} differ from eager execution's by {error_size:.1%}."
    return None


def _simplify_config(config: Config) -> Config:
    """A user's code is never captured, and must not see made-up data. Double Q would amplify rounding at ties."""
    changes: dict[str, object] = {
        "learner": config.learner.model_copy(
            update={"double_q": False, "optimiser": "adam", "reward_scale": 1.0, "learning_rate": 1e-4}
        ),
        "fox": config.fox.model_copy(update={"count_slots": 1024}),
    }
    for key, built_in in (("mixer", "vdn"), ("explore", "none")):
        if getattr(config, key).startswith(PLUGIN_PREFIX):
            changes |= {key: built_in, f"{key}_args": {}}
    if config.mixing.subteam_size:
        changes["mixing"] = config.mixing.model_copy(update={"subteam_size": 2})
    return config.model_copy(update=changes)


def _run_updates(config: Config, context: ComputeContext) -> dict[str, Tensor]:
    entities = (EntityGroup(start=0, count=2, size=2, first_action=1),)
    spec = EnvSpec(
        agents=_AGENTS,
        observation_size=5,
        state_size=7,
        actions=_ACTIONS,
        episode_limit=_BATCH_STEPS,
        entities=entities,
    )
    algorithm, generator, errors = build_q_learning(spec, config, context), np.random.default_rng(0), []
    gru_weight = algorithm.networks.agent.gru.get_parameter("weight_hh_l0")
    initial_gru_weight = gru_weight.detach().clone()
    for update in range(_UPDATE_COUNT):
        # The shapes stay the same while the episodes' lengths change, as they do between replays of one graph.
        episodes = [
            _generate_episode(spec, config, steps, generator) for steps in (3 + update, _BATCH_STEPS - 3 - update)
        ]
        batch = Batch.from_episodes(episodes, build_run_schema(spec, config), context.device)
        errors.append(algorithm.update(batch).clone())
    return {
        "TD errors": torch.cat(errors),
        "gradients": algorithm.optimizer.first_moment,
        # Adam scales each weight's step to the same size, so this shows an error in small gradients too.
        "GRU's weight changes": gru_weight.detach() - initial_gru_weight,
    }


def _generate_episode(spec: EnvSpec, config: Config, steps: int, generator: np.random.Generator) -> Episode:
    records = np.zeros(steps + 1, build_run_schema(spec, config).dtype)
    for name in ("observations", "state", "reward"):
        records[name] = generator.standard_normal(records[name].shape)
    records["actions"], records["available"] = generator.integers(_ACTIONS, size=records["actions"].shape), True
    if feature_writer := build_feature_writer(spec, config):
        feature_writer.write_features(records)
    return Episode(records=records.tobytes(), terminated=steps % 2 == 0)
