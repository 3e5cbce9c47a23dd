"""JaxMARL's `unit_list` observations, computed a team at a time.

JaxMARL fills in each pair of units feature by feature, for both teams, twice a step, which is most of the cost of a
large map. Here XLA eliminates the team whose observations are unused. A test checks that both give equal values.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def compute_observations(env: Any, units: Any) -> dict[str, Any]:
    """Return each unit's observation by name. `env` is a JaxMARL `SMAX` and `units` is its state."""
    unit_indices = np.arange(env.num_agents)
    allies, enemies = unit_indices[: env.num_allies], unit_indices[env.num_allies :]
    # Enemies list the units in reverse order, so that each team observes its own units first.
    rows = [
        *_compute_team_observations(env, units, allies, unit_indices),
        *_compute_team_observations(env, units, enemies, unit_indices[::-1]),
    ]
    return dict(zip(env.agents, rows, strict=True))


def _compute_team_observations(env: Any, units: Any, team: Any, order: Any) -> Any:
    unit_types, is_ally = units.unit_types, np.arange(env.num_agents) < env.num_allies
    health = units.unit_health / env.unit_type_health[unit_types]
    cooldown = (units.unit_weapon_cooldowns / env.unit_type_weapon_cooldowns[unit_types]).clip(0, 1)
    type_one_hot = jax.nn.one_hot(unit_types, env.unit_type_bits)
    max_action = np.where(is_ally, env.num_ally_actions, env.num_enemy_actions) - 1
    previous_actions = jnp.column_stack([units.prev_movement_actions, units.prev_attack_actions / max_action])
    actions_visible = (is_ally == is_ally[team[0]]) | env.see_enemy_actions
    unit_features = jnp.column_stack([previous_actions * actions_visible[:, None], cooldown, type_one_hot])

    others = np.array([order[order != unit] for unit in team])
    offsets = units.unit_positions[others] - units.unit_positions[team, None]
    sight_range = env.unit_type_sight_ranges[unit_types[team], None]
    visible = (jnp.linalg.norm(offsets, axis=-1) < sight_range) & units.unit_alive[others]
    other_features = jnp.concatenate(
        [health[others, None], offsets / sight_range[..., None], unit_features[others]], axis=-1
    )
    other_features = jnp.where(visible[..., None], other_features, 0).reshape(len(team), -1)

    positions = units.unit_positions / np.array([env.map_width, env.map_height], np.float32)
    own_features = jnp.column_stack([health, positions, cooldown, type_one_hot])[team]
    return jnp.where(units.unit_alive[team, None], jnp.concatenate([other_features, own_features], axis=-1), 0)
