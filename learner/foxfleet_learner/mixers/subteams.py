"""QSCAN_k, which enumerates the sub-teams of k agents, and QPAIR, its k = 2."""

from itertools import combinations
from math import comb
from typing import ClassVar

import torch
from torch import Tensor, nn

from foxfleet_core.config.schema import MixingSettings
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.spec import EnvSpec
from foxfleet_learner.mixers.dueling import DuelingMixer, build_action_embedding

# Hidden values for each step: 1 GB of activations at a usual batch's 2,000 steps, and as much again for gradients.
MAX_VALUES_PER_STEP = 2**17


class SubTeams(DuelingMixer):
    """lambda_i = |the sum of g_i(s, T, T's actions) over the sub-teams T of `size` agents that contain i|.

    g is one hidden layer over the state and each member's (agent, action), with an output for each member. A
    member's term of that layer is computed once, and one matmul with the membership matrix sums them per sub-team.
    """

    stored_names: ClassVar = {"state_layer": "from_state", "action_embedding": "from_choices", "credit_layer": "credit"}

    membership: Tensor
    members: Tensor

    def __init__(self, spec: EnvSpec, settings: MixingSettings, size: int) -> None:
        super().__init__(spec, settings)
        if size > spec.agents:
            raise FoxfleetError(f"mixing.subteam_size is {size}, but the task has only {spec.agents} agents")
        team_count = comb(spec.agents, size)
        if team_count * settings.embedding > MAX_VALUES_PER_STEP:
            raise FoxfleetError(
                f"{spec.agents} agents form {team_count:,} sub-teams of {size}, which at mixing.embedding="
                f"{settings.embedding} is {team_count * settings.embedding:,} values for each step; at most "
                f"{MAX_VALUES_PER_STEP:,} are allowed. Lower mixing.subteam_size, or use mixer=qscan without it"
            )
        members = torch.tensor(list(combinations(range(spec.agents), size)))
        self.register_buffer("members", members.flatten(), persistent=False)
        self.register_buffer(
            "membership", torch.zeros(team_count, spec.agents).scatter_(1, members, 1), persistent=False
        )
        self._size = size
        self.state_layer = nn.Linear(spec.state_size, settings.embedding)
        self.action_embedding = build_action_embedding(spec, settings.embedding)
        self.credit_layer = nn.Linear(settings.embedding, size)

    def compute_importance(self, state: Tensor, action_indices: Tensor) -> Tensor:
        state_features = self.apply_state_layer(self.state_layer, state)
        # [agents, rows, embedding]
        member_features = self.action_embedding(action_indices.T) + state_features / self._size
        hidden = torch.relu_(self.membership @ member_features.flatten(1)).view(-1, member_features.shape[-1])
        credit = self.credit_layer(hidden).view(-1, len(state), self._size).transpose(1, 2).flatten(0, 1)
        totals = state.new_zeros(action_indices.T.shape).index_add(0, self.members, credit)
        # A mean in place of the sum only rescales g, and keeps lambda near 1 at the start for any size of team.
        return totals.T.abs() * (action_indices.shape[1] / len(self.members))


class QPAIR(SubTeams):
    def __init__(self, spec: EnvSpec, settings: MixingSettings) -> None:
        super().__init__(spec, settings, size=min(2, spec.agents))
