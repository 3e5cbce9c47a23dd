"""PPO, IQL and the Weighted QMIX example, against step-by-step transcriptions and hand-computed cases."""

import copy
import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from foxfleet_actor.action_selection import CategoricalSelector
from foxfleet_core.compute import WorkerPool
from foxfleet_core.episodes.behavior import add_behavior_fields
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.exploration import build_run_schema
from foxfleet_learner.algorithms.agent_algorithm import AgentAlgorithm
from foxfleet_learner.algorithms.factory import build_algorithm, is_on_policy
from foxfleet_learner.algorithms.losses import compute_clipped_objective, evaluate_actions, standardize
from foxfleet_learner.data.batch import Batch
from foxfleet_learner.mixers.base import Choices
from foxfleet_proto.v1.replay_pb2 import Episode
from support.factories import CPU, ENTITY_SPEC, build_small_config, generate_records, make_spec, randomize_weights
from support.trained_models import EXAMPLES

SPEC, LENGTHS = make_spec(), (4, 7, 1, 5)
WEIGHTED_QMIX = "algorithm=python:my_marl.weighted_qmix:WeightedQMIX explore=none"


@pytest.fixture(autouse=True)
def add_examples_to_path(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)


def generate_episodes(spec, config, seed=0):
    """Return each episode's records and whether it terminated. The second episode starts with two stale steps."""
    generator, episodes = np.random.default_rng(seed), []
    for index, steps in enumerate(LENGTHS):
        base_records = generate_records(spec, config, steps, generator)
        records = np.zeros(steps + 1, add_behavior_fields(build_run_schema(spec, config)).dtype)
        for name in base_records.dtype.names:
            records[name] = base_records[name]
        records["log_probabilities"] = -2 * generator.random((steps + 1, spec.agents))
        records["weights_version"][: 2 * (index == 1)] = 50
        episodes.append((records, index % 2 == 0))
    return episodes


def build_batch(spec, config, episodes):
    messages = [Episode(records=records.tobytes(), terminated=terminated) for records, terminated in episodes]
    return Batch.from_episodes(messages, add_behavior_fields(build_run_schema(spec, config)), CPU.device)


def run_steps(agent, records):
    """Yield the inputs, the outputs and the GRU's state at each row, one time step at a time."""
    agents = records["actions"].shape[1]
    hidden, last_actions = torch.zeros(1, agents, agent.gru.hidden_size), torch.full((1, agents), -1)
    for record in records:
        observations = torch.tensor(record["observations"][None])
        output = agent.step(observations, last_actions, hidden)
        inputs = agent.encoder.build_inputs(observations, last_actions, None, torch.float32)
        hidden, last_actions = output.hidden, torch.tensor(record["actions"][None]).long()
        yield inputs, output.q[0], hidden


def test_ppo_terms_match_hand_computed_values():
    ratios, advantages = torch.tensor([1.5, 1.5, 0.5, 0.5, 1.1]), torch.tensor([2.0, -2, 2, -2, 2])
    assert compute_clipped_objective(ratios, advantages, clip_coef=0.2).tolist() == pytest.approx(
        [2.4, -3, 1, -1.6, 2.2]
    )
    logits, available = torch.tensor([[0, math.log(3), 9]]), torch.tensor([[True, True, False]])
    log_probability, entropy = evaluate_actions(logits, available, torch.tensor([1]))
    assert log_probability.item() == pytest.approx(math.log(0.75))
    assert entropy.item() == pytest.approx(0.25 * math.log(4) + 0.75 * math.log(4 / 3))
    standardized = standardize(torch.tensor([1.0, 5, 103]), torch.tensor([0.5, 0.5, 0]))
    assert standardized.tolist() == pytest.approx([-1, 1, 50], rel=1e-4)


def test_returns_bootstrap_only_from_truncated_episode():
    config = build_small_config("algorithm=mappo learner.gamma=0.5")
    records = generate_episodes(SPEC, config)[0][0][:3]
    batch = build_batch(SPEC, config, [(records, True), (records, False)])
    rewards, values = torch.tensor([1.0, 2, 0] * 2), torch.tensor([[0.0, 4, 8] * 2])
    returns = build_algorithm(SPEC, config, CPU).compute_returns(batch, rewards, values, td_lambda=0.25)
    # 1 + 0.5 (0.75 x 4 + 0.25 G1), where G1 is 2, or 2 + 0.5 x 8 after a truncation.
    assert returns[0, batch.is_step].tolist() == [2.75, 2, 3.25, 6]


def evaluate_episode(ppo, records):
    """Return each row's log-probabilities, entropies and normalized values, as [rows, agents]."""
    rows = []
    for record, (inputs, logits, hidden) in zip(records, run_steps(ppo.agent, records), strict=True):
        policy = torch.distributions.Categorical(
            logits=logits.masked_fill(~torch.tensor(record["available"]), -torch.inf)
        )
        values = ppo.critic(inputs, hidden.detach(), ppo.state_normalizer(torch.tensor(record["state"][None])))[0]
        rows.append((policy.log_prob(torch.tensor(record["actions"]).long()), policy.entropy(), values))
    return [torch.stack(column) for column in zip(*rows, strict=True)]


def train_reference_ppo(ppo, episodes):
    """Make one update of `ppo` with full-batch epochs, GAE as a backward loop, and torch.optim."""
    settings, gamma, advantages, old_values, proximal = ppo.config.ppo, ppo.config.learner.gamma, [], [], []
    with torch.no_grad():
        for records, terminated in episodes:
            log_probabilities, _, values = evaluate_episode(ppo, records)
            values, advantage, reversed_advantages = ppo.mean_return + values, 0, []
            for step in reversed(range(len(records) - 1)):
                next_value = 0 if terminated and step == len(records) - 2 else values[step + 1]
                delta = ppo.reward_scale * float(records["reward"][step]) + gamma * next_value - values[step]
                reversed_advantages.append(advantage := delta + gamma * settings.gae_lambda * advantage)
            advantages += reversed_advantages[::-1]
            old_values += values[:-1]
            proximal += log_probabilities[:-1]
    steps = np.concatenate([records[:-1] for records, _ in episodes])
    mask = torch.tensor((steps["available"].sum(axis=-1) > 1) & (steps["weights_version"] == 0)[:, None])
    returns = torch.stack(advantages) + torch.stack(old_values)
    returns = (returns - returns.mean()) / returns.std(correction=0)
    advantages, proximal = torch.stack(advantages)[mask], torch.stack(proximal)[mask]
    advantages = (advantages - advantages.mean()) / advantages.std(correction=0)
    importance_weights = (proximal - torch.tensor(steps["log_probabilities"].copy())[mask]).exp().clamp(max=2)
    networks, losses = (ppo.agent, ppo.critic), []
    optimizer = torch.optim.Adam([p for network in networks for p in network.parameters()], settings.learning_rate)
    for _ in range(settings.epochs):
        columns = zip(*(evaluate_episode(ppo, records) for records, _ in episodes), strict=True)
        log_probabilities, entropy, values = (torch.cat([rows[:-1] for rows in column]) for column in columns)
        ratios = (log_probabilities[mask] - proximal).exp()
        clipped = ratios.clamp(1 - settings.clip_coef, 1 + settings.clip_coef)
        policy_loss = -(importance_weights * torch.min(ratios * advantages, clipped * advantages)).mean()
        value_loss = (values - returns).square().mean()
        optimizer.zero_grad()
        (policy_loss - settings.entropy_coef * entropy[mask].mean() + value_loss).backward()
        for network in networks:
            torch.nn.utils.clip_grad_norm_(network.parameters(), ppo.config.learner.max_gradient_norm)
        optimizer.step()
        losses.append([policy_loss.item(), value_loss.item(), entropy[mask].mean().item()])
    return np.mean(losses, axis=0)


@pytest.mark.parametrize(
    ("spec", "assignments", "threads"),
    [
        (SPEC, "algorithm=mappo", 1),
        (SPEC, "algorithm=ippo agent.shared=false", 1),
        (ENTITY_SPEC, "algorithm=mappo agent.encoder=entity", 2),
    ],
)
def test_ppo_update_matches_transcription(spec, assignments, threads, monkeypatch):
    monkeypatch.setattr("foxfleet_learner.kernels.microbatch._MIN_VALUES", 1)
    config = build_small_config(f"{assignments} ppo.minibatches=1 ppo.epochs=3 ppo.clip_coef=0.02 ppo.critic_hidden=8")
    ppo = randomize_weights(build_algorithm(spec, config, replace(CPU, worker_pool=WorkerPool(threads))))
    reference, episodes = build_algorithm(spec, config, CPU), generate_episodes(spec, config)
    reference.import_state(copy.deepcopy(ppo.export_state()))
    ppo.update(build_batch(spec, config, episodes))
    reference.return_scale, reference.mean_return = ppo.return_scale, ppo.mean_return
    expected_losses, metrics = train_reference_ppo(reference, episodes), ppo.take_metrics()
    assert [metrics[name] for name in ("policy_loss", "value_loss", "entropy")] == pytest.approx(
        expected_losses, abs=1e-4
    )
    assert metrics["clip_fraction"] > 0 and metrics["stale_step_fraction"] == pytest.approx(2 / sum(LENGTHS))
    actual, expected = (torch.cat([p.flatten() for p in module.parameters()]) for module in (ppo, reference))
    assert ((actual - expected).abs() < 1e-4).float().mean() > 0.995  # Adam amplifies rounding in gradients near 0.


def test_minibatches_partition_each_epoch(monkeypatch):
    config = build_small_config("algorithm=mappo ppo.minibatches=3 ppo.epochs=2")
    ppo, batch, calls = (
        build_algorithm(SPEC, config, CPU),
        build_batch(SPEC, config, generate_episodes(SPEC, config)),
        [],
    )
    monkeypatch.setattr(ppo, "_train_on_minibatch", lambda minibatch, rows, _: calls.append((minibatch, rows)))
    ppo.update(batch)
    assert len(calls) == 6 and all(minibatch.raw.equal(batch.raw[rows]) for minibatch, rows in calls)
    for epoch in (calls[:3], calls[3:]):
        steps = torch.cat([rows[minibatch.is_step] for minibatch, rows in epoch])
        assert sorted(steps.tolist()) == np.flatnonzero(batch.is_step).tolist()


def test_only_mappo_critic_reads_state():
    for name, reads_state in (("mappo", True), ("ippo", False)):
        config = build_small_config(f"algorithm={name}")
        ppo, episodes = randomize_weights(build_algorithm(SPEC, config, CPU)), generate_episodes(SPEC, config)
        values = ppo.evaluate_batch(build_batch(SPEC, config, episodes)).values
        episodes[0][0]["state"] += 1
        assert values.equal(ppo.evaluate_batch(build_batch(SPEC, config, episodes)).values) != reads_state


def test_ppo_does_not_depend_on_reward_units():
    config, entropies = build_small_config("algorithm=mappo"), []
    for scale in (1, 1e-6, 1e6):
        ppo = build_algorithm(SPEC, config, CPU)
        for seed in range(3):
            episodes = generate_episodes(SPEC, config, seed)
            for records, _ in episodes:
                records["reward"] *= scale
            ppo.update(build_batch(SPEC, config, episodes))
        entropies.append([value for name, value in ppo.take_metrics().items() if name in ("entropy", "value_loss")])
    assert entropies[1] == pytest.approx(entropies[0], rel=1e-3) == entropies[2]


@pytest.mark.parametrize("assignments", ["algorithm=mappo explore=fox", "algorithm=iql explore=fox", WEIGHTED_QMIX])
def test_restored_algorithm_continues_exactly(assignments):
    config = build_small_config(f"{assignments} learner.standardise=true learner.skip_absent_agents=true")
    batches = [build_batch(SPEC, config, generate_episodes(SPEC, config, seed)) for seed in range(2)]
    algorithm, restored = (build_algorithm(SPEC, config, CPU) for _ in range(2))
    algorithm.update(batches[0])
    restored.import_state(copy.deepcopy(algorithm.export_state()))
    assert algorithm.update(batches[1]).equal(restored.update(batches[1]))
    assert algorithm.export_weights() == restored.export_weights() and restored.update_count == 2
    assert ("awareness_reward_mean" in restored.take_metrics()) == (config.explore == "fox")


def list_q_values(agent, records):
    """Return Q [rows, agents, actions], its values [rows, agents] of the actions taken, and the greedy actions."""
    q = torch.stack([q for _, q, _ in run_steps(agent, records)])
    greedy_actions = q.masked_fill(~torch.tensor(records["available"].copy()), -torch.inf).argmax(dim=-1)
    return q, q.gather(-1, torch.tensor(records["actions"].copy()).long()[..., None])[..., 0], greedy_actions


def test_iql_loss_is_mean_of_each_agents_squared_td_error():
    config = build_small_config("algorithm=iql learner.td_lambda=0 learner.gamma=1 learner.normalize_returns=false")
    iql, episodes, errors = randomize_weights(build_algorithm(SPEC, config, CPU)), generate_episodes(SPEC, config), []
    for records, terminated in episodes:
        _, q, greedy_actions = list_q_values(iql.networks.agent, records)
        target_q = list_q_values(iql.networks.target_agent, records)[0]
        for step in range(len(records) - 1):
            for agent in range(SPEC.agents):
                is_terminal = terminated and step == len(records) - 2
                next_value = 0 if is_terminal else target_q[step + 1, agent, greedy_actions[step + 1, agent]]
                errors.append((q[step, agent] - float(records["reward"][step]) - next_value).item())
    iql.update(build_batch(SPEC, config, episodes))
    assert iql.take_metrics()["td_loss"] == pytest.approx(np.square(errors).mean(), rel=1e-4)


def test_weighted_qmix_losses_match_transcription():
    config = build_small_config(
        f"{WEIGHTED_QMIX} algorithm_args.alpha=0.25 learner.td_lambda=0 learner.standardise=false"
    )
    algorithm, episodes = randomize_weights(build_algorithm(SPEC, config, CPU)), generate_episodes(SPEC, config)
    central, target, rows = algorithm.central, algorithm.target_central, []
    for records, terminated in episodes:
        state, actions = torch.tensor(records["state"].copy()), torch.tensor(records["actions"].copy()).long()
        _, q, greedy_actions = list_q_values(algorithm.agent, records)
        next_values = target(list_q_values(target.agent, records)[0], greedy_actions, state).tolist()[1:]
        next_values[-1] *= not terminated
        q_total = algorithm.mixer(Choices(actions, q, q, state)).tolist()
        q_central = central(list_q_values(central.agent, records)[0], actions, state).tolist()
        rows += zip(records["reward"], next_values, q_total, q_central, strict=False)
    algorithm.update(build_batch(SPEC, config, episodes))
    rewards, next_values, q_total, q_central = np.array(rows).T
    targets, metrics = algorithm.reward_scale * rewards + 0.99 * next_values, algorithm.take_metrics()
    assert 0 < (q_total < targets).mean() < 1
    assert metrics["td_loss"] == pytest.approx(
        (np.where(q_total < targets, 1, 0.25) * (q_total - targets) ** 2).mean(), 1e-4
    )
    assert metrics["central_loss"] == pytest.approx(((q_central - targets) ** 2).mean(), 1e-4)


class TorchOptimizerAlgorithm(AgentAlgorithm):
    is_on_policy = True

    def __init__(self, spec, config, context):
        super().__init__(spec, config, context)
        self.adam = torch.optim.Optimizer.__new__(torch.optim.Adam)


def test_invalid_plugin_algorithms_are_rejected():
    config = build_small_config(f"algorithm=python:{__name__}:TorchOptimizerAlgorithm")
    assert is_on_policy(config) and not is_on_policy(build_small_config(WEIGHTED_QMIX))
    with pytest.raises(FoxfleetError, match=r"attribute adam .* use .*FlatOptimizer"):
        build_algorithm(SPEC, config, CPU)
    with pytest.raises(FoxfleetError, match="not a subclass of AgentAlgorithm"):
        is_on_policy(build_small_config("algorithm=python:my_marl.mixer:WeightedSum"))


def test_categorical_selector_samples_masked_softmax_and_records_log_probabilities():
    selector, probabilities = CategoricalSelector(seed=0), np.array([0, 0.2, 0, 0.8, 0])
    scores = np.tile(np.float32([1e30, 5, np.nan, 5 + math.log(4), np.inf]), (4000, 2, 1))
    actions = selector.select_actions(scores, np.broadcast_to(probabilities > 0, scores.shape), None, 0)
    assert np.bincount(actions.ravel(), minlength=5) / actions.size == pytest.approx(probabilities, abs=0.015)
    assert selector.get_record_fields()["log_probabilities"] == pytest.approx(np.log(probabilities[actions]), abs=1e-5)
