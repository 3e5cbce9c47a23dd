"""Pass, Secret-Room and Push-Box, against plain references and scripted solutions."""

from math import dist

import numpy as np
import pytest

from foxfleet.rendering.grids import PushBoxAdapter, RoomsAdapter
from foxfleet_actor.envs.base import LOST, WON
from foxfleet_actor.envs.cmae import pass_task, push_box, secret_room

MOVES = {"U": (0, -1), "D": (0, 1), "L": (-1, 0), "R": (1, 0)}


class Reference:
    def move_agents(self, moves):
        for agent, (dx, dy) in enumerate(moves):
            x, y = self.agents[agent][0] + dx, self.agents[agent][1] + dy
            if 0 <= x < self.size and 0 <= y < self.size and not self.is_blocked(x, y):
                self.agents[agent] = x, y

    def is_occupied(self, center, radius):
        return any(dist(agent, center) <= radius for agent in self.agents)

    def observe(self):
        first, second = ([value / (self.size - 1) for value in agent] for agent in self.agents)
        return [first + second + self.features, second + first + self.features]


class PassReference(Reference):
    def __init__(self):
        self.size, self.agents, self.features = 30, [(4, 4), (3, 3)], [False]

    def is_blocked(self, x, y):
        return x == 15 and not (self.features[0] and 12 <= y <= 18)

    def step(self, moves):
        self.move_agents(moves)
        self.features = [self.is_occupied((3, 24), 4.5) or self.is_occupied((24, 3), 4.5)]
        return all(x >= 16 for x, _ in self.agents)


class SecretRoomReference(Reference):
    def __init__(self):
        self.size, self.agents, self.features = 25, [(3, 3), (2, 2)], [False] * 3

    def is_blocked(self, x, y):
        if x == 12:
            return not any(self.features[door] and abs(y - (4 + 8 * door)) <= 1 for door in range(3))
        return x > 12 and y in (8, 16)

    def step(self, moves):
        self.move_agents(moves)
        first_door = next((door for door in range(3) if self.is_occupied((20, 4 + 8 * door), 1.5)), None)
        self.features = [self.is_occupied((5, 20), 1.5) or door == first_door for door in range(3)]
        return all(x >= 14 and y <= 9 for x, y in self.agents)


class PushBoxReference(Reference):
    def __init__(self):
        self.size, self.agents, self.box = 15, [(11, 11), (9, 9)], (7, 7)

    @property
    def features(self):
        return [value / 14 for value in self.box]

    def is_blocked(self, x, y):
        return abs(x - self.box[0]) <= 1 and abs(y - self.box[1]) <= 1

    def step(self, moves):
        dx, dy = moves[0]
        if moves[0] == moves[1] and all(self.is_blocked(x + dx, y + dy) for x, y in self.agents):
            self.box = self.box[0] + dx, self.box[1] + dy
        self.move_agents(moves)
        return bool({1, 13} & set(self.box))


# Each agent's moves. An agent waits by moving back and forth.
TASKS = {
    "pass": (
        pass_task,
        PassReference,
        ["D" * 8 + "R" * 10 + "LR" * 2 + "R" * 10 + "U" * 8 + "UD" * 8, "D" * 18 + "DU" * 7 + "U" * 3 + "R" * 21],
    ),
    "secret-room": (
        secret_room,
        SecretRoomReference,
        ["R" * 8 + "DU" * 8 + "R" * 9 + "DU" * 14, "D" * 17 + "R" * 3 + "DU" * 4 + "U" * 15 + "R" * 18],
    ),
    "push-box": (push_box, PushBoxReference, ["LLLUU" + "U" * 6, "LLRL" + "U" * 7]),
}


def encode_moves(scripts):
    return np.array([[list(MOVES).index(move) for move in script] for script in scripts]).T


def play_script(env, scripts):
    env.reset(np.ones(1, bool))
    for actions in encode_moves(scripts):
        yield (step := env.step(actions[None]))
        if step.terminated[0] or step.truncated[0]:
            return


@pytest.mark.parametrize(("module", "reference_type", "scripts"), TASKS.values(), ids=TASKS)
def test_scripted_solution_wins(module, reference_type, scripts):
    *earlier_steps, last_step = play_script(module.make_env("", 1, 0, {}), scripts)
    assert (last_step.reward[0], last_step.terminated[0], last_step.outcome[0]) == (1, True, WON)
    assert not any(step.reward[0] for step in earlier_steps)
    step_count = len(earlier_steps) + 1
    for limit, expected in ((step_count, (True, False, WON)), (step_count - 1, (False, True, LOST))):
        *_, step = play_script(module.make_env("", 1, 0, {"episode_limit": limit}), scripts)
        assert (step.terminated[0], step.truncated[0], step.outcome[0]) == expected


@pytest.mark.parametrize(("module", "reference_type", "scripts"), TASKS.values(), ids=TASKS)
def test_steps_match_reference(module, reference_type, scripts):
    """Each episode follows the solution for a random number of steps, and then repeats random moves."""
    num_envs, rng, solution = 24, np.random.default_rng(0), encode_moves(scripts)
    env, references = module.make_env("", num_envs, 0, {}), [reference_type() for _ in range(num_envs)]
    view, step_counts, win_count = env.reset(np.ones(num_envs, bool)), np.zeros(num_envs, int), 0
    script_lengths, actions = np.linspace(0, len(solution), num_envs), np.zeros((num_envs, 2), np.int64)
    for _ in range(400):
        np.testing.assert_allclose(view.observations, [reference.observe() for reference in references], atol=1e-6)
        actions = np.where(rng.random(actions.shape) < 0.25, rng.integers(4, size=actions.shape), actions)
        is_scripted = step_counts < script_lengths
        actions[is_scripted] = solution[step_counts[is_scripted]]
        step = env.step(actions)
        step_counts += 1
        moves = np.array(list(MOVES.values()))[actions].tolist()
        won = np.array([reference.step(move) for reference, move in zip(references, moves, strict=True)])
        expected = [won, won, (step_counts == 300) & ~won]
        np.testing.assert_array_equal([step.reward, step.terminated, step.truncated], expected)
        np.testing.assert_array_equal(step.view.state, step.view.observations[:, 0])
        done = step.terminated | step.truncated
        references = [reference_type() if is_done else old for old, is_done in zip(references, done, strict=True)]
        view, step_counts[done], win_count = env.reset(done), 0, win_count + won.sum()
    assert win_count > 0


def test_scene_hides_open_doors_and_follows_the_box():
    env = secret_room.make_env("", 1, 0, {})
    adapter = RoomsAdapter(env, {}, None)
    scenes = [adapter.capture_scene(step.view) for step in play_script(env, TASKS["secret-room"][2])]
    assert {int(np.isfinite(scene.entities[:, 0]).sum()) for scene in scenes} == {0, 6, 9}
    env = push_box.make_env("", 1, 0, {})
    *_, step = play_script(env, TASKS["push-box"][2])
    assert PushBoxAdapter(env, {}, None).capture_scene(step.view).entities.tolist() == [[7, 1]]
