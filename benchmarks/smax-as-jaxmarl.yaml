# For `foxfleet bench run`: the work of JaxMARL's QMIX baseline, at our network size.
env: smax:2s3z
env_args: {reward: dense}
explore: none
learner:
  batch_episodes: 88
  reward_scale: 10
  td_lambda: 0
  learning_rate: 1e-3
  target_updates: 80
  standardise: false
  normalize_returns: false
  skip_absent_agents: false
agent: {encoder: mlp, layer_norm: false, dueling: false}
epsilon: {steps: 100_000, end: 0.05}
replay: {ratio: 16, lead_steps: 8192, priority_exponent: 0}
actor: {games: 128}
eval: {every_steps: 81_920, episodes: 128}
