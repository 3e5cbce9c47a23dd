"""One match, stepped by the same rules as gfootball's Python wrapper, without that wrapper's overhead."""

from collections.abc import Sequence

from foxfleet_actor.envs.grf import snapshot
from foxfleet_actor.envs.grf.actions import ACTIONS
from foxfleet_actor.envs.grf.scenario import Scenario

SET_PIECE_TIMEOUT_STEPS = 20
"""After this many steps of a set piece, the wrapper replaces the agents' actions, so that the game goes on."""
_TURN_LEFT_STEPS = 30
_IDLE, _LEFT, _RIGHT, _SHORT_PASS = map(ACTIONS.index, ("idle", "left", "right", "short_pass"))


class Match:
    """Call `reset`, then `step` until `is_over`. `snapshot` is the latest state, laid out as in snapshot.py."""

    snapshot: memoryview[float]
    is_over: bool
    """Whether a rule of the scenario, other than its time limit, has ended the episode."""
    on_pitch: list[bool]
    """For each player, the left team first: whether it has not been sent off."""

    def __init__(self, scenario: Scenario, players: range) -> None:
        self.players = players
        self._scenario = scenario
        self._simulator = scenario.engine.acquire_simulator()
        self._engine_actions = [getattr(scenario.engine.native.e_BackendAction, name) for name in ACTIONS]

    def reset(self, seed: int, episode_number: int) -> None:
        config = self._scenario.build_episode_config(len(self.players), seed, episode_number)
        with self._scenario.engine.lock:
            self._simulator.reset(config, False)
        self.step_count = self._set_piece_steps = 0
        self.is_over = False
        self._last_owning_team: float = snapshot.NO_TEAM
        self.on_pitch = [True] * sum(self._scenario.team_sizes)
        self._run_until_in_play()

    def step(self, actions: Sequence[int]) -> Sequence[int]:
        """Apply `actions`, one per agent, and return them, or those that replaced them at a stalled set piece."""
        if self._set_piece_steps >= SET_PIECE_TIMEOUT_STEPS:
            actions = self._select_forced_actions()
        for agent, action in enumerate(actions):
            self._simulator.perform_action(self._engine_actions[action], True, agent)
        self._run_until_in_play()

        turnover = False
        if (owning_team := self.snapshot[snapshot.OWNING_TEAM]) != snapshot.NO_TEAM:
            turnover = self._last_owning_team not in (snapshot.NO_TEAM, owning_team)
            self._last_owning_team = owning_team
        goal = self.snapshot[snapshot.LEFT_GOALS] + self.snapshot[snapshot.RIGHT_GOALS] > 0
        set_piece = self.snapshot[snapshot.GAME_MODE] != snapshot.NORMAL_PLAY
        was_open_play = self.step_count > 0 and not self._set_piece_steps
        self._set_piece_steps = self._set_piece_steps + 1 if set_piece else 0
        self.step_count += 1

        scenario = self._scenario
        self.is_over = (
            (goal and scenario.ends_on_goal)
            or (set_piece and was_open_play and scenario.ends_on_set_piece)
            or (turnover and scenario.ends_on_turnover)
        )
        if not scenario.ends_on_set_piece:  # A red card takes effect after the foul's free kick has been awarded.
            info = self._simulator.get_info()
            self.on_pitch = [player.is_active for team in (info.left_team, info.right_team) for player in team]
        return actions

    @property
    def goal_difference(self) -> int:
        """The agents' goals minus the opponents'."""
        return int(self.snapshot[snapshot.LEFT_GOALS] - self.snapshot[snapshot.RIGHT_GOALS])

    def find_ball_carrier(self) -> int | None:
        player = int(self.snapshot[snapshot.OWNING_PLAYER])
        if self.snapshot[snapshot.OWNING_TEAM] == snapshot.LEFT_TEAM and player in self.players:
            return self.players.index(player)
        return None

    def close(self) -> None:
        self._scenario.engine.release_simulator(self._simulator)

    def _select_forced_actions(self) -> list[int]:
        """Every agent passes once. After that the ball's carrier runs right, and later left, and the others idle."""
        if self._set_piece_steps == SET_PIECE_TIMEOUT_STEPS:
            return [_SHORT_PASS] * len(self.players)
        carrier, direction = self.find_ball_carrier(), _RIGHT if self._set_piece_steps < _TURN_LEFT_STEPS else _LEFT
        return [direction if agent == carrier else _IDLE for agent in range(len(self.players))]

    def _run_until_in_play(self) -> None:
        while True:
            with self._scenario.engine.lock:
                self._simulator.step()
            self.snapshot = memoryview(self._simulator.snapshot()).cast("f")
            if self.snapshot[snapshot.IN_PLAY]:
                return
