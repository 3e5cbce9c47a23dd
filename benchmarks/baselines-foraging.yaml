# MAPPO on level-based foraging, with the default settings.
env: gymnasium:lbforaging:Foraging-8x8-2p-2f-coop-v3
algorithm: mappo
steps: 400_000
seeds: 3
eval: {every_steps: 40_000, episodes: 32, final_episodes: 200}
