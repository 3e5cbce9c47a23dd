"""The CPU kernels, against torch and numpy."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from foxfleet_core.compute import has_bfloat16
from foxfleet_core.networks import compiled_math
from foxfleet_core.networks.factory import build_agent
from foxfleet_learner.kernels import bfloat16
from foxfleet_learner.kernels.masked_max import compute_masked_max
from foxfleet_learner.kernels.recurrence import build_packing, unroll_fused, unroll_packed
from support.factories import (
    build_small_config,
    generate_batch,
    make_spec,
    randomize_weights,
)
from support.paths import SUPPORT

needs_bfloat16 = pytest.mark.skipif(not has_bfloat16(), reason="this CPU has no bfloat16")
multiply = numba.njit(lambda left, start, size, right, out: bfloat16.multiply(left, start, size, right, out))
LENGTHS = st.lists(st.integers(1, 40), min_size=1, max_size=12)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-4), pytest.param(torch.bfloat16, 3e-2, marks=needs_bfloat16)]
)
@given(lengths=LENGTHS, agents=st.sampled_from([1, 3, 30, 100]), hidden=st.sampled_from([5, 70]))
def test_fused_gru_matches_torch(dtype, tolerance, lengths, agents, hidden):
    spec, config = make_spec(agents), build_small_config(f"agent.hidden={hidden} explore=none")
    gru, batch = (
        randomize_weights(build_agent(spec, config).gru, scale=hidden**-0.5),
        generate_batch(spec, config, lengths),
    )
    generator = torch.Generator().manual_seed(0)
    features, direction = torch.randn(2, batch.row_count * agents, hidden, generator=generator)
    results = []
    for method, given_features in ((unroll_fused, features.to(dtype)), (unroll_packed, features.clone())):
        states = method(gru, given_features.requires_grad_(), build_packing(batch))
        results.append([states, *torch.autograd.grad(states, [given_features, *gru.parameters()], direction)])
    for fused, baseline in zip(*results, strict=True):
        torch.testing.assert_close(fused.float(), baseline, atol=tolerance * baseline.abs().max().item(), rtol=0)


@given(seed=st.integers(0, 10**6))
def test_masked_max_returns_first_available_maximum(seed):
    generator = torch.Generator().manual_seed(seed)
    q, available = (
        torch.randint(4, (9, 3, 5), generator=generator).float(),
        torch.rand(9, 3, 5, generator=generator) > 0.5,
    )
    available[..., 3] = True
    torch.testing.assert_close(
        compute_masked_max(q, available), tuple(torch.where(available, q, -torch.inf).max(dim=-1))
    )


def test_float32_matmul_is_not_rounded():
    left, right = torch.randn(2, 256, 256, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close((left @ right).double(), left.double() @ right.double(), atol=3e-4, rtol=0)


@needs_bfloat16
@given(rows=st.integers(1, 9), depth=st.integers(1, 70), columns=st.integers(1, 130))
def test_bfloat16_matmul_is_exact_on_small_integers(rows, depth, columns):
    generator = torch.Generator().manual_seed(0)
    left = torch.randint(-9, 10, (2 + rows + bfloat16.TILE_ROWS, depth), generator=generator)
    right = torch.randint(-9, 10, (depth, columns), generator=generator)
    factor = bfloat16.to_right_factor(right.bfloat16())
    out = np.zeros((rows + bfloat16.TILE_ROWS, factor.shape[1]), np.float32)
    multiply(bfloat16.to_matmul_array(left.bfloat16()), 2, rows, factor, out)
    assert out[:rows, :columns].tolist() == (left[2 : 2 + rows] @ right).tolist()


def test_tanh_approximation_is_accurate_and_propagates_nan():
    points = np.linspace(-12, 12, 4001, dtype="f4")
    assert np.abs([compiled_math.tanh(x) - np.tanh(np.float64(x)) for x in points]).max() < 1e-6
    assert np.isnan(compiled_math.tanh(np.float32("nan")))


@pytest.mark.slow
def test_gru_rounds_identically_when_compiled_and_when_loaded_from_cache(tmp_path):
    command, env = [sys.executable, "-m", "support.print_gru_digest"], os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    compiled, loaded = (subprocess.check_output(command, cwd=SUPPORT.parent, env=env) for _ in range(2))
    assert compiled == loaded
    assert list(tmp_path.rglob("gru_cpu.forward*"))
