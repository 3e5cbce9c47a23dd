# QMIX with and without FoX on SMAX, where a win is the only reward.
seeds: 3
env_args.reward: win-only
variants:
  6h_vs_8z: {env: "smax:6h_vs_8z", steps: 300_000}
  3s_vs_5z: {env: "smax:3s_vs_5z", steps: 800_000}
grid:
  explore: [fox, none]
eval: {every_steps: 25_000, episodes: 32, final_episodes: 500}
