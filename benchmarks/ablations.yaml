# FoX's ablations and the count baselines, on a task that plain QMIX does not solve. exploration.yaml has both of those.
env: pass
steps: 800_000
seeds: 5
eval: {every_steps: 25_000, episodes: 1, final_episodes: 1}
variants:
  joint count: {explore: joint-count}
  individual count: {explore: individual-count}
  no anchor: {fox.anchor: false}
  no feature count: {fox.feature_fraction: 0}
  no formation count: {fox.feature_fraction: 1}
  with F-Net: {fox.awareness_weight: 0.01, fox.formation_q: true, fox.local_q: true}
