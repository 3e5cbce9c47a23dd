"""The agent network acting in a batch of envs."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from foxfleet_actor.action_selection import ActionSelector
from foxfleet_actor.compiled_agent import CompiledAgent, can_compile
from foxfleet_actor.envs.base import View
from foxfleet_core.networks.agent import AgentNetwork
from foxfleet_core.networks.encoders import NO_ACTION


class RecurrentPolicy:
    """Keeps each env's GRU states and last actions."""

    def __init__(
        self,
        network: AgentNetwork,
        selector: ActionSelector,
        *,
        num_envs: int,
        agent_count: int,
        may_compile: bool = False,
    ) -> None:
        """With `may_compile`, built-in layers run through CompiledAgent, whose rounding differs from torch's."""
        self._may_compile = may_compile
        self._compiled: CompiledAgent | None = None
        self.network, self.selector = network, selector
        self._hidden = np.zeros((num_envs, agent_count, network.gru.hidden_size), np.float32)
        self._last_actions = np.full((num_envs, agent_count), NO_ACTION)

    def reset(self, env_mask: NDArray[np.bool_]) -> None:
        self._hidden[env_mask], self._last_actions[env_mask] = 0, NO_ACTION
        self.selector.reset(env_mask)

    def select_actions(self, view: View, epsilon: float) -> NDArray[np.int64]:
        """Advance the GRU over `view`, and return actions [envs, agents]."""
        q = self._step_network(view.observations)
        actions = self.selector.select_actions(q, view.available, self._last_actions, epsilon)
        self._last_actions = actions.copy()
        return actions

    def _step_network(self, observations: NDArray[Any]) -> NDArray[np.float32]:
        if self._may_compile and can_compile(self.network):
            if self._compiled is None or self._compiled.network is not self.network:
                self._compiled = CompiledAgent(self.network)
            return self._compiled.step(observations, self._last_actions, self._hidden)
        with torch.inference_mode():
            output = self.network.step(
                torch.tensor(observations), torch.from_numpy(self._last_actions), torch.from_numpy(self._hidden)
            )
        self._hidden = output.hidden.numpy()
        return output.q.numpy()
