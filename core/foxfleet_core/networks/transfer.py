"""Copying a trained agent network to a task with other numbers of agents or entities."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from foxfleet_core.errors import FoxfleetError
from foxfleet_core.networks.agent import AgentNetwork
from foxfleet_core.networks.encoders import MlpEncoder
from foxfleet_core.networks.extractors import ExtractorEncoder
from foxfleet_core.networks.unshared_agents import UnsharedAgents
from foxfleet_core.spec import EnvSpec

# The axes of the auxiliary head's tensors that have an entry per agent, and per action.
_AGENT_AXES = {"auxiliary_head.local_weights": 0}
_ACTION_AXES = {"auxiliary_head.local_weights": 2, "auxiliary_head.formation_head.weight": 0}


def transfer_agent_weights(
    source: AgentNetwork, source_spec: EnvSpec, target: AgentNetwork, target_spec: EnvSpec
) -> None:
    """Load the weights of `source` into `target`. Both were built from the same settings, each for its own spec.

    An agent or targeting action keeps the weights of its index. One whose index `source_spec` lacks gets the mean over
    the team or the entity group. Raise FoxfleetError if the specs differ in anything else that the network depends on.
    """
    _validate_layouts(source, source_spec, target_spec)
    state = dict(source.state_dict())
    pooled_size = 0
    if not isinstance(source.encoder, MlpEncoder):
        from foxfleet_core.networks.entity_kernels import WIDTH  # It imports numba, which is slow.

        pooled_size = len(source_spec.entities) * WIDTH
        _resize_entity_groups(state, source_spec, target_spec)
    old_count, new_count = source_spec.agents, target_spec.agents
    for key in _AGENT_AXES.keys() & state.keys():
        state[key] = _resize_agent_axis(state[key], _AGENT_AXES[key], range(old_count), new_count)
    if source.encoder.get_buffer("identities").numel():
        weight = state["encoder.linear.weight"]
        end = weight.shape[1] - pooled_size  # The agent's one-hot index precedes the entities' pooled embeddings.
        state["encoder.linear.weight"] = _resize_agent_axis(weight, 1, range(end - old_count, end), new_count)
    try:
        target.load_state_dict(state)
    except RuntimeError as error:  # A plug-in encoder, or `auto`, may depend on any part of the spec.
        raise FoxfleetError(f"the env does not fit the trained network: {error}") from None


def _validate_layouts(source: AgentNetwork, source_spec: EnvSpec, target_spec: EnvSpec) -> None:
    trained, actual = (_describe_layout(source, spec) for spec in (source_spec, target_spec))
    if differences := [
        f"{name} is {actual[name]}, not {value}" for name, value in trained.items() if actual[name] != value
    ]:
        has_unused_entities = isinstance(source.encoder, MlpEncoder) and source_spec.entities
        remedy = ". Train with agent.encoder=entity to transfer between maps" if has_unused_entities else ""
        raise FoxfleetError(f"the env does not fit the trained network: {'; '.join(differences)}{remedy}")


def _describe_layout(network: AgentNetwork, spec: EnvSpec) -> dict[str, Any]:
    """Return the properties of `spec` that the weights of `network` depend on, by their names in messages."""
    layout: dict[str, Any] = {}
    if isinstance(network, UnsharedAgents):
        layout["agents (with agent.shared=false)"] = spec.agents
    if isinstance(network.encoder, ExtractorEncoder):
        layout["image_shape"] = spec.image_shape
    if isinstance(network.encoder, MlpEncoder):
        return layout | {"observation_size": spec.observation_size, "actions": spec.actions}
    groups = spec.entities
    return layout | {
        "the size of each entity group's entities": [group.size for group in groups],
        "the list of targetable entity groups": [index for index, group in enumerate(groups) if group.actions],
        "the number of own features": spec.observation_size - sum(len(group.columns) for group in groups),
        "the number of actions without a target": spec.actions - sum(len(group.actions) for group in groups),
    }


def _resize_entity_groups(state: dict[str, Tensor], source_spec: EnvSpec, target_spec: EnvSpec) -> None:
    """Replace the tensors in `state` that have an entry per observation column or per action."""
    pairs = list(zip(source_spec.entities, target_spec.entities, strict=True))
    columns = _map_indices([(old.columns, new.columns) for old, new in pairs], source_spec.observation_size)
    for key, value in state.items():
        if key.startswith("encoder.normalizer.") and value.ndim:
            state[key] = value[..., columns]  # A group's entities are all scaled alike.
    actions = _map_indices([(old.actions, new.actions) for old, new in pairs], source_spec.actions)
    for key in _ACTION_AXES.keys() & state.keys():
        values = state[key].movedim(_ACTION_AXES[key], 0)
        resized = values[actions]
        for old, new in pairs:
            if old.actions:
                resized[list(new.actions[old.count :])] = values[list(old.actions)].mean(dim=0)
        state[key] = resized.movedim(0, _ACTION_AXES[key])


def _map_indices(range_pairs: Sequence[tuple[range, range]], source_size: int) -> list[int]:
    """Return a source index for each target index. Each pair's target range cycles through its source range.

    The indices outside the ranges correspond in order.
    """
    in_ranges = {index: old[offset % len(old)] for old, new in range_pairs for offset, index in enumerate(new)}
    others = sorted(set(range(source_size)).difference(*(old for old, _ in range_pairs)), reverse=True)
    return [in_ranges[index] if index in in_ranges else others.pop() for index in range(len(in_ranges) + len(others))]


def _resize_agent_axis(values: Tensor, axis: int, agent_indices: range, agent_count: int) -> Tensor:
    """Return `values` with its entries `agent_indices` on `axis` truncated, or padded with their mean."""
    before, agents, after = values.movedim(axis, 0).tensor_split([agent_indices.start, agent_indices.stop])
    padding = agents.mean(dim=0).expand(max(0, agent_count - len(agents)), *agents.shape[1:])
    return torch.cat([before, agents[:agent_count], padding, after]).movedim(0, axis)
