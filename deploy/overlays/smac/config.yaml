env: smac:3m
steps: 5000000
replay:
  memory: 4GiB
  # Room for every actor to have work at the autoscaler's upper bound.
  lead_steps: 16000
