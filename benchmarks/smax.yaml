# QMIX with and without FoX on the sparse reward, and on one map with the dense reward.
seeds: 3
steps: 300_000
variants:
  2m_vs_1z: {env: "smax:2m_vs_1z", steps: 50_000, eval.every_steps: 5000}
  3m: {env: "smax:3m", steps: 200_000}
  2s3z: {env: "smax:2s3z"}
  8m: {env: "smax:8m", steps: 200_000}
  2s3z-dense: {env: "smax:2s3z", env_args.reward: dense, steps: 100_000}
grid:
  explore: [fox, none]
eval: {episodes: 64, final_episodes: 500}
