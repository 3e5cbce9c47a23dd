# The default settings on tasks of each kind. SMAX has the dense reward, as its published results do.
seeds: 3
eval: {every_steps: 100_000, episodes: 64, final_episodes: 500}
variants:
  5m_vs_6m: {env: "smax:5m_vs_6m", env_args.reward: dense, steps: 2_000_000}
  smacv2_5_units: {env: "smax:smacv2_5_units", env_args.reward: dense, steps: 2_000_000}
  6h_vs_8z: {env: "smax:6h_vs_8z", env_args.reward: dense, steps: 300_000}
  3s5z_vs_3s6z: {env: "smax:3s5z_vs_3s6z", env_args.reward: dense, steps: 500_000}
  foraging-8x8: {env: "gymnasium:lbforaging:Foraging-8x8-2p-2f-coop-v3", steps: 1_000_000}
  foraging-10x10: {env: "gymnasium:lbforaging:Foraging-10x10-3p-3f-v3", steps: 2_000_000}
  simple_spread: {env: "pettingzoo:mpe2.simple_spread_v4", steps: 100_000, eval.every_steps: 25_000}
  speaker_listener: {env: "pettingzoo:mpe2.simple_speaker_listener_v4", steps: 100_000, eval.every_steps: 25_000}
  rware:
    env: gymnasium:rware:rware-tiny-2ag-v2
    steps: 200_000
    eval: {episodes: 8, final_episodes: 32}
