# The baselines on the dense reward, with the default settings.
env: smax:2s3z
env_args: {reward: dense}
steps: 200_000
seeds: 3
grid:
  algorithm: [mappo, ippo, iql]
eval: {every_steps: 20_000, episodes: 64, final_episodes: 256}
