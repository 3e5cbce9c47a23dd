"""An encoder that treats the entities of a group, such as the enemies, as a set."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor, nn

from foxfleet_core.compute import autocast_matmul
from foxfleet_core.config.schema import AgentSettings
from foxfleet_core.errors import FoxfleetError
from foxfleet_core.networks.encoders import Encoder
from foxfleet_core.networks.entity_kernels import WIDTH, ScoreEmbeddings, SumEmbeddings
from foxfleet_core.networks.normalizer import RunningNormalizer
from foxfleet_core.spec import EntityGroup, EnvSpec


class EntityEmbedding(nn.Module):
    """A linear layer and a ReLU, shared by a group's entities. The embedding of an absent entity is zero."""

    stored_names: ClassVar = {"weight_and_bias": "weight_and_bias"}

    def __init__(self, feature_count: int) -> None:
        super().__init__()
        bound = feature_count**-0.5
        self.weight_and_bias = nn.Parameter(torch.empty(feature_count + 1, WIDTH).uniform_(-bound, bound))

    def forward(self, entities: Tensor) -> Tensor:
        """Return [rows, entities, WIDTH] for `entities` [rows, entities, features]."""
        entities, weight, bias = entities.float(), self.weight_and_bias[:-1], self.weight_and_bias[-1]
        return torch.relu(entities @ weight + bias) * (entities.abs().amax(dim=-1, keepdim=True) > 0)

    def sum_embeddings(self, entities: Tensor) -> Tensor:
        if _uses_kernels(entities):
            return SumEmbeddings.apply(entities, self.weight_and_bias)
        return self(entities).sum(dim=1)

    def score_embeddings(self, entities: Tensor, queries: Tensor) -> Tensor:
        """Return [rows, entities]: the dot product of each embedding with its row of `queries` [rows, WIDTH]."""
        if _uses_kernels(entities):
            return ScoreEmbeddings.apply(entities, self.weight_and_bias, queries)
        return (self(entities) * queries.unsqueeze(1)).sum(dim=-1)


class EntityNormalizer(RunningNormalizer):
    """Scales a group's entities alike and does not shift them, so that an absent one stays zero."""

    def __init__(self, size: int, groups: Sequence[EntityGroup]) -> None:
        super().__init__(size)
        self._groups = groups

    def observe(self, sample: Tensor) -> None:
        super().observe(sample)
        for group in self._groups:
            magnitude = self.bounds[:, group.columns].abs().reshape(-1, group.size).amax(dim=0)
            self.scale[group.columns] = torch.where(magnitude > 1e-20, 1 / magnitude, 1).repeat(group.count)
            self.shift[group.columns] = 0


class EntityEncoder(Encoder):
    """The GRU reads the agent's own features and the sum of each group's embeddings, whatever the entities' order.

    The value of an action that targets an entity is a value shared by its group, plus the dot product of the target's
    embedding and a query. Both come from the GRU's state. The last-action input says which group was targeted.
    """

    stored_names: ClassVar = {
        "normalizer": "standardise",
        "embeddings": "entities",
        "linear": "embed",
        "layer_norm": "norm",
    }
    identities: Tensor
    own_columns: Tensor
    action_codes: Tensor
    action_order: Tensor

    def __init__(self, spec: EnvSpec, settings: AgentSettings, *, normalize: bool) -> None:
        super().__init__()
        if not spec.entities:
            raise FoxfleetError("agent.encoder: entity needs an environment whose EnvSpec has entities; use mlp")
        self._groups = groups = spec.entities
        target_actions = [group.actions for group in groups if group.actions]
        plain_actions = sorted(set(range(spec.actions)).difference(*target_actions))
        own_columns = sorted(set(range(spec.observation_size)).difference(*(group.columns for group in groups)))
        # A row for each action, after one of zeros for NO_ACTION.
        action_codes = torch.zeros(1 + spec.actions, len(plain_actions) + len(target_actions))
        for code, actions in enumerate([*([action] for action in plain_actions), *target_actions]):
            action_codes[[1 + action for action in actions], code] = 1
        computed_order = [*plain_actions, *(action for actions in target_actions for action in actions)]
        for name, buffer in {
            "identities": torch.eye(spec.agents, spec.agents if settings.identity else 0),
            "own_columns": torch.tensor(own_columns, dtype=torch.int64),
            "action_codes": action_codes,
            "action_order": torch.tensor(computed_order).argsort(),
        }.items():
            self.register_buffer(name, buffer, persistent=False)
        self._own_start, self._plain_action_count = spec.observation_size, len(plain_actions)
        self.head_size = len(plain_actions) + len(target_actions) * (1 + WIDTH)
        self.normalizer = EntityNormalizer(spec.observation_size, groups) if normalize else nn.Identity()
        self.embeddings = nn.ModuleList(EntityEmbedding(group.size) for group in groups)
        own_size = len(own_columns) + action_codes.shape[1] + self.identities.shape[1]
        self.linear = nn.Linear(own_size + len(groups) * WIDTH, settings.hidden)
        self.layer_norm = nn.LayerNorm(settings.hidden) if settings.layer_norm else nn.Identity()

    def build_inputs(
        self, observations: Tensor, last_actions: Tensor, agent_indices: Tensor | None, dtype: torch.dtype
    ) -> Tensor:
        observations = self.normalizer(observations.float())
        identities = self.identities if agent_indices is None else self.identities[agent_indices]
        own_parts = [
            observations.index_select(-1, self.own_columns),
            nn.functional.embedding(last_actions + 1, self.action_codes),
            identities.expand(last_actions.shape[0], -1, -1),
        ]
        return torch.cat([observations, *own_parts], dim=-1).to(dtype)

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.flatten(0, 1)
        sums = [embedding.sum_embeddings(entities) for embedding, entities, _ in self._split_groups(rows)]
        with autocast_matmul(inputs.dtype):
            return torch.relu_(self.layer_norm(self.linear(torch.cat([rows[:, self._own_start :].float(), *sums], 1))))

    def compute_q_values(self, inputs: Tensor, head_output: Tensor) -> Tensor:
        targets = [item for item in self._split_groups(inputs.flatten(0, 1)) if item[2].actions]
        plain_q, *parts = head_output.flatten(0, 1).split([self._plain_action_count, *[1, WIDTH] * len(targets)], dim=1)
        target_q = [
            shared_value + embedding.score_embeddings(entities, queries) * WIDTH**-0.5
            for (embedding, entities, _), shared_value, queries in zip(targets, parts[::2], parts[1::2], strict=True)
        ]
        q = torch.cat([plain_q, *target_q], dim=1).index_select(1, self.action_order)
        return q.view(*inputs.shape[:2], len(self.action_order))

    def _split_groups(self, rows: Tensor) -> list[tuple[EntityEmbedding, Tensor, EntityGroup]]:
        """Return each group's embedding, its entities [rows, entities, features] and its layout."""
        return [
            (embedding, rows[:, group.start : group.columns.stop].view(-1, group.count, group.size), group)
            for embedding, group in zip(self.embeddings, self._groups, strict=True)
            if isinstance(embedding, EntityEmbedding)
        ]


def _uses_kernels(entities: Tensor) -> bool:
    return entities.is_cpu and not torch.onnx.is_in_onnx_export()
