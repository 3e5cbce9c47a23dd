"""A custom mixer."""

from torch import Tensor, nn

from foxfleet import Choices, EnvSpec, Mixer, MixingSettings


class WeightedSum(Mixer):
    """VDN with weights from the state. They are positive, so per-agent argmax maximizes the joint value."""

    def __init__(self, spec: EnvSpec, settings: MixingSettings, temperature: float = 1.0) -> None:
        super().__init__()
        self.temperature = temperature
        self.max_weight: Tensor | None = None
        self.scores = nn.Sequential(
            nn.Linear(spec.state_size, settings.hypernetwork), nn.ReLU(), nn.Linear(settings.hypernetwork, spec.agents)
        )

    def forward(self, choices: Choices) -> Tensor:
        weights = (self.scores(choices.state) / self.temperature).softmax(dim=-1) * choices.q.shape[-1]
        self.max_weight = weights.detach().max()
        return (weights * choices.q).sum(dim=-1)

    def take_figures(self) -> dict[str, float]:
        return {} if self.max_weight is None else {"max_agent_weight": float(self.max_weight)}
