"""The CUDA path against the CPU's. conftest.py says what stands in for a missing GPU."""

import copy
import json
import os
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import torch

import foxfleet
from foxfleet_core.exploration import build_run_schema
from foxfleet_core.networks import entity_encoder
from foxfleet_core.networks.factory import build_agent
from foxfleet_learner.algorithms.factory import build_q_learning
from foxfleet_learner.algorithms.self_check import check_fast_paths, select_verified_context
from foxfleet_learner.data.episode_cache import EpisodeCache
from foxfleet_learner.exploration.base import Bonus
from foxfleet_learner.kernels.compute_context import ComputeContext
from foxfleet_learner.kernels.cuda_graphs import CudaGraphFunction
from foxfleet_learner.kernels.recurrence import build_packing, unroll_packed
from support.factories import (
    CPU,
    ENTITY_SPEC,
    NORMALIZED,
    build_small_config,
    generate_batch,
    generate_records,
    make_spec,
    randomize_weights,
)
from support.processes import COMMAND, read_latest

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
MIXERS = ["vdn", "qmix", "qplex", "qpair", "qscan"]
# Everything that changes between updates, and so could go stale in a graph.
SCHEDULES = f"{NORMALIZED} learner.decay_steps=8 learner.target_updates=3 learner.offset_rate=0.5 fox.train_steps=8"


@pytest.mark.parametrize(("agents", "units"), [(3, 5), (1, 64), (1, 70), (5, 130), (2, 256)])
def test_triton_gru_matches_torch(gru_triton, device, agents, units):
    spec, config = make_spec(agents), build_small_config("explore=none")
    batch = generate_batch(spec, config, [7, 1, 20, 3], device=device)
    assert batch.row_count > batch.used_rows, "it has padding rows"
    gru, generator = randomize_weights(torch.nn.GRU(units, units), scale=units**-0.5), torch.Generator().manual_seed(0)
    features, direction = torch.randn(2, batch.row_count * agents, units, generator=generator).to(device)
    results = []
    for dtype in (torch.float32, torch.float64):
        network, inputs = copy.deepcopy(gru).to(device, dtype), features.to(dtype, copy=True).requires_grad_()
        if dtype == torch.float32:
            states = gru_triton.unroll(network, inputs, spans=batch.spans, agents=agents)
        else:
            states = unroll_packed(network, inputs, build_packing(batch))
        results.append([states, *torch.autograd.grad(states, [inputs, *network.parameters()], direction.to(dtype))])
    tolerance = 3e-3 if units > 128 and device.type == "cuda" else 2e-5  # The wide kernels multiply in TF32.
    for actual, expected in zip(*results, strict=True):
        torch.testing.assert_close(actual.double(), expected, atol=tolerance * expected.abs().max().item(), rtol=0)


def run_updates(spec, config, context, seeds, algorithm=None):
    """Batches of two sizes alternate, and no two have the same lengths."""
    algorithm, errors = algorithm or randomize_weights(build_q_learning(spec, config, context), scale=0.2), []
    for seed in seeds:
        first, rows = 1 + seed // 2, (8, 10)[seed % 2]
        batch = generate_batch(spec, config, [first, rows - 2 - first], seed, context.device, weights=[1, 1 / first])
        algorithm.observe_steps({name: values[1:] for name, values in batch.host_fields.items()})
        errors.append(algorithm.update(batch).cpu().clone())
    return algorithm, errors


@pytest.mark.parametrize(
    "settings", [*(f"mixer={mixer}" for mixer in MIXERS), "explore=none learner.optimiser=rmsprop"]
)
def test_replayed_updates_match_cpu(fast_context, settings):
    spec, config = make_spec(agents=2), build_small_config(f"{settings} {SCHEDULES}")
    (eager, expected), (graphed, errors) = (run_updates(spec, config, each, range(8)) for each in (CPU, fast_context))
    assert len(graphed._run_backward.captures) == 2 and all(graphed._run_backward.captures.values())
    torch.testing.assert_close(errors, expected, atol=2e-3, rtol=2e-3)
    assert graphed.take_metrics() == pytest.approx(eager.take_metrics(), abs=2e-3, rel=2e-3)


@pytest.mark.parametrize("shared", ["true", "false"])
def test_replayed_updates_match_cpu_with_tuned_defaults(fast_context, shared):
    spec, config = (
        make_spec(agents=2),
        build_small_config(f"env=pass fox.half_life=1 replay.ratio=1 agent.shared={shared}"),
    )
    (eager, expected), (graphed, errors) = (run_updates(spec, config, each, range(10)) for each in (CPU, fast_context))
    assert graphed.take_metrics()["bonus_factor"] == eager.take_metrics()["bonus_factor"] == 0
    torch.testing.assert_close(errors, expected, atol=5e-3, rtol=5e-3)


def test_replayed_entity_updates_match_cpu_kernels(fast_context, monkeypatch):
    config = build_small_config(f"agent.encoder=entity {SCHEDULES}")
    _, expected = run_updates(ENTITY_SPEC, config, CPU, range(8))
    monkeypatch.setattr(entity_encoder, "_uses_kernels", lambda _: False)  # The stand-in's tensors are on the CPU.
    _, errors = run_updates(ENTITY_SPEC, config, fast_context, range(8))
    torch.testing.assert_close(errors, expected, atol=2e-3, rtol=2e-3)


class RetainingBonus(Bonus):
    """Rewards how far the GRU's states are from those of the last batch of the same size."""

    def __init__(self, spec, config):
        super().__init__()
        self.retained = {}

    def forward(self, batch, hidden, latent):
        previous, self.retained[len(hidden)] = self.retained.get(len(hidden), hidden), hidden
        return (hidden - previous).abs().sum(dim=(1, 2))


def test_user_bonus_may_retain_hidden_states(fast_context):
    spec, config = make_spec(agents=2), build_small_config(f"explore=python:{__name__}:RetainingBonus")
    expected, errors = (run_updates(spec, config, context, range(8))[1] for context in (CPU, fast_context))
    torch.testing.assert_close(errors, expected, atol=2e-3, rtol=2e-3)


def test_exported_weights_are_from_latest_update(fast_context):
    spec, config, algorithm = make_spec(agents=2), build_small_config(SCHEDULES), None
    agent = build_agent(spec, config)
    for seed in range(6):
        algorithm, _ = run_updates(spec, config, fast_context, [seed], algorithm)
        agent.import_weights(algorithm.export_weights())
        expected = algorithm.networks.agent.state_dict()
        torch.testing.assert_close(agent.state_dict(), expected, atol=0, rtol=0, check_device=False)


def test_replay_rejects_argument_with_new_gradient(fast_context):
    double = CudaGraphFunction(lambda values: 2 * values, fast_context.capturer)
    for _ in range(2):
        double(torch.ones(1, device=fast_context.device, requires_grad=True))
    with pytest.raises(AssertionError, match="gradient"):
        double(torch.ones(1, device=fast_context.device, requires_grad=True))


def test_batches_of_many_lengths_share_few_graphs(fast_context):
    spec, config = make_spec(agents=2), build_small_config("explore=none mixer=vdn")
    algorithm, sizes, generator = build_q_learning(spec, config, fast_context), set(), np.random.default_rng(0)
    for _ in range(30):
        batch = generate_batch(spec, config, generator.integers(5, 21, 12), device=fast_context.device)
        algorithm.update(batch)
        sizes.add(batch.used_rows)
    assert len(algorithm._run_backward.captures) <= len(sizes) // 2


@pytest.mark.parametrize("settings", ["", "mixer=qscan agent.hidden=256", "explore=python:absent:Bonus"])
def test_self_check_passes_working_fast_paths(fast_context, settings):
    assert check_fast_paths(build_small_config(settings), fast_context) is None


def test_self_check_disables_wrong_gru(fast_context, gru_triton, monkeypatch, caplog):
    unroll = gru_triton.unroll

    def unroll_without_resets(gru, features, *, spans, agents):
        return unroll(gru, features, spans=torch.stack([spans[:1, 0], spans[:, 1].sum(0, True)], 1), agents=agents)

    monkeypatch.setattr(gru_triton, "unroll", unroll_without_resets)
    assert select_verified_context(build_small_config(), fast_context) == replace(fast_context, uses_triton=False)
    assert "differ from eager execution" in caplog.text


def test_self_check_disables_graphs_that_replay_nothing(fast_context, monkeypatch):
    capture = fast_context.capturer.capture
    monkeypatch.setattr(fast_context.capturer, "capture", lambda *arguments: (lambda: None, capture(*arguments)[1]))
    assert select_verified_context(build_small_config(), fast_context) == replace(
        fast_context, uses_triton=False, capturer=None
    )


@needs_gpu
@pytest.mark.parametrize("mixer", MIXERS)
@pytest.mark.parametrize("has_graphs", [False, True])
def test_updates_through_cudnn_match_cpu(fast_context, mixer, has_graphs):
    spec, config = make_spec(), build_small_config(f"mixer={mixer} {SCHEDULES}")
    context = replace(fast_context, uses_triton=False) if has_graphs else ComputeContext(fast_context.device)
    expected, errors = (run_updates(spec, config, each, range(6))[1] for each in (CPU, context))
    torch.testing.assert_close(errors, expected, atol=3e-2, rtol=3e-2)  # cuDNN multiplies in TF32.


@needs_gpu
def test_state_moves_between_gpu_and_cpu(fast_context):
    spec, config = make_spec(), build_small_config(SCHEDULES)
    original, _ = run_updates(spec, config, fast_context, range(5))
    state = copy.deepcopy(original.export_state())
    expected = run_updates(spec, config, fast_context, range(8), original)[1]
    for context in (CPU, fast_context):
        restored = build_q_learning(spec, config, context)
        restored.import_state(state)
        errors = run_updates(spec, config, context, range(8), restored)[1]
        torch.testing.assert_close(errors, expected, atol=2e-3, rtol=2e-3)


@needs_gpu
def test_cache_on_gpu_returns_its_records(device):
    spec, config, generator = make_spec(), build_small_config(), np.random.default_rng(0)
    schema = build_run_schema(spec, config)
    cache = EpisodeCache(schema, device, max_bytes=50 * schema.dtype.itemsize)
    for sequence in range(1, 20):
        records = generate_records(spec, config, sequence, generator)
        cache.reserve(10 * sequence * schema.dtype.itemsize)
        cache.add([("shard", sequence)], [len(records)], records)
        raw, _ = cache.gather(cache.get_positions([("shard", sequence)])[0] + np.arange(len(records)))
        assert raw.cpu().numpy().tobytes() == records.view(np.uint8).tobytes()


@needs_gpu
@pytest.mark.slow
@pytest.mark.parametrize("has_graphs", [False, True])
def test_deterministic_run_repeats_on_gpu_with_and_without_cache(tmp_path, has_graphs):
    settings = {"mixer": "qscan", "steps": 6000, "deterministic": True, "learner.cuda_graphs": has_graphs}
    runs = [
        foxfleet.train(settings | {"learner.cache_memory": size}, out=tmp_path / size) for size in ("1GiB", "200KB")
    ]
    first, second = (read_latest(run.path) for run in runs)
    assert first.update_count > 10
    assert np.array_equal(first.algorithm_state["optimiser.mean"], second.algorithm_state["optimiser.mean"])
    assert "slower" not in (runs[0].path / "logs/learner.log").read_text()


@needs_gpu
@pytest.mark.slow
def test_gpu_works_without_c_compiler(tmp_path):
    command = [*COMMAND, "bench", "update", "--shape=3m", "--seconds=0", "--json"]
    environment = os.environ | {"CC": "false", "TRITON_CACHE_DIR": str(tmp_path)}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert "Are gcc and python3-dev installed?" in result.stderr and json.loads(result.stdout)["device"] == "cuda"
