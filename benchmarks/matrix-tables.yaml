# Permutations of the QSCAN paper's matrix game, and other tables, with the default settings.
env: matrix
seeds: 1
grid:
  mixer: [qpair, qscan]
variants:
  agents rotated: {env_args.payoff: [[[0, 17], [0, 20]], [[23, 0], [12, 17]]]}
  actions swapped: {env_args.payoff: [[[17, 0], [20, 17]], [[12, 23], [0, 0]]]}
  rotated and swapped: {env_args.payoff: [[[17, 0], [0, 23]], [[20, 17], [0, 12]]]}
  QTRAN: {env_args.payoff: [[8, -12, -12], [-12, 0, 0], [-12, 0, 0]]}
  QPLEX: {env_args.payoff: [[8, -12, -12], [-12, 6, 0], [-12, 0, 6]]}
  climbing: {env_args.payoff: [[11, -30, 0], [-30, 7, 6], [0, 0, 5]]}
  random 3x3x3: {env_args.payoff: [[[1, 18, 25], [2, 7, 10], [6, 12, 0]], [[14, 13, 4], [20, 24, 26], [5, 9, 21]], [[11, 3, 19], [16, 23, 17], [8, 15, 22]]]}
