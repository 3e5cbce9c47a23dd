"""The entity layout of a `StarCraft2Env`, SMAC's or SMACv2's, called `game` here."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from foxfleet_core.spec import EntityGroup


def has_healers(game: Any) -> bool:
    return game.map_type in ("MMM", "terran_gen")


def list_entity_groups(game: Any, *, separate_heal_actions: bool) -> tuple[EntityGroup, ...]:
    """An observation has the movement features, the enemies, the other allies, and then the agent's own features."""
    # Without separate actions, the action that attacks enemy k also heals ally k, so it has no single target.
    if (has_healers(game) and not separate_heal_actions) or not getattr(game, "obs_starcraft", True):
        return ()
    (enemy_count, enemy_size), (ally_count, ally_size) = game.get_obs_enemy_feats_size(), game.get_obs_ally_feats_size()
    enemies = EntityGroup(
        start=game.get_obs_move_feats_size(), count=enemy_count, size=enemy_size, first_action=game.n_actions_no_attack
    )
    if not ally_count:
        return (enemies,)
    first_heal = enemies.actions.stop if has_healers(game) else None
    return EntityGroup(start=enemies.columns.stop, count=ally_count, size=ally_size, first_action=first_heal), enemies


class SeparateHealActions:
    """An action space that appends an action for healing each other ally, in the order of the observation."""

    def __init__(self, game: Any) -> None:
        self._game = game
        first_attack, agents = game.n_actions_no_attack, np.arange(game.n_agents)
        self._attacks = slice(first_attack, first_attack + game.n_enemies)
        self._game_actions = np.array(
            [np.r_[: self._attacks.stop, first_attack + np.delete(agents, agent)] for agent in agents]
        )
        """[agents, actions]: the game's action for each of these."""
        self.action_count: int = self._game_actions.shape[1]

    def to_game_actions(self, actions: NDArray[np.int64]) -> NDArray[np.int64]:
        return self._game_actions[np.arange(len(actions)), actions]

    def from_game_mask(self, game_mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
        game = self._game
        is_healer = np.array([game.agents[agent].unit_type == game.medivac_id for agent in range(len(game_mask))])
        mask = np.take_along_axis(game_mask, self._game_actions, axis=1)
        mask[is_healer, self._attacks] = mask[~is_healer, self._attacks.stop :] = False
        return mask
