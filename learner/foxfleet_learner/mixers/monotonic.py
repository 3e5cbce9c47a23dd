"""The monotonic mixers: VDN and QMIX."""

from typing import ClassVar

from torch import Tensor, nn

from foxfleet_core.config.schema import MixingSettings
from foxfleet_core.spec import EnvSpec
from foxfleet_learner.mixers.base import Choices, Mixer


class VDN(Mixer):
    def __init__(self, spec: EnvSpec, settings: MixingSettings) -> None:
        super().__init__()

    def forward(self, choices: Choices) -> Tensor:
        return choices.q.sum(dim=-1)


class QMIX(Mixer):
    """A two-layer network over the agents' values, whose non-negative weights are computed from the state."""

    stored_names: ClassVar = {
        "first_layers": "first_layers",
        "input_weights": "input_weights",
        "output_weights": "output_weights",
        "output_bias": "output_bias",
    }

    def __init__(self, spec: EnvSpec, settings: MixingSettings) -> None:
        super().__init__()
        hypernetwork_size, embedding = settings.hypernetwork, settings.embedding
        # The four hypernetworks all start from the state, so their first layers share one matmul.
        self._widths = [hypernetwork_size, hypernetwork_size, embedding, embedding]
        self.first_layers = nn.Linear(spec.state_size, sum(self._widths))
        self.input_weights = nn.Linear(hypernetwork_size, spec.agents * embedding)
        self.output_weights = nn.Linear(hypernetwork_size, embedding)
        self.output_bias = nn.Linear(embedding, 1)

    def forward(self, choices: Choices) -> Tensor:
        hidden = self.apply_state_layer(self.first_layers, choices.state)
        input_features, output_features, bias_features, input_bias = hidden.split(self._widths, dim=-1)
        weights = self.input_weights(input_features.relu()).abs().view(*choices.q.shape, -1)
        mixed = nn.functional.elu((weights * choices.q.unsqueeze(-1)).sum(dim=1) + input_bias)
        total: Tensor = (mixed * self.output_weights(output_features.relu()).abs()).sum(dim=-1)
        return total + self.output_bias(bias_features.relu()).squeeze(-1)
