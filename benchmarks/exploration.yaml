# QMIX with and without FoX on the sparse exploration tasks. A greedy policy wins every episode or none.
seeds: 5
variants:
  pass: {env: pass, steps: 800_000}
  secret-room: {env: secret-room, steps: 1_200_000}
  push-box: {env: push-box, steps: 400_000}
grid:
  explore: [fox, none]
eval: {every_steps: 25_000, episodes: 1, final_episodes: 1}
