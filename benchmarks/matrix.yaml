# The QSCAN paper's matrix game, with the default settings.
env: matrix
seeds: 20
grid:
  mixer: [qpair, qscan, qplex, qmix, vdn]
