"""Models with random weights, and their comparison with an ONNX export."""

import runpy
from contextlib import closing

from foxfleet.api.trained_model import TrainedModel
from foxfleet_actor.envs import make_env
from foxfleet_core.networks.factory import build_agent
from foxfleet_core.networks.stored_state import export_state
from support.factories import randomize_weights
from support.paths import REPOSITORY

EXAMPLES = REPOSITORY / "examples"
OnnxAgent = runpy.run_path(EXAMPLES / "onnx_agent.py")["Agent"]


def build_random_model(config, spec=None):
    """Unlike a briefly trained policy, this one selects several actions and depends on its recurrent state."""
    if spec is None:
        with closing(make_env(config.env, num_envs=1, seed=0, args=config.env_args)) as env:
            spec = env.spec
    return TrainedModel(config, spec, 0, export_state(randomize_weights(build_agent(spec, config)), "agent."))


def assert_onnx_actions_match(trained, path, episode_count):
    """Run each agent of the model at `path` alone, beside the actors' policy. Return all the selected actions."""
    agents, selected_actions = [OnnxAgent(str(path), index) for index in range(trained.spec.agents)], []
    with trained.open_env_runner(1, seed=0) as runner:
        while episode_count:
            observations, available = runner.view.observations[0], runner.view.available[0]
            onnx_actions = [agent.act(observations[agent.index], available[agent.index]) for agent in agents]
            transition = runner.step(epsilon=0)
            assert onnx_actions == transition.actions[0].tolist()
            selected_actions += onnx_actions
            if transition.completed[0]:
                episode_count -= 1
                runner.reset(transition.completed)
                for agent in agents:
                    agent.reset()
    return selected_actions
