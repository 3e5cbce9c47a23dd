env: grf:academy_3_vs_1_with_keeper
steps: 5000000
learner:
  decay_steps: 5000000
replay:
  memory: 4GiB
  # Large enough to keep every actor busy at the autoscaler's upper bound.
  lead_steps: 16000
