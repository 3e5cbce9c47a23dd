"""The Q-learning update and its forward pass, against reference implementations."""

import copy
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from foxfleet_core.compute import WorkerPool, has_bfloat16
from foxfleet_core.exploration import build_run_schema
from foxfleet_core.networks.encoders import NO_ACTION
from foxfleet_core.networks.factory import build_agent
from foxfleet_learner.algorithms.factory import build_q_learning
from foxfleet_learner.data.batch import Batch
from foxfleet_learner.kernels.compute_context import ComputeContext
from foxfleet_learner.kernels.recurrence import build_packing, unroll_fused
from foxfleet_learner.mixers.base import Choices
from support.factories import (
    CPU,
    NORMALIZED,
    build_small_config,
    generate_batch,
    generate_episodes,
    make_spec,
    randomize_weights,
)

needs_bfloat16 = pytest.mark.skipif(not has_bfloat16(), reason="this CPU has no bfloat16")
LENGTHS = st.lists(st.integers(1, 40), min_size=1, max_size=12)


def split_episodes(batch):
    return np.split(batch.host_records[: batch.used_rows], batch.first_rows[1:])


def build_inputs(agent, batch, dtype=torch.float32):
    actions = torch.where(torch.from_numpy(batch.is_step)[:, None], batch.field("actions").long(), NO_ACTION)
    return agent.encoder.build_inputs(batch.field("observations"), actions.roll(1, 0), None, dtype)


def compute_stepwise_q(agent, records):
    """One episode's Q-values [rows, agents, actions], as an actor computes them."""
    agents = records["actions"].shape[1]
    hidden, last, values = torch.zeros(1, agents, agent.gru.hidden_size), torch.full((1, agents), NO_ACTION), []
    for record in records:
        q, hidden, *_ = agent.step(torch.tensor(record["observations"][None]), last, hidden)
        values.append(q[0])
        last = torch.tensor(record["actions"][None]).long()
    return torch.stack(values)


def run_first_update(algorithm, batch):
    """The TD errors and, since Adam's mean is then a tenth of it, the gradient."""
    return randomize_weights(algorithm, scale=0.2).update(batch), 10 * algorithm.optimizer.first_moment


def compute_reference_errors(algorithm, config, records, terminated):
    """One episode's TD errors, with the forward view of TD(lambda): a weighted sum of n-step returns."""
    gamma, lam, steps = config.learner.gamma, config.learner.td_lambda, len(records) - 1
    online, target = (
        compute_stepwise_q(algorithm.networks.agent, records),
        compute_stepwise_q(algorithm.networks.target_agent, records),
    )

    def select_greedy(q, t):
        return [max(np.flatnonzero(mask), key=lambda a: q[t, i, a]) for i, mask in enumerate(records["available"][t])]

    def compute_q_total(mixer, q, t, actions):
        agents = range(q.shape[1])
        chosen, best = (q[t, agents, list(map(int, values))][None] for values in (actions, select_greedy(q, t)))
        return mixer(
            Choices(torch.tensor(np.array([actions], int)), chosen, best, torch.tensor(records["state"][t][None]))
        )[0]

    with torch.no_grad():
        values = [
            compute_q_total(
                algorithm.networks.target_mixer,
                target,
                t,
                select_greedy(online if config.learner.double_q else target, t),
            )
            for t in range(steps + 1)
        ]
    values[-1] *= not terminated
    rewards = config.learner.reward_scale * records["reward"].astype(float)

    def compute_n_step_return(t, n):
        return sum(gamma**k * rewards[t + k] for k in range(n)) + gamma**n * values[t + n]

    errors = []
    for t in range(steps):
        left = steps - t
        lambda_return = sum((1 - lam) * lam ** (n - 1) * compute_n_step_return(t, n) for n in range(1, left)) + lam ** (
            left - 1
        ) * compute_n_step_return(t, left)
        errors.append(compute_q_total(algorithm.networks.mixer, online, t, records["actions"][t]) - lambda_return)
    return torch.stack(errors)


def build_truncated_batch(spec, config, reward):
    episodes = generate_episodes(spec, config, [4, 6])
    for episode in episodes:
        records = np.frombuffer(episode.records, build_run_schema(spec, config).dtype).copy()
        records["reward"][:-1] = reward
        episode.records, episode.terminated = records.tobytes(), False
    return Batch.from_episodes(episodes, build_run_schema(spec, config), CPU.device)


@given(
    lengths=LENGTHS,
    settings=st.sampled_from(["explore=fox", "explore=none", NORMALIZED]),
    dtype=st.sampled_from(["float32", "float16", "uint8"]),
)
def test_stepwise_q_values_match_whole_sequence(lengths, settings, dtype):
    spec, config = make_spec(dtype=dtype), build_small_config(settings)
    learner_agent, actor_agent = randomize_weights(build_agent(spec, config)), build_agent(spec, config)
    actor_agent.import_weights(learner_agent.export_weights())
    batch = generate_batch(spec, config, lengths)
    with torch.no_grad():
        whole = learner_agent(
            build_inputs(learner_agent, batch), partial(unroll_fused, packing=build_packing(batch))
        ).q[: batch.used_rows]
        stepped = torch.cat([compute_stepwise_q(actor_agent, records) for records in split_episodes(batch)])
    assert len(whole) == sum(lengths) + len(lengths) == len(build_packing(batch).indices) / spec.agents, (
        "no episode is padded"
    )
    assert batch.row_count <= len(whole) * 17 / 16
    torch.testing.assert_close(whole, stepped, atol=2e-5, rtol=1e-4)


def test_inputs_concatenate_observation_last_action_and_identity():
    agent = build_agent(make_spec(agents=2, actions=3, observation_size=1), build_small_config())
    inputs = agent.encoder.build_inputs(
        torch.tensor([[[7], [8]]], dtype=torch.uint8), torch.tensor([[2, NO_ACTION]]), None, torch.float32
    )
    assert inputs.tolist() == [[[7, 0, 0, 1, 1, 0], [8, 0, 0, 0, 0, 1]]]


@pytest.mark.parametrize("mixer", ["qmix", "qscan"])
@given(lengths=LENGTHS, threads=st.integers(1, 3))
def test_microbatches_match_whole_batch(mixer, lengths, threads):
    spec, config = make_spec(), build_small_config(f"mixer={mixer} {NORMALIZED}")
    batch = generate_batch(spec, config, lengths, weights=np.linspace(0.2, 1, len(lengths)).tolist())
    whole = run_first_update(build_q_learning(spec, config, CPU), batch)
    with patch.multiple("foxfleet_learner.kernels.microbatch", _MIN_VALUES=100, _MAX_VALUES=2000):
        in_microbatches = run_first_update(
            build_q_learning(spec, config, ComputeContext(CPU.device, worker_pool=WorkerPool(threads))), batch
        )
    torch.testing.assert_close(in_microbatches, whole, atol=1e-4, rtol=1e-4)


@needs_bfloat16
def test_bfloat16_update_approximates_float32():
    spec, config = make_spec(agents=8), build_small_config(f"agent.hidden=32 {NORMALIZED}")
    batch = generate_batch(spec, config, range(10, 40))
    exact, rounded = (
        run_first_update(build_q_learning(spec, config, ComputeContext(CPU.device, dtype)), batch)
        for dtype in (torch.float32, torch.bfloat16)
    )
    assert not exact[1].equal(rounded[1])
    assert all(torch.cosine_similarity(*pair, dim=0) > 0.999 for pair in zip(exact, rounded, strict=True))


def test_layer_norm_keeps_features_in_bfloat16():
    spec, config = make_spec(), build_small_config(NORMALIZED)
    agent, batch = randomize_weights(build_agent(spec, config)), generate_batch(spec, config, [20, 30])
    exact, rounded = (agent.encoder(build_inputs(agent, batch, dtype)) for dtype in (torch.float32, torch.bfloat16))
    assert rounded.dtype == torch.bfloat16
    for parameter in (agent.encoder.linear.weight, agent.encoder.layer_norm.weight):
        gradients = [torch.autograd.grad(x.square().sum(), parameter, retain_graph=True)[0] for x in (exact, rounded)]
        assert torch.cosine_similarity(*map(torch.flatten, gradients), dim=0) > 0.999


@pytest.mark.parametrize(
    "settings",
    [
        "mixer=qmix learner.td_lambda=0.6",
        "mixer=vdn learner.td_lambda=0 learner.double_q=false",
        "mixer=qplex learner.td_lambda=1 learner.reward_scale=0.1",
        "mixer=qpair learner.gamma=0.5",
        "mixer=qscan",
    ],
)
def test_errors_and_gradients_match_reference_update(settings):
    spec, config = make_spec(), build_small_config(f"explore=none mixing.suboptimal_weight=1 {settings}")
    algorithm = randomize_weights(build_q_learning(spec, config, CPU))
    reference, weights = copy.deepcopy(algorithm), [1, 0.5, 0.25, 1]
    batch = generate_batch(spec, config, [9, 1, 17, 4], weights=weights)
    episodes = zip(split_episodes(batch), batch.info.terminated, strict=True)
    expected = [compute_reference_errors(reference, config, *episode) for episode in episodes]
    errors = algorithm.update(batch)
    torch.testing.assert_close(errors[batch.is_step], torch.cat(expected).detach().float(), atol=1e-3, rtol=1e-4)
    assert not errors[~batch.is_step].any()

    (
        sum(weight * values.square().sum() for weight, values in zip(weights, expected, strict=True)) / batch.step_count
    ).backward()
    trained = [*reference.networks.agent.parameters(), *reference.networks.mixer.parameters()]
    torch.nn.utils.clip_grad_norm_(trained, 10)
    gradient = torch.cat([parameter.grad.flatten() for parameter in trained])
    # After one step, Adam's mean is a tenth of the gradient.
    torch.testing.assert_close(10 * algorithm.optimizer.first_moment, gradient, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("rule", ["copy", "average"])
def test_target_networks_follow_update_rule(rule):
    spec, config = make_spec(), build_small_config(f"learner.target={rule} learner.target_updates=3")
    algorithm, batch = build_q_learning(spec, config, CPU), generate_batch(spec, config, [5, 3])
    pairs = [(algorithm.networks.agent.q_head.weight, algorithm.networks.target_agent.q_head.weight)]
    pairs.append((algorithm.networks.mixer.output_bias.weight, algorithm.networks.target_mixer.output_bias.weight))
    for update in range(1, 5):
        before = [target.clone() for _, target in pairs]
        algorithm.update(batch)
        for (online, target), old in zip(pairs, before, strict=True):
            expected = old + (online - old) / 3 if rule == "average" else online if update == 3 else old
            torch.testing.assert_close(target, expected, atol=1e-7, rtol=0)


@pytest.mark.parametrize("mixer", ["vdn", "qmix", "qplex", "qpair", "qscan"])
def test_update_stays_on_device_without_host_reads(mixer, monkeypatch):
    """Meta tensors hold no data and do not mix with the CPU's, so a stray tensor or a host read is an error."""

    def check_adam_arguments(*tensor_lists, lr, **_):  # Torch has no meta kernel for this operation.
        assert lr.is_meta and all(tensor.is_meta for tensors in tensor_lists for tensor in tensors)

    monkeypatch.setattr(torch, "_fused_adam_", check_adam_arguments)
    spec, config, meta = make_spec(), build_small_config(f"mixer={mixer} {NORMALIZED}"), torch.device("meta")
    algorithm = build_q_learning(spec, config, ComputeContext(meta))
    for _ in range(4):
        errors = algorithm.update(generate_batch(spec, config, [3, 1] * 8, device=meta))
    assert errors.device == meta and errors.shape == (48,)


def test_learning_rate_decays_with_sampled_steps():
    spec, config = make_spec(), build_small_config("learner.learning_rate=1 learner.decay_steps=10 replay.ratio=2")
    algorithm, rates = build_q_learning(spec, config, CPU), []
    for _ in range(4):
        algorithm.update(generate_batch(spec, config, [4, 6]))
        rates.append(algorithm.optimizer.learning_rate.item())
    assert rates == pytest.approx([1, 0.55, 0.1, 0.1])


@pytest.mark.parametrize(("target_value", "bounded_value"), [(1e4, 0), (-1e4, -20), (-7, -7)])
def test_truncated_episode_bootstraps_from_bounded_value(target_value, bounded_value):
    spec, config = make_spec(), build_small_config("mixer=vdn explore=none learner.gamma=0.9")
    algorithm, batch = build_q_learning(spec, config, CPU), build_truncated_batch(spec, config, reward=-2)
    randomize_weights(algorithm, scale=0).networks.target_offset.fill_(target_value)
    errors = algorithm.update(batch)[batch.final_rows - 1]
    assert errors.tolist() == pytest.approx([2 - 0.9 * bounded_value] * 2)


def test_offset_converges_to_mean_value():
    spec = make_spec()
    config = build_small_config(
        "explore=none learner.gamma=0.9 learner.offset_rate=0.5 learner.learning_rate=1e-9 learner.target_updates=2"
    )
    algorithm, batch = (
        randomize_weights(build_q_learning(spec, config, CPU), scale=0),
        build_truncated_batch(spec, config, reward=-30),
    )
    for _ in range(150):
        errors = algorithm.update(batch)
    assert algorithm.networks.offset.item() == pytest.approx(-30 / (1 - 0.9), abs=0.1) and errors.abs().max() < 0.1


@pytest.mark.parametrize(("mixer", "weights"), [("qmix", [1, 0.02, 0.3]), ("qplex", []), ("qscan", []), ("qpair", [])])
def test_offset_stays_bounded_under_weighted_loss(mixer, weights):
    """If the offset and the loss weighted errors differently, the offset would diverge."""
    spec = make_spec(episode_limit=60)
    config = build_small_config(
        f"mixer={mixer} explore=none learner.gamma=0 learner.offset_rate=0.5 learner.learning_rate=0.01"
    )
    algorithm, batch = build_q_learning(spec, config, CPU), generate_batch(spec, config, [60] * 3, weights=weights)
    # Irreducible noise with a different mean in each episode.
    batch.host_records["observations"][:], batch.host_records["state"][:] = 0, 0
    batch.host_records["reward"][:] += 3 * (np.arange(len(batch.host_records)) > 60)
    for _ in range(100):
        algorithm.update(batch)
    assert abs(algorithm.networks.offset.item()) < np.abs(batch.host_records["reward"]).max()
