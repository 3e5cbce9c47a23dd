# A short run of MAPPO, with the default settings.
env: grf:academy_3_vs_1_with_keeper
algorithm: mappo
steps: 120_000
seeds: 1
eval: {every_steps: 40_000, episodes: 16, final_episodes: 64}
