"""`AgentNetwork.step` for the built-in layers, as BLAS products with a compiled loop between each two.

With few envs torch's dispatch dominates a step, and with many its unfused elementwise operations do.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from foxfleet_core.exploration.fox_head import FoxHead
from foxfleet_core.networks.agent import AgentNetwork
from foxfleet_core.networks.compiled_math import clip, compile_kernel, tanh
from foxfleet_core.networks.encoders import NO_ACTION, MlpEncoder
from foxfleet_core.networks.normalizer import CLIP_LIMIT, RunningNormalizer

Floats = NDArray[np.float32]

# Hidden values per chunk of envs, so that a chunk's activations stay in the L2 cache.
_CHUNK_VALUES = 2**15
f32 = np.float32


def can_compile(network: AgentNetwork) -> bool:
    """Return whether `network` has exactly the layers that CompiledAgent implements."""
    head = network.auxiliary_head
    has_known_head = head is None or type(head) is FoxHead
    return type(network) is AgentNetwork and type(network.encoder) is MlpEncoder and has_known_head


class CompiledAgent:
    """Reads the parameters of `network` through views, so it follows `import_weights`."""

    def __init__(self, network: AgentNetwork) -> None:
        encoder, head = network.encoder, network.auxiliary_head
        assert isinstance(encoder, MlpEncoder)
        self.network, empty = network, np.empty(0, f32)
        self._scale = self._shift = self._norm_weight = self._norm_bias = empty
        self._norm_epsilon = f32(0)
        if isinstance(encoder.normalizer, RunningNormalizer):
            self._scale, self._shift = _view(encoder.normalizer.scale), _view(encoder.normalizer.shift)
        if isinstance(encoder.layer_norm, nn.LayerNorm):
            self._norm_weight, self._norm_bias = _view_parameters(encoder.layer_norm)
            self._norm_epsilon = f32(encoder.layer_norm.eps)
        self._input_layer, self._gru, self._q_head = map(
            _view_parameters, (encoder.linear, network.gru, network.q_head)
        )
        self._local_weights: Floats | None = None
        self._latent_layers: list[list[Floats]] = []
        if isinstance(head, FoxHead):
            self._local_weights = None if head.local_weights is None else _view(head.local_weights)
            if head.formation_head is not None:
                layers = [layer for layer in head.latent_encoder if isinstance(layer, nn.Linear)]
                self._latent_layers = [_view_parameters(layer) for layer in layers]
                self._formation_weight = _view(head.formation_head.weight)

    def step(self, observations: NDArray[Any], last_actions: NDArray[np.int64], hidden: Floats) -> Floats:
        """Advance the contiguous `hidden` [envs, agents, size] in place, and return Q [envs, agents, actions]."""
        num_envs, agents, size = hidden.shape
        observations = np.require(observations, f32, ["C", "W"])
        q = np.empty((num_envs, agents, self.network.encoder.head_size), f32)
        chunk_envs = max(16, _CHUNK_VALUES // (agents * size))
        with np.errstate(all="ignore"):  # The action selector handles non-finite values.
            for start in range(0, num_envs, chunk_envs):
                envs = slice(start, start + chunk_envs)
                features = self._advance_gru(observations[envs], last_actions[envs], hidden[envs].reshape(-1, size))
                self._compute_q_values(hidden[envs], features, q[envs])
        return q

    def _advance_gru(self, observations: Floats, last_actions: NDArray[np.int64], hidden: Floats) -> Floats:
        """Update `hidden` in place, and return the GRU's input."""
        weight, bias = self._input_layer
        inputs = np.zeros((len(hidden), weight.shape[1]), f32)
        _write_inputs(inputs, observations, last_actions, self._scale, self._shift, self.network.encoder.head_size)
        features = inputs @ weight.T
        if len(self._norm_weight):
            _apply_layer_norm(features, bias, self._norm_weight, self._norm_epsilon)
            bias = self._norm_bias
        _apply_bias_and_relu(features, bias)
        input_weight, hidden_weight, input_bias, hidden_bias = self._gru
        _apply_gates(hidden, features @ input_weight.T, hidden @ hidden_weight.T, input_bias, hidden_bias)
        return features

    def _compute_q_values(self, hidden: Floats, features: Floats, q: Floats) -> None:
        values, flat_q = hidden.reshape(-1, hidden.shape[-1]), q.reshape(-1, q.shape[-1])
        weight, q_bias = self._q_head
        if self.network.is_dueling:
            weight, q_bias = weight[:-1] + weight[-1], q_bias[:-1] + q_bias[-1]
        agent_weights = weight.T if self._local_weights is None else self._local_weights + weight.T
        np.matmul(hidden.transpose(1, 0, 2), agent_weights, out=q.transpose(1, 0, 2))
        if self.network.is_dueling:
            flat_q += features @ weight.T
        if self._latent_layers:
            for weight, bias in self._latent_layers[:-1]:
                values = values @ weight.T
                _apply_bias_and_relu(values, bias)
            # The latent's mean is the first half of the last layer's output, and Q_F is linear in it.
            weight, bias = (parameter[: len(parameter) // 2] for parameter in self._latent_layers[-1])
            flat_q += values @ (self._formation_weight @ weight).T
            q_bias = q_bias + self._formation_weight @ bias
        flat_q += q_bias


def _view(tensor: Tensor) -> Floats:
    return tensor.detach().numpy()


def _view_parameters(module: nn.Module) -> list[Floats]:
    return [_view(parameter) for parameter in module.parameters()]


@compile_kernel
def _write_inputs(
    inputs: Floats, observations: Floats, last_actions: NDArray[np.int64], scale: Floats, shift: Floats, actions: int
) -> None:
    """Fill the zeroed `inputs` as MlpEncoder.build_inputs does. `scale` is empty without a normalizer."""
    num_envs, agents, size = observations.shape
    for env in range(num_envs):
        for agent in range(agents):
            row, values = inputs[env * agents + agent], observations[env, agent]
            if len(scale):
                for i in range(size):
                    row[i] = clip(values[i] * scale[i] + shift[i], f32(CLIP_LIMIT))
            else:
                for i in range(size):
                    row[i] = values[i]
            if last_actions[env, agent] != NO_ACTION:
                row[size + last_actions[env, agent]] = 1
            if len(row) > size + actions:
                row[size + actions + agent] = 1


@compile_kernel
def _apply_layer_norm(values: Floats, input_bias: Floats, weight: Floats, epsilon: np.float32) -> None:
    """Add `input_bias` to each row of `values`, standardize the row and multiply it by `weight`."""
    rows, size = values.shape
    for row in range(rows):
        mean = variance = f32(0)
        for i in range(size):
            mean += values[row, i] + input_bias[i]
        mean /= f32(size)
        for i in range(size):
            centered = values[row, i] = values[row, i] + input_bias[i] - mean
            variance += centered * centered
        scale = f32(1) / np.sqrt(variance / f32(size) + epsilon)
        for i in range(size):
            values[row, i] *= scale * weight[i]


@compile_kernel
def _apply_bias_and_relu(values: Floats, bias: Floats) -> None:
    for row in range(values.shape[0]):
        for i in range(values.shape[1]):
            value = values[row, i] + bias[i]
            values[row, i] = f32(0) if value < 0 else value


@compile_kernel
def _apply_gates(hidden: Floats, inputs: Floats, states: Floats, input_bias: Floats, state_bias: Floats) -> None:
    """Update `hidden` [rows, size] from the products `inputs` and `states` [rows, 3 x size], which are overwritten."""
    size, half = np.uint64(hidden.shape[1]), f32(0.5)  # Unsigned indices have no wraparound test, so loops vectorize.
    for row in range(len(hidden)):
        gates, state, output = inputs[row], states[row], hidden[row]
        for i in range(size + size):
            gates[i] = half + half * tanh(half * (gates[i] + input_bias[i] + state[i] + state_bias[i]))
        for i in range(size):
            j = size + size + i
            candidate = tanh(gates[j] + input_bias[j] + gates[i] * (state[j] + state_bias[j]))
            output[i] = candidate + gates[size + i] * (output[i] - candidate)
