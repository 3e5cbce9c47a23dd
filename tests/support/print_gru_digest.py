"""Print a digest of the CPU GRU's states and gradients, for comparing two processes."""

import hashlib

import torch

from foxfleet_learner.kernels.recurrence import build_packing, unroll_fused
from support.factories import build_small_config, generate_batch, make_spec

torch.manual_seed(0)
gru, batch = torch.nn.GRU(64, 64), generate_batch(make_spec(3), build_small_config("explore=none"), [30, 17, 5])
features = torch.randn(batch.row_count * 3, 64, requires_grad=True)
states = unroll_fused(gru, features, build_packing(batch))
results = [states, *torch.autograd.grad(states, [features, *gru.parameters()], torch.randn_like(states))]
print(hashlib.sha256(b"".join(result.detach().numpy().tobytes() for result in results)).hexdigest())
