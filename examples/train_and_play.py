"""Train on Switch4, read the run, and roll out one episode: python examples/train_and_play.py [STEPS]"""

import sys

import numpy as np

import foxfleet

run = foxfleet.train(env="switch4", mixer="qscan", steps=sys.argv[1] if sys.argv[1:] else 200_000)

curve = run.curve("eval_return")
print(f"The best evaluation was {curve.values.max():.1f}, at step {curve.steps[curve.values.argmax()]:,.0f}")
print(foxfleet.evaluate(run, checkpoint="best", episodes=20))

policy = foxfleet.load_policy(run)
env = policy.make_env()
view, episode_return, done = env.reset(np.array([True])), 0.0, False
while not done:
    step = env.step(policy.act(view.observations, view.available))
    episode_return += step.reward[0]
    view, done = step.view, step.terminated[0] or step.truncated[0]
env.close()
print(f"One more episode returned {episode_return:.1f}")
