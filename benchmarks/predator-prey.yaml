# QSCAN's and QPAIR's claim on predator-prey, and FoX with QSCAN.
env: predator-prey
seeds: 3
eval: {every_steps: 25_000, episodes: 16}
variants:
  QSCAN with FoX: {mixer: qscan}
  QSCAN: {mixer: qscan, explore: none}
  QPAIR: {mixer: qpair, explore: none}
  QPLEX: {mixer: qplex, explore: none}
  QMIX: {mixer: qmix, explore: none}
