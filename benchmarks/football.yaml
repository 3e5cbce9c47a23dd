# The default settings on FoX's scenarios, with the sparse reward, the entity observation and action masks.
seeds: 3
eval: {episodes: 32, final_episodes: 200}
variants:
  3_vs_1: {env: "grf:academy_3_vs_1_with_keeper", steps: 700_000}
  counterattack: {env: "grf:academy_counterattack_hard", steps: 1_200_000, eval.every_steps: 200_000}
  corner: {env: "grf:academy_corner", steps: 2_000_000, eval.every_steps: 200_000}
  counterattack_no_bonus: {env: "grf:academy_counterattack_hard", steps: 1_200_000, eval.every_steps: 200_000, explore: none}
