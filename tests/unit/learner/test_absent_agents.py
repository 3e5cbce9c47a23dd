"""`learner.skip_absent_agents`: the CPU's packed computation against masking every agent's output."""

from unittest.mock import patch

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from foxfleet_core.exploration import build_run_schema
from foxfleet_learner.algorithms.factory import build_q_learning
from foxfleet_learner.algorithms.q_networks import NetworkInputs
from foxfleet_learner.data.batch import Batch
from foxfleet_learner.kernels.absent_agents import PackedPresenceMask, PresenceMask
from foxfleet_learner.kernels.recurrence import RecurrentPass
from support.factories import CPU, ENTITY_SPEC, NORMALIZED, build_small_config, generate_episodes, randomize_weights


def generate_batch_with_absences(spec, config, seed):
    """Return a batch and its mask of absent agents. Some return, some never do, and some only look absent."""
    generator, schema, masks = np.random.default_rng(seed), build_run_schema(spec, config), []
    episodes = generate_episodes(spec, config, generator.integers(1, 12, size=4), seed)
    for episode in episodes:
        records = np.frombuffer(episode.records, schema.dtype).copy()
        is_dead = np.arange(len(records))[:, None] >= generator.integers(14, size=spec.agents)
        is_blind, is_forced = is_dead | (generator.random((2, *is_dead.shape)) < 0.4)
        records["observations"][is_blind] = -0.0
        records["available"][is_forced] = np.eye(spec.actions, dtype=bool)[records["actions"][is_forced]]
        masks.append(~records["observations"].any(axis=-1) & (records["available"].sum(axis=-1) == 1))
        episode.records = records.tobytes()
    return Batch.from_episodes(episodes, schema, CPU.device), np.concatenate(masks)


@settings(max_examples=12)
@given(
    seed=st.integers(0, 10**6),
    assignments=st.sampled_from(["agent.encoder=entity", "agent.shared=false", "explore=none"]),
    dtype=st.sampled_from(["float16", "float32"]),
)
def test_packed_update_equals_masked_update(seed, assignments, dtype):
    spec = ENTITY_SPEC.model_copy(update={"dtype": dtype})
    config = build_small_config(f"learner.skip_absent_agents=true {NORMALIZED} {assignments}")
    batch, is_absent = generate_batch_with_absences(spec, config, seed)

    def run_update():
        algorithm = randomize_weights(build_q_learning(spec, config, CPU), scale=0.2)
        return algorithm.update(batch), algorithm.optimizer.first_moment

    with patch.object(PackedPresenceMask, "compute_output", PresenceMask.compute_output):
        expected = run_update()
    torch.testing.assert_close(run_update(), expected, atol=1e-4, rtol=1e-3)

    networks = randomize_weights(build_q_learning(spec, config, CPU).networks)
    masked, unmasked = (
        RecurrentPass(networks, NetworkInputs, CPU, is_capturable=False, masks_absent_agents=is_enabled)(batch)
        for is_enabled in (True, False)
    )
    expected_hidden = unmasked.hidden[: batch.used_rows] * torch.from_numpy(~is_absent[..., None])
    torch.testing.assert_close(masked.hidden[: batch.used_rows], expected_hidden, atol=1e-5, rtol=1e-4)
