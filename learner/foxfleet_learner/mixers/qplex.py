"""QPLEX, in which lambda reads the whole joint action at once."""

from typing import ClassVar

from torch import Tensor, nn

from foxfleet_core.config.schema import MixingSettings
from foxfleet_core.spec import EnvSpec
from foxfleet_learner.mixers.dueling import DuelingMixer, build_action_embedding


class QPLEX(DuelingMixer):
    """lambda_i = the sum over heads of |key(s)| x sigmoid(agent_i(s)) x sigmoid(action_i(s, joint action))."""

    stored_names: ClassVar = {
        "state_layer": "from_state",
        "action_embedding": "from_choices",
        "keys": "keys",
        "agent_gates": "agent_gates",
        "action_gates": "action_gates",
    }

    def __init__(self, spec: EnvSpec, settings: MixingSettings) -> None:
        super().__init__(spec, settings)
        hypernetwork_size = settings.hypernetwork
        self.state_layer = nn.Linear(spec.state_size, 3 * hypernetwork_size)
        self.action_embedding = build_action_embedding(spec, hypernetwork_size)
        self.keys = nn.Linear(hypernetwork_size, settings.heads)
        self.agent_gates = nn.Linear(hypernetwork_size, settings.heads * spec.agents)
        self.action_gates = nn.Linear(hypernetwork_size, settings.heads * spec.agents)

    def compute_importance(self, state: Tensor, action_indices: Tensor) -> Tensor:
        key_features, agent_features, action_features = self.apply_state_layer(self.state_layer, state).chunk(3, dim=-1)
        joint = action_features + self.action_embedding(action_indices).sum(dim=1)
        gates = self.agent_gates(agent_features.relu()).sigmoid() * self.action_gates(joint.relu()).sigmoid()
        keys: Tensor = self.keys(key_features.relu()).abs()
        return (keys.unsqueeze(-1) * gates.view(*keys.shape, -1)).sum(dim=1)
