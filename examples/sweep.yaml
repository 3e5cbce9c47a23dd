# Which mixers find the best joint action in the QSCAN paper's matrix game? Fifteen short runs:
#   foxfleet sweep examples/sweep.yaml && foxfleet report runs/sweep
env: matrix
explore: none
eval.every_steps: 250
seeds: 5
grid:
  mixer: [qmix, qplex, qscan]
