# The curve against steps should not depend on the number of actors.
env: smax:3m
explore: none
steps: 200_000
seeds: 10
eval: {episodes: 128, final_episodes: 500}
variants:
  1 actor: {actors: 1}
  8 actors: {actors: 8}
