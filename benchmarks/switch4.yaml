# QSCAN's claim on Switch4, and FoX with QSCAN.
env: switch4
seeds: 5
eval.episodes: 1  # The task and a greedy policy are both deterministic.
variants:
  QSCAN with FoX: {mixer: qscan}
  QSCAN: {mixer: qscan, explore: none}
  QPAIR: {mixer: qpair, explore: none}
  QPLEX: {mixer: qplex, explore: none}
  QMIX: {mixer: qmix, explore: none}
