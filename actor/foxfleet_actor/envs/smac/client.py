"""The process that runs one `StarCraft2Env`. It exits on any failure, and the actor starts another."""

import inspect
import os
import sys
import traceback
from collections.abc import Mapping
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from foxfleet_actor.envs.pymarl import PymarlAdapter
from foxfleet_actor.envs.smac import messages
from foxfleet_actor.envs.smac.installation import detect_game_version, format_install_hint
from foxfleet_actor.envs.smac.layout import SeparateHealActions, has_healers, list_entity_groups
from foxfleet_actor.envs.smac.settings import TITLES, Smacv2Settings
from foxfleet_actor.envs.vector_env import TimeStep
from foxfleet_core.errors import FoxfleetError, format_suggestion
from foxfleet_core.plugins import seed_global_generators
from foxfleet_core.spec import EnvSpec

MAX_GAME_LOOPS = 2**19 - 1000
"""StarCraft II fails above 2**19 game loops, and SMAC's reset does not zero the counter. The margin covers a reset."""


class SmacAdapter(PymarlAdapter):
    def __init__(self, config: messages.ClientConfig) -> None:
        super().__init__(_create_starcraft_env(config))
        self.game = game = self.env.env if config.package == "smacv2" else self.env
        """The `StarCraft2Env`. SMACv2's wrapper would not pass an assignment on to it."""
        self._settings = settings = config.settings
        self._heal_actions = SeparateHealActions(game) if settings.separate_heal_actions and has_healers(game) else None
        changes = {
            "actions": self._heal_actions.action_count if self._heal_actions else self.spec.actions,
            "dtype": "float16",
            "version": detect_game_version() or "",
            "entities": list_entity_groups(game, separate_heal_actions=settings.separate_heal_actions),
        }
        self.spec = EnvSpec.model_validate(self.spec.model_dump() | changes)
        # SMAC's own recovery has no timeout, and after a failed reset it returns the previous episode's units.
        game.full_restart = _raise_connection_error

    def reset(self) -> TimeStep:
        time_step = super().reset()
        # Until it has counted an episode, SMAC launches another game and increases max_reward at every reset.
        self.game._episode_count = max(self.game._episode_count, 1)
        self._enemy_hit_points = sum(unit.health_max + unit.shield_max for unit in self.game.enemies.values())
        self._dead_enemies = self._dead_allies = 0
        return time_step

    def step(self, actions: NDArray[np.int64]) -> TimeStep | None:
        return super().step(self._heal_actions.to_game_actions(actions) if self._heal_actions else actions)

    @property
    def needs_relaunch(self) -> bool:
        """Whether one more episode could exceed MAX_GAME_LOOPS."""
        episode_loops = self.spec.episode_limit * self.game._step_mul
        return bool(self.game._obs.observation.game_loop + episode_loops > MAX_GAME_LOOPS)

    def compute_team_reward(self, reward: float, info: Mapping[str, Any]) -> float:
        team_reward = self._settings.compute_team_reward(
            dense=reward,
            enemies_killed=info["dead_enemies"] - self._dead_enemies,
            allies_lost=info["dead_allies"] - self._dead_allies,
            won=info["battle_won"],
            enemies=len(self.game.enemies),
            enemy_hit_points=self._enemy_hit_points,
        )
        self._dead_enemies, self._dead_allies = info["dead_enemies"], info["dead_allies"]
        return float(team_reward)

    def _observe(self) -> TimeStep:
        if isinstance(self._settings, Smacv2Settings) and self._settings.observe_all_in_sight:
            self.game.obs_enemies[:] = 1  # Marks every enemy as sighted. The sight range still applies.
        time_step = super()._observe()
        if self._heal_actions:
            return time_step._replace(available=self._heal_actions.from_game_mask(time_step.available))
        return time_step


def _create_starcraft_env(config: messages.ClientConfig) -> Any:
    try:
        from pysc2.lib.sc_process import StarcraftProcess

        module = import_module(f"{config.package}.env")
    except (ImportError, TypeError) as error:  # Blizzard's own stubs raise TypeError on a current protobuf.
        cause, hint = str(error).splitlines()[0], format_install_hint(config.package)
        raise FoxfleetError(f"env: {TITLES[config.package]} does not import ({cause}); {hint}") from None
    # pysc2 polls this while it connects, and would keep retrying for 30 s after a game that exits at once.
    StarcraftProcess.running = property(_require_running)
    parameters = list(inspect.signature(module.StarCraft2Env).parameters)
    for key in config.settings.options:
        if key not in parameters:
            raise FoxfleetError(
                f"env_args.options.{key}: StarCraft2Env has no such option; {format_suggestion(key, parameters)}"
            )
    factory = module.StarCraft2Env
    if config.package == "smacv2":
        _seed_smacv2(config.seed)
        factory = module.StarCraftCapabilityEnvWrapper
    return factory(map_name=config.map_name, seed=config.seed, **config.settings.options)


def _seed_smacv2(seed: int) -> None:
    """SMACv2 passes `seed` only to the game, and draws from the global generators and from unseeded `default_rng()`."""
    seed_global_generators(seed)
    create_rng, seed_sequence = np.random.default_rng, np.random.SeedSequence(seed)
    for module in (np.random, import_module("smacv2.env.starcraft2.distributions")):
        vars(module)["default_rng"] = lambda seed=None: create_rng(seed_sequence.spawn(1)[0] if seed is None else seed)


def _require_running(process: Any) -> bool:
    """Return True if the game of `process`, a pysc2 `StarcraftProcess`, is running, and raise otherwise."""
    if (status := process._proc.poll()) is not None:
        raise RuntimeError(f"StarCraft II exited with status {status}")
    return True


def _raise_connection_error() -> NoReturn:
    raise ConnectionError("StarCraft II stopped responding")


def serve_requests(connection: Connection, config: messages.ClientConfig) -> None:
    try:
        adapter = SmacAdapter(config)
    except FoxfleetError as error:
        connection.send_bytes(messages.Handshake(error=str(error)).model_dump_json().encode())
        return
    connection.send_bytes(messages.Handshake(spec=adapter.spec).model_dump_json().encode())
    while True:
        request = connection.recv_bytes()
        if request == messages.REPLAY:  # SMAC's own save_replay would write it to a file.
            connection.send_bytes(adapter.game._controller.save_replay())
            continue
        time_step = adapter.reset() if request == messages.RESET else adapter.step(np.frombuffer(request, np.int64))
        connection.send_bytes(
            messages.encode_time_step(
                time_step or _raise_connection_error(), adapter.spec, needs_relaunch=adapter.needs_relaunch
            )
        )


if __name__ == "__main__":
    actor_connection = Connection(int(sys.argv[1]))
    try:
        serve_requests(actor_connection, messages.ClientConfig.model_validate_json(sys.argv[2]))
    except Exception:
        traceback.print_exc(limit=-1, chain=False)  # A full traceback would obscure the game's own output.
    sys.stderr.flush()
    os._exit(1)  # SMAC's exit handler would wait minutes for a game that hangs.
